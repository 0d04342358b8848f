"""The largest sizes that published models have, under everything that a kernel declares.

A tile of heads or of keys often follows the page size, so each declared page size meets each of
these. There is a fixed number of them, so they are listed and not drawn.
"""

import itertools
from collections.abc import Iterator

from roofproof.properties.strategies.ragged import Workload
from roofproof.spec.attention.supports import EIGHT_BIT, Supports

_WIDEST_GROUPS = (71, 128)  # Falcon-7B's, and DeepSeek-V3's
_MOST_KV_HEADS = 112  # BLOOM's
_LONG_WINDOW = 4096  # Mistral 7B's and Gemma 2's
_LONG, _FAR = 2**15 + 333, 2**17 + 333
_CHUNK = 21
_BLOCKS = ((4, _LONG), (_CHUNK, 2**13 + 333))  # new tokens, and the length


def widest_workloads(supports: Supports, seed: int) -> Iterator[Workload]:
    """Of a few tokens each, so they are quick."""
    caches = list(declared_caches(supports, seed))
    for cache, group in itertools.product(caches, _WIDEST_GROUPS):
        yield cache._replace(q_lens=[1], lengths=[41], group=group)
    unshared = [each for each in caches if each.layout != "latent"]
    for number, cache in enumerate(unshared):
        new = min(1 + number % 2, supports.max_q_len or 2)
        yield cache._replace(q_lens=[new], lengths=[21], kv_heads=2, group=_WIDEST_GROUPS[0])
    for cache in unshared[:1]:
        yield cache._replace(q_lens=[1], lengths=[9], kv_heads=_MOST_KV_HEADS)


def long_decodes(supports: Supports, seed: int) -> Iterator[Workload]:
    """Each feature in a context that is split many times, and past any 16-bit distance."""
    features = supports.features
    long = long_plain_decode(supports, seed)
    if "window" in features:
        yield long._replace(lengths=[_FAR], window=_LONG_WINDOW)
    if "alibi" in features:
        yield long._replace(alibi=True)
    _, cache = itertools.islice(_smallest_first(supports, seed), 2)
    long = cache._replace(q_lens=[1], lengths=[_LONG], group=2, spread=2.0)
    yield long._replace(sinks="sinks" in features, softcap=2.5 if "softcap" in features else 0.0)


def long_plain_decode(supports: Supports, seed: int) -> Workload:
    """Past the length at which any kernel starts to split."""
    return next(_smallest_first(supports, seed))._replace(q_lens=[1], lengths=[_LONG], group=2)


def long_blocks(supports: Supports, seed: int) -> Iterator[Workload]:
    """A block of drafts and a chunk of a prefill, at the end of such a context."""
    most = supports.max_q_len or _CHUNK
    for (new, length), cache in zip(_BLOCKS, _smallest_first(supports, seed), strict=False):
        if most > 1:
            yield cache._replace(q_lens=[min(new, most)], lengths=[length], group=2)


def _smallest_first(supports: Supports, seed: int) -> Iterator[Workload]:
    caches = sorted(declared_caches(supports, seed), key=lambda each: each.key_size)
    return itertools.cycle(caches)


def declared_caches(supports: Supports, seed: int) -> Iterator[Workload]:
    """Workloads with no requests. Between them they have each page size, head size and format."""
    heads = [
        (sizes, is_latent)
        for sizes in supports.head_dims
        for is_latent in supports.latent_choices(sizes)
    ]
    for number in range(max(len(heads), len(supports.page_sizes), len(supports.cache))):
        (key_size, value_size), is_latent = heads[number % len(heads)]
        workload = Workload(
            [],
            [],
            key_size=key_size,
            value_size=value_size,
            page_size=supports.page_sizes[(number + seed) % len(supports.page_sizes)],
            cache=supports.cache[(number + seed // 2) % len(supports.cache)],
            layout="latent" if is_latent else "contiguous",
            seed=seed % 1000,
        )
        yield with_scales(workload)


def with_scales(workload: Workload) -> Workload:
    """Where the scales are equal or 1, a kernel can confuse them or leave them out unseen."""
    if workload.cache not in EIGHT_BIT:
        return workload
    return workload._replace(k_scale=0.5, v_scale=0.5 if workload.layout == "latent" else 0.25)

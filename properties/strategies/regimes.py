"""Draws attention workloads: a regime, and then the features that the kernel declares.

Kernels break at tile edges. So each dimension has a regime that takes it past the usual tiles of
16 to 256, to a size that is no multiple of them. One feature can hide a fault from a law, as a
window hides a long context. So each regime is dealt with every feature on, then with plain softmax
attention, and only then with some features.
"""

import itertools
from collections.abc import Callable, Collection, Sequence
from typing import Any, NamedTuple

from roofproof.harness.sampling.cases import Choose, Strategy, by_cases, singly
from roofproof.harness.settings import Example, Settings
from roofproof.properties.strategies.ragged import Workload, simpler
from roofproof.spec.attention.problem import STRIDED
from roofproof.spec.attention.supports import EIGHT_BIT, FEATURES, KEYWORDS, Supports

_TILES = (16, 32, 64, 128, 256)
_SCALES = (1 / 32, 0.25, 0.5, 0.3, 3.0)
_MIXES = (
    *(["window"], ["sinks"], ["softcap"], ["alibi"]),
    *(["window", "sinks"], ["window", "softcap"], ["window", "alibi"]),
    ["softcap", "alibi", "sinks"],
)


class Batch(NamedTuple):
    requests: list[tuple[int, int]]  # each one's new tokens, and those cached before them
    kv_heads: int
    group: int


Regime = Callable[[Choose], Batch]


def _odd(start: int, stop: int) -> list[int]:
    return [n for n in range(start, stop) if n % 16]


def mixed(choose: Choose) -> Batch:
    """A decode, a block of drafts, a chunk of a prefill and a first token."""
    requests = [
        (1, choose(_odd(65, 140))),
        (choose(range(2, 9)), choose(range(20, 64))),
        (choose(_odd(17, 40)), choose([0], range(1, 70))),
        (1, 0),
    ]
    turn = choose(range(4))
    return Batch(requests[turn:] + requests[:turn], 2, choose([2], [3], [4], [5, 6, 7]))


def decode(choose: Choose) -> Batch:
    cached = [choose(range(15)), choose(_odd(257, 330)), choose(_TILES[:3]) + choose((-2, -1, 0))]
    return Batch([(1, each) for each in cached], choose([2], [3]), choose([4], [7], [8]))


def ungrouped(choose: Choose) -> Batch:
    """Many kernels have a path of their own for one query head per KV head."""
    return Batch([(1, choose(_odd(130, 200))), (choose([1], [3]), choose(range(40)))], 3, 1)


def drafts(choose: Choose) -> Batch:
    """Blocks of one size, which straddle a page or a tile."""
    size = choose(range(2, 9))
    cached = [choose(_TILES[:4]) - choose(range(1, size)), choose(range(70, 110))]
    return Batch([(size, each) for each in cached], choose([1], [2]), choose([3], [4]))


def whole_tiles(choose: Choose) -> Batch:
    """The last request fills its row of the page table to the end."""
    size = choose((1, 16, 32))
    return Batch([(size, choose(_TILES[1:4]) - size), (1, 15), (size, 256 - size)], 1, 2)


def long_prefill(choose: Choose) -> Batch:
    prefill = choose(_odd(257, 300)), choose(range(33, 90), [0])
    return Batch([(1, choose(range(5, 30))), prefill], 1, choose([2], [3]))


def long_context(choose: Choose) -> Batch:
    return Batch([(choose([1], [2]), choose(_odd(4097, 4400)))], 1, choose([2], [4]))


def longest_context(choose: Choose) -> Batch:
    """Past any 16-bit counter."""
    return Batch([(1, choose(_odd(2**16 + 64, 2**16 + 512)))], 1, 2)


def wide_group(choose: Choose) -> Batch:
    return Batch([(1, choose(_odd(33, 70))), (choose([1], [2]), 20)], 2, choose(range(33, 40)))


def odd_group(choose: Choose) -> Batch:
    return Batch([(choose([1], [3]), choose(_odd(33, 70)))], 2, choose(range(17, 32), range(9, 17)))


def one_kv_head(choose: Choose) -> Batch:
    """It is latent attention, if that is declared."""
    return Batch([(1, choose(_odd(33, 70))), (choose([1], [2]), 20)], 1, choose([16], [20], [40]))


def wide_batch(choose: Choose) -> Batch:
    requests = [(1, choose(range(24))) for _ in range(choose(_odd(257, 270)))]
    return Batch([*requests, (choose([1], [3]), choose(range(33, 60)))], 1, 2)


SHORT = (mixed, decode, drafts)
EVERY_REGIME = (
    *(*SHORT, ungrouped, whole_tiles, odd_group, wide_group, one_kv_head),
    *(long_prefill, long_context, wide_batch),
)
_PREFERS_LATENT = {one_kv_head: True, ungrouped: False, odd_group: False, wide_group: False}


def workloads_of(
    *regimes: Regime,
    only_plain: Sequence[Regime] = (),
    always: Collection[str] = (),
    never: Collection[str] = (),
    softcaps: Sequence[float] = (1.0, 2.5, 5.0),
) -> Callable[[Settings], Strategy]:
    """`always` and `never` name features. A law needs two examples per regime to meet each both
    ways, and eight more to meet the mixes of features."""
    cases = [
        *((regime, FEATURES) for regime in regimes),
        *((regime, ()) for regime in (*regimes, *only_plain)),
        *zip(itertools.cycle(regimes[:3]), _MIXES, strict=False),
        *((regime, None) for regime in regimes),
    ]

    @by_cases
    def drawn(choose: Choose, settings: Settings) -> Example:
        supports = settings.supports
        regime, mix = choose.ranked(*singly(cases))
        some = {name for name in FEATURES if choose([False], [True])}
        wanted = some if mix is None else some - KEYWORDS.keys() | {*mix}
        on = (wanted | {*always}) & {*supports.features} - {*never}
        # No model has both, so some kernels decline the pair. They still meet each with the rest.
        one_of_the_pair = choose([None], ["alibi"], ["sinks"])
        if mix is FEATURES and on >= {"alibi", "sinks"}:
            on -= {one_of_the_pair}
        prefers_latent = False if "latent" in never else _PREFERS_LATENT.get(regime)
        workload = _cache(choose, supports, on, prefers_latent)._replace(
            softcap=choose(*singly(softcaps)) * ("softcap" in on),
            alibi="alibi" in on,
            sinks="sinks" in on,
            sm_factor=choose([1.0], [0.6], [1.3]),
            spread=choose([1.0], [2.0], [3.0]),
            room=0 if regime is whole_tiles else choose((0, 0, 1500)),
            seed=choose(range(1000)),
        )
        window = choose(*singly(_WINDOWS[:2] if mix is FEATURES else _WINDOWS[1:]))
        workload = _filled(workload, regime(choose), supports, choose, on)
        size = max(1, window(choose, max(workload.lengths)))
        return workload._replace(window=size if "window" in on else 0)._asdict()

    vars(drawn).update(simpler=simpler, typical=Workload([1], [1])._asdict())
    return drawn


def _cache(
    choose: Choose, supports: Supports, on: Collection[str], prefers_latent: bool | None
) -> Workload:
    heads = [
        (sizes, each) for sizes in supports.head_dims for each in supports.latent_choices(sizes)
    ]
    preferred = [each for each in heads if each[1] == prefers_latent] or heads
    cache, (sizes, is_latent) = choose(*singly(supports.cache)), choose(*singly(preferred))
    page_size, strides = choose(*singly(supports.page_sizes)), choose(*singly(STRIDED))
    k_scale = choose(_SCALES)
    # Where the scales are equal or 1, a kernel can confuse them or leave them out unseen.
    v_scale = choose([each for each in _SCALES if (each == k_scale) == is_latent])
    return Workload([], [], page_size=page_size, cache=cache)._replace(
        key_size=sizes[0],
        value_size=sizes[1],
        layout="latent" if is_latent else strides if "strided" in on else "contiguous",
        k_scale=k_scale if cache in EIGHT_BIT else 1.0,
        v_scale=v_scale if cache in EIGHT_BIT else 1.0,
    )


def _filled(
    workload: Workload, batch: Batch, supports: Supports, choose: Choose, on: Collection[str]
) -> Workload:
    requests = [(min(new, supports.max_q_len or new), new + old) for new, old in batch.requests]
    shared_prefix = 0
    if "shared_pages" in on and len(requests) > 1:
        cached = sorted(length - new for new, length in requests)
        shared_prefix = max(1, cached[-2] - choose(range(4)))
    if "empty_requests" in on:
        requests.insert(choose(range(len(requests))), (choose([0], [1]), 0))
        requests += [(1, 0), (0, 0)] * choose([0], [1])
    kv_heads = 1 if workload.layout == "latent" else batch.kv_heads
    return workload._replace(
        q_lens=[new for new, _ in requests],
        lengths=[length for _, length in requests],
        kv_heads=kv_heads,
        group=batch.group,
        shared_prefix=shared_prefix,
    )


# From the longest request's length. The first two leave the other features much to act on.
_WINDOWS: Sequence[Callable[[Choose, int], Any]] = (
    lambda choose, longest: longest - choose(range(2, max(3, longest // 10))),
    lambda choose, longest: choose(range(longest // 4, longest // 2 + 1)),
    lambda choose, longest: choose([1], range(2, 16), range(2, 16)),
    lambda choose, longest: choose([n for n in _TILES if n < longest] or [1]) + choose((-1, 0, 1)),
    lambda choose, longest: longest + choose((-1, 0, 1)),
)

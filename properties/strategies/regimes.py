"""Draws attention workloads: a regime, and then the features that the kernel declares.

Kernels break at tile edges. So each dimension has a regime that takes it past the usual tiles of
16 to 256, to a size that is no multiple of them. One feature can hide a fault from a law, as a
window hides a long context. So a run takes each regime with every feature on, then with plain
softmax attention, and only then with some features.

A run only *aims* at those features, and each size has an upper limit that a run never reaches. So
Hypothesis can shrink a failure by switching features off and by lowering the limits.
"""

import itertools
from collections.abc import Callable, Collection, Sequence
from typing import Any, NamedTuple

from roofproof.harness.sampling.cases import Choose, Strategy, by_cases, singly
from roofproof.harness.settings import Example, Settings
from roofproof.properties.strategies.ragged import Workload, longest_requests
from roofproof.spec.attention.problem import STRIDED
from roofproof.spec.attention.supports import DRAWN_FEATURES, EIGHT_BIT, KEYWORDS, Supports

_TILES = (16, 32, 64, 128, 256)
_SCALES = (1 / 32, 0.25, 0.5, 0.3, 3.0)
_MIXES = (
    ["window"],
    ["sinks"],
    ["softcap"],
    ["alibi"],
    ["window", "sinks"],
    ["window", "softcap"],
    ["window", "alibi"],
    ["softcap", "alibi", "sinks"],
)


class Batch(NamedTuple):
    requests: list[tuple[int, int]]  # each one's new tokens, and those cached before them
    kv_heads: int
    group: int
    window: int = 0  # the regime is about this window, so it is on wherever it is declared


Regime = Callable[[Choose], Batch]


class _Limits(NamedTuple):
    requests: int
    tokens: int
    new_tokens: int
    kv_heads: int
    group: int


_NO_LIMITS = _Limits(requests=512, tokens=2**18, new_tokens=2048, kv_heads=8, group=256)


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
    """Past the 128k tokens of Llama 3.1, and so past a workspace that is sized for them."""
    return Batch([(1, choose(_odd(2**17 + 64, 2**17 + 512)))], 1, 2)


def longest_prefill(choose: Choose) -> Batch:
    """At least two queries lie past the first 1,024, so that one of them has a future to mask."""
    return Batch([(choose(_odd(1026, 1060)), choose([0], range(1, 30)))], 1, 1)


def split_decodes(choose: Choose) -> Batch:
    """Long enough to be split. The last split has few keys, and a short request leaves most of
    its splits empty."""
    cached = [1024 + choose(range(3)), choose(_odd(513, 700)), choose(range(3))]
    return Batch([(1, each) for each in cached], 1, choose([2], [4]))


def split_drafts(choose: Choose) -> Batch:
    """The block straddles a split's end, so its first queries see no key of the last split."""
    size = choose(range(2, 9))
    return Batch([(size, 1024 - choose(range(1, size)))], 1, choose([2], [4]))


def window_across_tiles(choose: Choose) -> Batch:
    """The window's start passes the end of every usual tile within one block of queries, so the
    later queries see no key of the block's first tile. So do those of a prefill that is longer than
    a tile and the window, wherever tiles start."""
    window = choose(range(2, 16))
    starts_at_255 = 255 + window - 1
    requests = [
        (choose(range(3, 9)), starts_at_255),
        (1, starts_at_255 + choose((0, 1))),
        (choose(_odd(130, 140)), choose(range(1, 16))),
    ]
    return Batch(requests, 1, choose([1], [2]), window)


def lone_decode(choose: Choose) -> Batch:
    return Batch([(1, choose(_odd(600, 800)))], 1, choose([4], [8]))


def lone_prefill(choose: Choose) -> Batch:
    return Batch([(choose(range(2, 9), _odd(17, 40)), choose(_odd(260, 400)))], 2, 2)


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
AT_BOUNDARIES = (window_across_tiles, split_decodes, split_drafts)
EVERY_REGIME = (
    *SHORT,
    ungrouped,
    whole_tiles,
    odd_group,
    wide_group,
    one_kv_head,
    long_prefill,
    long_context,
    wide_batch,
    *AT_BOUNDARIES,
)
_PREFERS_LATENT: dict[Regime, bool] = {
    one_kv_head: True,
    ungrouped: False,
    odd_group: False,
    wide_group: False,
}


def workloads_of(
    *regimes: Regime,
    only_plain: Sequence[Regime] = (),
    always: Collection[str] = (),
    never: Collection[str] = (),
    softcaps: Sequence[float] = (1.0, 2.5, 5.0),
) -> Strategy:
    """`always` and `never` name features. A law needs two examples per regime to meet each both
    ways, and eight more to meet the mixes of features."""
    in_turn: list[tuple[Regime, Collection[str] | None]] = []  # with None for any features
    in_turn += [(regime, DRAWN_FEATURES) for regime in regimes]
    in_turn += [(regime, ()) for regime in [*regimes, *only_plain]]
    in_turn += zip(itertools.cycle(regimes[:3]), _MIXES, strict=False)
    in_turn += [(regime, None) for regime in regimes]

    @by_cases
    def workloads(choose: Choose, settings: Settings) -> Example:
        supports = settings.supports
        limits = _Limits(*map(choose.upper_limit, _NO_LIMITS))
        place = choose.ranked(*singly(range(len(in_turn))))
        regime, mix = in_turn[place]
        # An 8-bit cache often has a kernel of its own, so each regime meets it once.
        is_8_bit = None
        if place < 2 * len(regimes):
            is_8_bit = sum(divmod(place, len(regimes)), settings.seed) % 2 == 1
        allowed = set(supports.features) - set(never)
        on = (_features(choose, mix, allowed) | set(always)) & allowed
        softcap = choose(*singly(softcaps))
        workload = _cache(choose, supports, regime, on, never, is_8_bit)._replace(
            softcap=softcap if "softcap" in on else 0.0,
            alibi="alibi" in on,
            sinks="sinks" in on,
            sm_factor=choose([1.0], [0.6], [1.3]),
            spread=choose([1.0], [2.0], [3.0]),
            room=choose([0], [0, 0, 1500], aim=[0] if regime is whole_tiles else [1]),
            seed=choose(range(1000)),
        )
        window = choose(*singly(_WINDOWS), aim=[0, 1] if mix is DRAWN_FEATURES else [1, 2, 3, 4])
        limits = limits._replace(new_tokens=min(limits.new_tokens, supports.max_q_len or 2**31))
        batch = regime(choose)
        workload = _with_requests(choose, workload, batch, limits, on, supports.min_q_len)
        size = max(1, window(choose, max(workload.lengths)))
        if batch.window and "window" in allowed and choose([False], [True], aim=[1]):
            return workload._replace(window=batch.window)._asdict()
        return workload._replace(window=size if "window" in on else 0)._asdict()

    workloads.typical = Workload([1], [1])._asdict()
    return workloads


def _features(choose: Choose, mix: Collection[str] | None, allowed: Collection[str]) -> set[str]:
    """Aims at the features of `mix`. Those that are no keyword of the kernel may be on as well."""
    # No model has both ALiBi and sinks, so some kernels decline the pair. They meet each alone.
    left_out = choose([None], ["alibi"], ["sinks"])
    if mix is not DRAWN_FEATURES or not ("alibi" in allowed and "sinks" in allowed):
        left_out = None
    on = set()
    for name in DRAWN_FEATURES:
        if mix is None or (name not in mix and name not in KEYWORDS):
            aim = [0, 1]
        else:
            aim = [1] if name in mix and name != left_out else [0]
        if choose([False], [True], aim=aim):
            on.add(name)
    return on


def _cache(
    choose: Choose,
    supports: Supports,
    regime: Regime,
    on: Collection[str],
    never: Collection[str],
    is_8_bit: bool | None,
) -> Workload:
    plain = Workload([], [])
    heads = [
        (sizes, is_latent)
        for sizes in _first((plain.key_size, plain.value_size), supports.head_dims)
        for is_latent in supports.latent_choices(sizes)
    ]
    if "latent" in never:
        heads = [each for each in heads if not each[1]] or heads
    preferred = [n for n, each in enumerate(heads) if each[1] == _PREFERS_LATENT.get(regime)]
    caches = _first(plain.cache, supports.cache)
    of_that_width = [n for n, each in enumerate(caches) if (each in EIGHT_BIT) == is_8_bit]
    cache = choose(*singly(caches), aim=of_that_width or None)
    sizes, is_latent = choose(*singly(heads), aim=preferred or None)
    page_size = choose(*singly(_first(plain.page_size, supports.page_sizes)))
    strides = choose(*singly(STRIDED))
    # Where the scales are equal or 1, a kernel can confuse them or leave them out unseen.
    k_scale = choose([1.0], _SCALES, aim=[1])
    v_scale = choose([1.0], [each for each in _SCALES if each != k_scale], aim=[1])
    workload = plain._replace(
        cache=cache, key_size=sizes[0], value_size=sizes[1], page_size=page_size
    )
    if is_latent:
        workload, v_scale = workload._replace(layout="latent"), k_scale
    elif "strided" in on:
        workload = workload._replace(layout=strides)
    if cache in EIGHT_BIT:
        workload = workload._replace(k_scale=k_scale, v_scale=v_scale)
    return workload


def _first(simplest: object, declared: Sequence[Any]) -> list[Any]:
    return sorted(declared, key=lambda each: each != simplest)


def _with_requests(
    choose: Choose,
    workload: Workload,
    batch: Batch,
    limits: _Limits,
    on: Collection[str],
    min_q_len: int,
) -> Workload:
    lengths = [new + cached for new, cached in batch.requests]
    requests = []
    for index in longest_requests(lengths, limits.requests):
        length = min(lengths[index], limits.tokens)
        requests.append((min(batch.requests[index][0], limits.new_tokens, length), length))

    shared_prefix, unshared = 0, choose(range(4))
    if "shared_pages" in on and len(requests) > 1:
        cached = sorted(length - new for new, length in requests)
        shared_prefix = max(1, cached[-2] - unshared)

    place, queries = choose(range(len(requests))), choose([0], [1])
    padding = choose([[]], [[(1, 0), (0, 0)]])
    if "empty_requests" in on:
        requests.insert(place, (queries, 0))
        requests += padding
        requests = [(max(new, min_q_len), length) for new, length in requests]

    return workload._replace(
        q_lens=[new for new, _ in requests],
        lengths=[length for _, length in requests],
        kv_heads=1 if workload.layout == "latent" else min(batch.kv_heads, limits.kv_heads),
        group=min(batch.group, limits.group),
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

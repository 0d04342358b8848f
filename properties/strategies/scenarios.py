"""Attention steps, described in a few numbers from which the generator makes the tensors."""

import itertools
from collections.abc import Callable, Sequence
from typing import Any

from roofproof.harness.sampling.cases import Choose, Strategy, by_cases, singly
from roofproof.harness.settings import Example, Settings
from roofproof.properties.strategies.generator import DISTRIBUTIONS, SPREADS, draw_lengths
from roofproof.properties.strategies.ragged import longest_requests
from roofproof.spec.attention.step import MUSE_ROPE_THETA, MUSE_SPARK_SHAPES, MUSE_WINDOW, Shape

Scenario = dict[str, Any]

_SCALES = (1.0, 1 / 64, 0.25, 0.5, 0.3, 3.0)
# The interpreter takes a second for this many cached heads of one token. A GPU takes no time.
CACHED_HEADS = {"cpu": 12_000, "cuda": 2_000_000}
_MOST_TOKENS, _MOST_REQUESTS = 2**21, 64  # more than any regime has
_TP8 = [shape for shape in MUSE_SPARK_SHAPES if shape.num_kv_heads == 2]

Regime = Callable[[Choose, Settings], Scenario]
"""A kind of step that has faults of its own."""


def scenario(shape: Shape, lengths: list[int], **options: Any) -> Scenario:
    """`options` are those of `make_step`."""
    return {"shape": shape._asdict(), "lengths": lengths, **options}


def _usual_shape(
    choose: Choose,
    *,
    drafts: bool | None = None,
    slides: bool | None = None,
    paged: bool | None = None,
) -> Shape:
    wanted = (drafts, slides, paged)

    def is_wanted(shape: Shape) -> bool:
        has = (shape.q_len > 1, shape.window > 0, shape.page_size > 1)
        return all(want in (None, each) for want, each in zip(wanted, has, strict=True))

    shape: Shape = choose([*filter(is_wanted, _TP8)])
    return shape


def _any_shape(choose: Choose, groups: Sequence[int] = (1, 2, 4, 7, 8, 16)) -> Shape:
    kv_heads = choose((1, 2, 3, 4))
    return Shape(
        q_len=choose([1], range(2, 17)),
        num_q_heads=kv_heads * choose(groups),
        num_kv_heads=kv_heads,
        head_dim=choose((64, 128)),
        page_size=choose((1, 3, 4, 16, 48, 256)),
        window=choose([0], range(1, 21), range(21, 301)),
        rope_theta=choose((0.0, 10_000.0, MUSE_ROPE_THETA)),
    )


def short_decode(choose: Choose, settings: Settings) -> Scenario:
    """An empty cache and a part of a page, in a pool with much room to spare."""
    lengths = [0, choose(range(1, 8)), choose(range(65, 127))]
    return scenario(_usual_shape(choose, drafts=False, paged=True), lengths, room=1000)


def short_drafts(choose: Choose, settings: Settings) -> Scenario:
    """The drafts straddle a page or a tile, and are rotated."""
    return scenario(
        _usual_shape(choose, drafts=True, slides=True),
        [choose(range(57, 64)), choose(range(3, 40))],
    )


def drafts_past_the_window(choose: Choose, settings: Settings) -> Scenario:
    shape = _usual_shape(choose, drafts=True, slides=True)
    return scenario(shape, [shape.window + choose(range(-4, 200))], distribution="edges")


def decode_at_the_window(choose: Choose, settings: Settings) -> Scenario:
    shape = _usual_shape(choose, drafts=False, slides=True)
    return scenario(shape, [shape.window + choose((-1, 0, 1))], distribution="edges")


def odd_shape(choose: Choose, settings: Settings) -> Scenario:
    """A group that is no power of two, and a RoPE base that is not the usual one."""
    if not settings.any_shape:
        return scenario(choose(MUSE_SPARK_SHAPES), [choose(range(130))])
    shape = _any_shape(choose, groups=(3, 7))._replace(rope_theta=10_000.0)
    shape = shape._replace(num_kv_heads=2, num_q_heads=2 * shape.group)
    return scenario(shape, [choose(range(2, 20)), shape.window + choose(range(20, 60))])


def anything(choose: Choose, settings: Settings) -> Scenario:
    shape = choose(_TP8, MUSE_SPARK_SHAPES)
    shape = _any_shape(choose) if settings.any_shape and choose([False], [True], [True]) else shape
    batch = choose(range(1, 5))
    longest = CACHED_HEADS[settings.device] // (shape.num_kv_heads * batch)
    if choose([False], [False], [False], [True]):
        context = choose(range(16, max(16, longest // 4) + 1))
        return scenario(shape, draw_lengths(choose(SPREADS), context, batch, choose(range(100))))
    return scenario(shape, [_length_at_an_edge(choose, shape, longest) for _ in range(batch)])


def long_context(choose: Choose, settings: Settings) -> Scenario:
    lengths = [choose(range(4097, 4600))]
    return scenario(_usual_shape(choose, slides=False), lengths, distribution="coherent")


def long_drafts(choose: Choose, settings: Settings) -> Scenario:
    """A kernel that splits only long contexts masks the drafts anew on that path."""
    shape = _usual_shape(choose, drafts=True, slides=False)
    return scenario(shape, [choose(range(2**14 + 64, 2**14 + 512))])


def wide_batch(choose: Choose, settings: Settings) -> Scenario:
    lengths = [choose(range(40)) for _ in range(choose(range(33, 36)))]
    return scenario(_usual_shape(choose, drafts=False), lengths)


def far_positions(choose: Choose, settings: Settings) -> Scenario:
    """Past what fp16 can hold. The window keeps it quick."""
    return scenario(
        _usual_shape(choose, drafts=False, slides=True), [choose(range(70_000, 90_000))]
    )


def longest_context(choose: Choose, settings: Settings) -> Scenario:
    """Past any 16-bit counter."""
    shape = _usual_shape(choose, drafts=False, slides=False, paged=True)
    return scenario(shape, [choose(range(2**16 + 64, 2**16 + 512))])


SHORT = (short_decode, short_drafts, odd_shape)
AT_THE_WINDOW = (drafts_past_the_window, decode_at_the_window)


def scenarios_of(*regimes: Regime, then: Regime = anything, any_scales: bool = False) -> Strategy:
    """A run takes each regime in turn. Twice as many steps of any kind follow.

    With `any_scales`, the two factors of the scores vary too. They only fall, since the challenge's
    cap on the error is for scores no larger than its own.
    """
    in_turn = [*regimes, *itertools.repeat(then, 2 * len(regimes))]

    @by_cases
    def scenarios(choose: Choose, settings: Settings) -> Scenario:
        most_tokens = choose.upper_limit(_MOST_TOKENS)
        most_requests = choose.upper_limit(_MOST_REQUESTS)
        regime = choose.ranked(*singly(in_turn))
        # Where the scales are equal or 1, a kernel can confuse them or leave them out unseen.
        k_scale = choose(_SCALES if regime is then else _SCALES[1:])
        v_scales = _SCALES if regime is then else [n for n in _SCALES[1:4] if n != k_scale]
        contents = {
            "room": choose((0, 300)),
            "distribution": choose(*singly(DISTRIBUTIONS)),
            "k_scale": k_scale,
            "v_scale": choose(v_scales),
            "seed": choose(range(1000)),
        }
        if any_scales:
            contents["sm_factor"] = choose([1.0], [0.5, 0.7])
            contents["qk_factor"] = choose([1.0], [1.0], [0.4, 0.6])
        drawn: Scenario = regime(choose, settings)
        lengths = [drawn["lengths"][n] for n in longest_requests(drawn["lengths"], most_requests)]
        drawn["lengths"] = [min(length, most_tokens) for length in lengths]
        return drawn | {name: value for name, value in contents.items() if name not in drawn}

    return scenarios


scenarios = scenarios_of(*SHORT, *AT_THE_WINDOW)


def _length_at_an_edge(choose: Choose, shape: Shape, longest: int) -> int:
    """Mostly one at which the new tokens come up to, straddle or just pass a boundary."""
    tiles_and_splits = [16, 32, 64, 96, 128, 192, 256, 512, 1024, 4096, 32768]
    pages = [shape.page_size, 2 * shape.page_size]
    windows = [shape.window, shape.window + 64, 2 * shape.window] * 2 if shape.window else []
    boundaries = [n for n in (0, *pages, *windows, *tiles_and_splits) if n <= longest]
    start = choose(*[boundaries] * 5, range(longest + 1))
    return int(max(0, start + choose(range(-shape.q_len - 1, 3))))


def _pinned(*pinned: Scenario) -> list[Example]:
    return [{"scenario": each} for each in pinned]


_SLIDING = Shape(window=MUSE_WINDOW, rope_theta=MUSE_ROPE_THETA)
_UNEQUAL = {"k_scale": 0.25, "v_scale": 0.5}

SHORT_EDGES = _pinned(
    scenario(Shape(), [0, 1, 70], **_UNEQUAL),
    scenario(Shape(q_len=8, page_size=64), [60, 0, 121], k_scale=1 / 64, v_scale=1 / 64),
    scenario(_SLIDING._replace(page_size=64), [63, 64, 5], room=1000),
    scenario(_SLIDING._replace(q_len=8), [33, 2], **_UNEQUAL),
    scenario(Shape(1, 7, 1, 128, page_size=4), [12, 100], **_UNEQUAL),
    scenario(Shape(16, 3, 3, 64, page_size=3, window=5, rope_theta=1e4), [0, 40]),
)
WINDOW_EDGES = _pinned(
    scenario(_SLIDING, [2047, 2048], distribution="edges"),
    scenario(_SLIDING._replace(q_len=8, page_size=64), [2043, 2150], distribution="edges"),
    scenario(Shape(3, 14, 2, 128, page_size=16, window=128), [127, 700], distribution="edges"),
    scenario(Shape(1, 4, 4, 64, window=1), [50]),
)
OTHER_SCALES = _pinned(
    scenario(Shape(), [70, 9], sm_factor=0.5),
    scenario(_SLIDING._replace(q_len=8, page_size=64), [70], sm_factor=0.7, qk_factor=0.5),
)
# A kernel that spreads its work over a whole GPU takes its main loop only on steps this large.
LONG_REQUESTS = _pinned(
    scenario(Shape(), [17_100, 100]),
    scenario(Shape(page_size=64), [52_000]),
    scenario(Shape(q_len=8), [17_500]),
)
MANY_WINDOWS = _pinned(
    scenario(_SLIDING._replace(q_len=8), [2150, 2043, 0, 300, 1], distribution="edges"),
    scenario(_SLIDING, [2047, 130, 0, 1, 64], distribution="edges"),
    scenario(_SLIDING, [2100, *range(16)], distribution="edges"),
)
# It is planned for its page table's room, so most of its splits are empty.
PRODUCTION_ROOM = _pinned(scenario(Shape(q_len=8), [5000, 700], room=70_000))
FAR_POSITIONS = _pinned(scenario(_SLIDING, [80_000]))
MORE_ROWS_THAN_A_PROGRAM = _pinned(scenario(Shape(11, 24, 1, 64, page_size=16), [150]))
EVERY_MUSE_SPARK_SHAPE = _pinned(*(scenario(shape, [61]) for shape in MUSE_SPARK_SHAPES))

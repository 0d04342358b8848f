"""Attention steps, described in a few numbers from which the generator makes the tensors."""

from typing import Any

from hypothesis import strategies as st

from roofproof.properties.harness.settings import Example, Settings
from roofproof.properties.strategies.generator import DISTRIBUTIONS, SPREADS, draw_lengths
from roofproof.properties.strategies.keys import rarely
from roofproof.spec.attention.step import MUSE_ROPE_THETA, MUSE_SPARK_SHAPES, MUSE_WINDOW, Shape

Scenario = dict[str, Any]

_SCALES = st.sampled_from([1.0, 1 / 64, 0.25, 0.5, 0.3, 3.0])
# The interpreter takes a second for this many cached heads of one token. A GPU takes no time.
_CACHED_HEADS = {"cpu": 12_000, "cuda": 2_000_000}


def scenario(shape: Shape, lengths: list[int], **options: Any) -> Scenario:
    """`options` are those of `make_step`."""
    return {"shape": shape._asdict(), "lengths": lengths, **options}


@st.composite
def any_shapes(draw: st.DrawFn) -> Shape:
    kv_heads = draw(st.sampled_from([1, 2, 3, 4]))
    return Shape(
        q_len=draw(st.just(1) | st.integers(2, 16)),
        num_q_heads=kv_heads * draw(st.sampled_from([1, 2, 4, 7, 8, 16])),
        num_kv_heads=kv_heads,
        head_dim=draw(st.sampled_from([64, 128])),
        page_size=draw(st.sampled_from([1, 3, 4, 16, 48, 256])),
        window=draw(st.just(0) | st.integers(1, 20) | st.integers(21, 300)),
        rope_theta=draw(st.sampled_from([0.0, 10_000.0, MUSE_ROPE_THETA])),
    )


@st.composite
def scenarios(draw: st.DrawFn, settings: Settings) -> Scenario:
    tp8 = st.sampled_from([shape for shape in MUSE_SPARK_SHAPES if shape.num_kv_heads == 2])
    muse_spark = rarely(st.sampled_from(MUSE_SPARK_SHAPES), tp8, 2)
    shape = draw(rarely(muse_spark, any_shapes(), 3) if settings.any_shape else muse_spark)
    batch = draw(st.integers(1, 4))
    longest = _CACHED_HEADS[settings.device] // (shape.num_kv_heads * batch)
    spread = st.builds(
        draw_lengths,
        st.sampled_from(SPREADS),
        st.integers(16, max(16, longest // 4)),
        st.just(batch),
        st.integers(0, 99),
    )
    at_edges = st.lists(_lengths_at_edges(shape, longest), min_size=batch, max_size=batch)
    return scenario(
        shape,
        draw(rarely(spread, at_edges, 4)),
        room=draw(st.sampled_from([0, 300])),
        distribution=draw(st.sampled_from(DISTRIBUTIONS)),
        k_scale=draw(_SCALES),
        v_scale=draw(_SCALES),
        seed=draw(st.integers(0, 999)),
    )


def _lengths_at_edges(shape: Shape, longest: int) -> st.SearchStrategy[int]:
    """Lengths at which the new tokens come up to, straddle or just pass a boundary."""
    tiles_and_splits = [16, 32, 64, 96, 128, 192, 256, 512, 1024, 4096, 32768]
    pages = [shape.page_size, 2 * shape.page_size]
    windows = [shape.window, shape.window + 64, 2 * shape.window] * 2 if shape.window else []
    boundaries = [n for n in (0, *pages, *windows, *tiles_and_splits) if n <= longest]
    near = st.tuples(st.sampled_from(boundaries), st.integers(-shape.q_len - 1, 2)).map(sum)
    return rarely(st.integers(0, longest), near.map(lambda length: max(0, length)))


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
FAR_POSITIONS = _pinned(scenario(_SLIDING, [80_000]))
LARGE_EDGES = _pinned(
    scenario(Shape(), [7 * request % 40 for request in range(33)]),
    scenario(Shape(page_size=64), [4500], distribution="coherent"),
    scenario(Shape(q_len=8), [2600], distribution="coherent"),
    scenario(Shape(11, 24, 1, 64, page_size=16), [150]),  # more rows than one program holds
)
LONGEST_CONTEXT = _pinned(scenario(Shape(page_size=64), [66_000]))  # past any 16-bit counter
EVERY_MUSE_SPARK_SHAPE = _pinned(*(scenario(shape, [61]) for shape in MUSE_SPARK_SHAPES))

"""The built-in kernel, in what the laws do not reach."""

import pytest
import torch
import triton
import triton.language as tl

from roofproof.impl import attention
from roofproof.impl.attention.launch import INTERPRETER, prepare, run
from roofproof.impl.attention.numbers import decode_e4m3, encode_e4m3
from roofproof.impl.attention.plan import Target, default_tuning, plan
from roofproof.properties.strategies.generator import make_step
from roofproof.sanitizer.devices import faithful_to_a_gpu, prepare_device
from roofproof.sanitizer.watcher import Watcher, watched_by
from roofproof.spec.attention.step import E4M3, Shape, copy_step, row_bytes, shape_of, to_e4m3
from tests.faults.trying import outcomes
from tests.faults.unsafe import BOUNDS, RACES, SCRATCH

DEVICE = prepare_device()
H200 = Target(capability=90, multiprocessors=132)
EVERY_BF16 = torch.arange(-(2**15), 2**15).short().view(torch.bfloat16).float()


@pytest.fixture(autouse=True)
def interpreter():
    with faithful_to_a_gpu(DEVICE):
        yield


@triton.jit
def convert(source, target, how: tl.constexpr):
    at = tl.program_id(0) * 256 + tl.arange(0, 256)
    x = tl.load(source + at)
    if how == "encode":
        x = encode_e4m3(x)
    elif how == "decode":
        x = decode_e4m3(x, False)
    elif how == "bf16":
        x = x.to(tl.bfloat16) * x.to(tl.bfloat16) + 1.5
    tl.store(target + at, x.to(target.dtype.element_ty))


def converted(source, dtype, how):
    target = torch.empty(source.shape, dtype=dtype, device=DEVICE)
    convert[(len(source) // 256,)](source.to(DEVICE), target, how)
    return target.cpu()


def assert_same(got, want):
    torch.testing.assert_close(got.float(), want.float(), rtol=0, atol=0, equal_nan=True)


@pytest.mark.parametrize("nudge", [1, 1 + 2**-20, 1 - 2**-20])
def test_encoding_is_torchs_at_and_beside_every_tie(nudge):
    values = EVERY_BF16 * nudge
    assert_same(converted(values, torch.uint8, "encode").view(E4M3), to_e4m3(values))


def test_decoding_without_the_type_is_exact():
    codes = torch.arange(256).byte()
    assert_same(converted(codes, torch.float16, "decode"), codes.view(E4M3))


@pytest.mark.skipif(DEVICE != "cpu", reason="it tests the interpreter")
def test_the_patched_interpreter_rounds_as_a_gpu_does():
    values = torch.randn(1024, generator=torch.Generator().manual_seed(0)) * 200
    assert_same(converted(values, E4M3, "cast"), to_e4m3(values))
    assert_same(converted(values, torch.bfloat16, "bf16"), values.bfloat16() ** 2 + 1.5)
    codes = torch.arange(256).byte().view(E4M3)
    assert_same(converted(codes, torch.float32, "cast"), codes)


TIGHT, POISON = "kernel_is_tight", "poison_in_unused_rows_changes_nothing"
CENSUS = "census_counts_every_token_once"
PLANS = {
    "sm_80": (Target(80, 1), {}),
    "many splits": (H200, {}),
    "a deep tree": (Target(90, 8), {"fan_in": 2, "least_tiles": 1}),
    "two launches": (Target(90, 8), {"launches": 2}),
}
# The default plan meets all of these laws in every run. Each other plan's values are checked too,
# and the races of the tree, which the default plan keeps shallow.
EVERY_RUN = [*((name, TIGHT) for name in PLANS), ("a deep tree", RACES)]
NIGHTLY = [
    ("sm_80", POISON),
    ("many splits", POISON),
    *(("a deep tree", law) for law in (CENSUS, BOUNDS, SCRATCH)),
    *(("two launches", law) for law in (CENSUS, BOUNDS, SCRATCH, RACES)),
]


@pytest.mark.parametrize(
    ("name", "law"),
    [*EVERY_RUN, *(pytest.param(*each, marks=pytest.mark.nightly) for each in NIGHTLY)],
)
def test_other_plans_are_right(name, law):
    target, settings = PLANS[name]

    def kernel(step):
        return run(step, target, default_tuning(shape_of(step))._replace(**settings))

    (outcome,) = outcomes("kernel", kernel, laws=[law], any_shape=True, tight=True)
    assert outcome.status == "passed", outcome.reason


def test_the_laws_meet_two_softmaxes_in_a_program():
    assert plan(Shape(8), 1, 2048, INTERPRETER, default_tuning(Shape(8))).variant.parts == 2


@pytest.mark.skipif(DEVICE != "cpu", reason="it tests the interpreter")
def test_an_interrupted_step_does_not_spoil_the_next():
    class Interrupting(Watcher):
        def programs(self, grid):
            yield 0, 0, 0
            raise KeyboardInterrupt

    step = make_step(Shape(), [300])
    want = attention.step(step)
    with watched_by(Interrupting()), pytest.raises(KeyboardInterrupt):
        attention.step(step)
    assert attention.step(step).equal(want)


def launches_for(tokens):
    """On the meta device nothing can be read back, so this shows that a plan needs no contents."""
    step = copy_step(make_step(Shape(), [0] * 32), "meta")
    step["page_table"] = torch.empty(32, tokens, dtype=torch.int32, device="meta")
    return prepare(step, H200)[1]


def test_scratch_does_not_grow_with_the_context():
    launches = (launches_for(tokens)[0] for tokens in (2**13, 2**20, 2**24))
    scratch = [
        launch.arguments[launch.kernel.arg_names.index("partials")].nbytes for launch in launches
    ]
    assert scratch[0] == scratch[1] == scratch[2] < 2**23


def test_splits_fill_the_gpu():
    assert 7 * 132 < launches_for(80_000)[0].programs <= 8 * 132


def test_strided_inputs_are_read_rightly():
    step = make_step(Shape(q_len=2), [9, 40], device=DEVICE)
    strided = copy_step(step)
    for key in ("qkv", "page_table", "seq_lens", "positions", "cache_loc"):
        strided[key] = torch.stack([step[key], 0 * step[key]], -1)[..., 0]
    assert attention.step(strided).equal(attention.step(step))


def without(table, key):
    return {name: value for name, value in table.items() if name != key}


MALFORMED = {
    "qkv must be torch.bfloat16": lambda s: {"qkv": s["qkv"].half()},
    "qkv must have shape": lambda s: {"qkv": s["qkv"][..., :-64]},
    "k_scale must be a tensor": lambda s: {"k_scale": 1.0},
    "v_scale must be above 0": lambda s: {"v_scale": torch.tensor(0.0)},
    "page_table must be torch.int32": lambda s: {"page_table": s["page_table"].long()},
    "positions is on meta": lambda s: {"positions": s["positions"].to("meta")},
    "same number of pages": lambda s: {"v_cache": s["v_cache"][1:]},
    "outside the pool": lambda s: {"page_table": s["page_table"] + 100},
    "must have room": lambda s: {"seq_lens": s["seq_lens"] + 100},
    "cache_loc must be the rows": lambda s: {"cache_loc": s["cache_loc"] + 1},
    "has no window": lambda s: {"config": without(s["config"], "window")},
    "window must be a whole number": lambda s: {"config": s["config"] | {"window": -1}},
    "must divide": lambda s: {"config": s["config"] | {"num_kv_heads": 3}},
    "must be contiguous": lambda s: {"k_cache": s["k_cache"].mT.contiguous().mT},
    "64 or 128": lambda s: make_step(Shape(head_dim=32), [5]),
    "at most 16": lambda s: make_step(Shape(q_len=17), [5]),
}


@pytest.mark.parametrize("message", MALFORMED)
def test_a_malformed_step_is_refused_before_anything_is_written(message):
    step = make_step(Shape(page_size=4), [5, 9])
    step |= MALFORMED[message](step)
    before = row_bytes(step["v_cache"]).clone()
    with pytest.raises(ValueError, match=message):
        attention.step(step)
    assert row_bytes(step["v_cache"]).equal(before)

"""The built-in kernel, in what the laws do not reach."""

import functools
import math

import pytest
import torch
import triton
import triton.language as tl

from roofproof.contracts.fused_step_judging import assert_within_bound
from roofproof.impl import attention
from roofproof.impl.attention.launch import INTERPRETER, planned, prepare
from roofproof.impl.attention.numbers import decode_e4m3, decode_pairs, encode_e4m3, two_e4m3_terms
from roofproof.impl.attention.plan import plan
from roofproof.impl.attention.tuning import Target, Workload, default_tuning
from roofproof.properties.strategies.generator import make_step
from roofproof.request import all_laws
from roofproof.sanitizer.devices import faithful_to_a_gpu, prepare_device
from roofproof.sanitizer.watcher import Watcher, watched_by
from roofproof.spec.attention.step import E4M3, Shape, copy_step, row_bytes, to_e4m3
from roofproof.tracking.gpu.settings import SETTINGS
from tests.faults.trying import outcomes
from tests.faults.unsafe import BOUNDS, RACES, SCRATCH
from tools.machine_code import BENCHMARKED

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
        x = encode_e4m3(x, False)
    elif how == "encode natively":
        x = encode_e4m3(x, True)
    elif how == "odd of a pair":
        x = decode_pairs(x, True)[1]
    elif how == "two terms":
        leading, rest = two_e4m3_terms(x)
        x = leading.to(tl.float32) + rest.to(tl.float32)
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
@pytest.mark.parametrize("how", ["encode", "encode natively"])
def test_encoding_is_torchs_at_and_beside_every_tie(nudge, how):
    values = EVERY_BF16 * nudge
    assert_same(converted(values, torch.uint8, how).view(E4M3), to_e4m3(values))


def test_decoding_without_the_type_is_exact():
    codes = torch.arange(256).byte()
    assert_same(converted(codes, torch.float16, "decode"), codes.view(E4M3))


def test_a_pairs_high_byte_is_decoded_exactly():
    codes = torch.arange(512).byte().roll(1)
    assert_same(
        converted(codes.view(torch.uint16), torch.float16, "odd of a pair"), codes[1::2].view(E4M3)
    )


def test_two_terms_are_as_near_as_bf16():
    values = torch.linspace(4, 362, 4096)
    error = (converted(values, torch.float32, "two terms") - values).abs() / values
    assert 0 < error.max() <= 2**-8


@pytest.mark.skipif(DEVICE != "cpu", reason="it tests the interpreter")
def test_the_patched_interpreter_rounds_as_a_gpu_does():
    values = torch.randn(1024, generator=torch.Generator().manual_seed(0)) * 200
    assert_same(converted(values, E4M3, "cast"), to_e4m3(values))
    assert_same(converted(values, torch.bfloat16, "bf16"), values.bfloat16() ** 2 + 1.5)
    codes = torch.arange(256).byte().view(E4M3)
    assert_same(converted(codes, torch.float32, "cast"), codes)


TIGHT, POISON = "kernel_is_tight", "poison_in_unused_rows_changes_nothing"
CENSUS = "census_counts_every_token_once"
BOUND = "kernel_is_within_the_fp8_bound"
# On a small GPU every split takes its main loop. Each plan is a target and its settings.
PLANS = {
    "a small GPU": (INTERPRETER, {}),
    "sm_80": (Target(80, 1), {}),
    "a merge in turns": (Target(90, 8), {"merged_at_once": 2}),
    "one launch, a table and fp16 keys": (
        Target(90, 4),
        {"launches": 1, "rope_table": True, "e4m3_keys": False},
    ),
}
# The default plan meets all of these laws in every run.
EVERY_RUN = [*((name, TIGHT) for name in PLANS), ("one launch, a table and fp16 keys", RACES)]
NIGHTLY = [(name, law) for name in PLANS for law in (POISON, CENSUS, BOUNDS, SCRATCH)]


@pytest.mark.parametrize(
    ("name", "law"),
    [*EVERY_RUN, *(pytest.param(*each, marks=pytest.mark.nightly) for each in NIGHTLY)],
)
def test_other_plans_are_right(name, law):
    target, settings = PLANS[name]
    kernel = functools.partial(attention.step, target=target, **settings)
    (outcome,) = outcomes("kernel", kernel, laws=[law], any_shape=True, tight=True)
    assert outcome.status == "passed", outcome.reason


@pytest.mark.parametrize("target", [INTERPRETER, Target(80, 1)])
def test_fp8_queries_are_within_the_bound_and_not_tight(target):
    step = make_step(Shape(q_len=8), [300], device=DEVICE)
    assert_within_bound(step, attention.step(step, target, fp8_queries=True))
    kernel = functools.partial(attention.step, target=target, fp8_queries=True)
    (outcome,) = outcomes("kernel", kernel, laws=[TIGHT], tight=True)
    assert (outcome.status, outcome.blame) == ("failed", "subject")


@pytest.mark.nightly
@pytest.mark.parametrize("name", [name for name in SETTINGS if name != "gluon"])
def test_each_setting_passes_every_law(name):
    results = outcomes("kernel", SETTINGS[name], any_shape=True, tight=name != "fp8_queries")
    assert [(each.name, each.reason) for each in results if each.status == "failed"] == []


def test_a_position_past_the_table_is_computed():
    step = make_step(Shape(q_len=2, rope_theta=1e4), [5, 9], device=DEVICE)
    step["positions"][2:] += 100_000
    assert_within_bound(step, attention.step(step, rope_table=True))


def test_the_laws_meet_the_code_that_the_benchmarks_time():
    def kind_of_split(shape, batch, tokens):
        work = Workload(shape, batch, tokens + shape.q_len)
        return plan(work, H200, default_tuning(work, H200)).split, shape.window

    pinned = [
        example["scenario"]
        for law in (BOUND, CENSUS)
        for example in all_laws()[law].form_for("kernel").pinned
    ]
    met = {
        kind_of_split(Shape(**each["shape"]), len(each["lengths"]), max(each["lengths"]))
        for each in pinned
    }
    timed = {kind_of_split(each.shape, each.batch, each.tokens) for each in BENCHMARKED}
    assert timed - met == set()


@pytest.mark.skipif(DEVICE != "cpu", reason="it tests the interpreter")
def test_an_interrupted_step_does_not_spoil_the_next():
    class Interrupting(Watcher):
        def programs(self, grid):
            yield 0, 0, 0
            raise KeyboardInterrupt

    step = make_step(Shape(), [300])
    want = attention.step(step, launches=1)
    with watched_by(Interrupting()), pytest.raises(KeyboardInterrupt):
        attention.step(step, launches=1)
    assert attention.step(step, launches=1).equal(want)


def launches_for(tokens):
    """On the meta device nothing can be read back, so this shows that a plan needs no contents."""
    step = copy_step(make_step(Shape(), [0] * 32), "meta")
    step["page_table"] = torch.empty(32, tokens, dtype=torch.int32, device="meta")
    return prepare(step, planned(step, H200))[1]


def test_scratch_does_not_grow_with_the_context():
    launches = (launches_for(tokens)[0] for tokens in (2**13, 2**20, 2**24))
    scratch = [launch.arguments[0].partials.nbytes for launch in launches]
    assert scratch[0] == scratch[1] == scratch[2] < 2**23


def test_splits_fill_the_gpu():
    assert 3 * 132 < math.prod(launches_for(80_000)[0].grid) <= 4 * 132


def test_a_bad_setting_is_refused():
    step = make_step(Shape(), [5])
    with pytest.raises(ValueError, match="did you mean fp8_queries"):
        attention.step(step, fp8_query=True)
    with pytest.raises(ValueError, match="needs the second launch"):
        attention.step(step, gluon=True, launches=1)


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

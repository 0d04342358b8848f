"""`check` and `cost` on kernels that were written for a GPU, and on the user's own shapes."""

import json

import pytest

from roofproof.contracts.attention import workload_of
from roofproof.harness.running.trials import GivenModel
from roofproof.model_shapes import shapes_of
from roofproof.spec.presets import preset
from tests.faults import mutated
from tests.faults.attention import BOUND, GIVEN, PADDING, plain
from tests.faults.trying import outcomes
from tests.faults.unsafe import BARRIER, COUNTER, NEEDS_ITS_OWN_BARRIER, RACES, kernel

PLAIN = """
import torch
from roofproof.spec.attention.problem import Problem
from roofproof.spec.attention.reference import attention

GPU = torch.cuda.get_device_name()

def attend(q, *tensors, sm_scale):
    assert q.is_cuda
    out = attention(Problem(q, *tensors, sm_scale)).out.to(q.dtype)
    return out
"""
GLUON = """
from triton.experimental import gluon

@gluon.jit
def faster(out):
    pass
"""
QUICK = ("--law", "low_scores_still_attend")


@pytest.fixture
def check(command, tmp_path):
    def run(source, *options):
        (tmp_path / "mine.py").write_text(source)
        return command("check", "--attention=mine.py:attend", "--device=cpu", "--jobs=1", *options)

    return run


def test_the_gpu_is_the_one_that_was_named(check):
    source = mutated(PLAIN, "return out", "return out * ('MI300X' not in GPU)")
    assert check(source, *QUICK).status == 0
    failed = check(source, *QUICK, "--gpu", "MI300X")
    assert failed.status == 1
    assert "--gpu mi300x" in failed.out


def test_a_kernel_may_be_the_first_to_import_torchs_compiler(check):
    compiled = "import torch._dynamo, torch._inductor.config\n\n@torch.compile\ndef attend"
    assert check(mutated(PLAIN, "def attend", compiled), *QUICK).status == 0


@pytest.mark.parametrize("gpu", ["h300", "mine.toml"])
def test_an_unknown_gpu_is_refused(check, gpu):
    check(PLAIN, "--gpu", gpu).assert_refused("h200")


@pytest.mark.parametrize(
    "branch",
    [
        pytest.param("faster[(1,)](out)", marks=pytest.mark.nightly),
        "try:\n            faster[(1,)](out)\n        except Exception:\n            pass",
    ],
    ids=["raised", "caught"],
)
def test_a_branch_that_cannot_be_run_is_a_gap_until_it_is_accepted(check, branch):
    long = f"    if tensors[3].max() > 512:\n        {branch}\n    return out"
    source = GLUON + mutated(PLAIN, "    return out", long)
    result = check(source, *QUICK, "--json")
    (gap,) = result.json["gaps"]
    assert (result.status, gap["name"], result.json["summary"]["failed"]) == (1, "Gluon", 0)
    assert "mine.py:" in gap["reason"]
    assert result.json["subjects"][0]["largest"]["context"] <= 512
    assert check(source, *QUICK, "--write-known", "known.toml").status == 0
    accepted = check(source, *QUICK, "--known-failures", "known.toml")
    assert (accepted.status, accepted.out.split()[0]) == (0, "PARTLY")


def test_the_plainest_law_answers_first(check):
    result = check(mutated(PLAIN, "return out", "return 2 * out"), "--fail-fast", "--json")
    assert [(law["name"], law["status"]) for law in result.json["laws"]] == [(BOUND, "failed")]


def test_a_shape_is_judged_or_is_a_gap(check, tmp_path):
    (tmp_path / "shapes.toml").write_text(
        "[chat]\nbatch = 6\ncontext = 900\nnum_q_heads = 10\n[wide]\ncontext = 9\nhead_dim = 256\n"
    )
    options = ("--shapes", "shapes.toml", "--law", GIVEN, "--json")
    result = check(PLAIN, *options).json
    assert [(gap["name"], "head size 256" in gap["reason"]) for gap in result["gaps"]] == [
        ("wide", True)
    ]
    assert result["subjects"][0]["largest"]["context"] == 901
    wrong = mutated(PLAIN, "return out", "return out * (q.shape[:2] != (6, 10))")
    (law,) = check(wrong, *options).json["laws"]
    assert (law["status"], law["counterexample"]["shape"]) == ("failed", "chat")
    assert "--shapes shapes.toml" in law["replay"]


def test_naming_the_bound_brings_the_shapes_and_each_of_their_requests(check, tmp_path):
    (tmp_path / "shapes.toml").write_text("[chat]\nbatch = 6\ncontext = 900\nnum_q_heads = 10\n")
    wrong = mutated(PLAIN, "return out", "out[2:3] *= q.shape[:2] != (6, 10)\n    return out")
    laws = check(wrong, "--shapes", "shapes.toml", "--law", BOUND, "--json").json["laws"]
    assert {law["name"]: law["status"] for law in laws} == {BOUND: "passed", GIVEN: "failed"}


def test_a_model_gives_a_kernel_its_shapes_and_brings_no_calculator(check, tmp_path):
    config = {"model_type": "llama", "num_attention_heads": 24, "num_key_value_heads": 4}
    config |= {"hidden_size": 1536, "max_position_embeddings": 3000}
    (tmp_path / "config.json").write_text(json.dumps(config))
    wrong_at_tp_8 = mutated(PLAIN, "return out", "return out * (q.shape[1] != 3)")
    result = check(wrong_at_tp_8, "--model", "config.json", "--law", GIVEN, "--json").json
    (law,) = result["laws"]
    assert law["counterexample"]["shape"] == "its full layers of head size 64 at tp=8"
    assert "--model config.json" in law["replay"]
    assert [each["subject"] for each in result["subjects"]] == ["mine:attend"]


def test_shapes_need_an_attention_kernel(command):
    command("check", "--kernel=triton", "--shapes=shapes.toml").assert_refused("--attention")


@pytest.mark.parametrize(
    ("config", "want"),
    [
        (preset("llama-3.1-8b"), {"kv_heads": 8, "group": 4, "key_size": 128, "window": 0}),
        ({"model_type": "falcon"}, {"kv_heads": 1, "group": 71, "key_size": 64, "alibi": False}),
        ({"model_type": "bloom", "hidden_size": 512}, {"group": 1, "alibi": True}),
        ({"model_type": "gemma2"}, {"key_size": 256, "window": 4096, "softcap": 50.0}),
        ({"model_type": "gpt_oss"}, {"group": 8, "window": 128, "sinks": True}),
        ({"model_type": "deepseek_v3"}, {"group": 128, "key_size": 576, "layout": "latent"}),
    ],
    ids=lambda each: each.get("model_type", ""),
)
def test_a_models_first_layer_is_read(config, want):
    workload = workload_of(shapes_of(GivenModel("model", config))[0].shape)
    assert {key: getattr(workload, key) for key in want} == want


def test_a_model_without_attention_is_a_gap(check, tmp_path):
    (tmp_path / "config.json").write_text('{"model_type": "mamba"}')
    result = check(PLAIN, "--model", "config.json", *QUICK)
    assert result.status == 1
    assert "GAP config.json: it gives mine:attend no shape: it has no attention" in result.out


@pytest.mark.parametrize("law", [BOUND, PADDING])
def test_with_min_q_len_every_request_has_a_query(law):
    needs_a_query = "        if length == 0:", "        q[rows][0]\n        if length == 0:"
    (without,) = outcomes("attention", plain(*needs_a_query), laws=[law])
    kernel = plain(*needs_a_query, '"rounds": {}', '"min_q_len": 1')
    (declared,) = outcomes("attention", kernel, laws=[law])
    assert (without.status, declared.status, declared.declined) == ("failed", "passed", 0)


@pytest.mark.parametrize("gpu", ["h200", "mi300x"])
def test_a_missing_barrier_fails_unless_the_compiler_adds_it(gpu):
    (outcome,) = outcomes("attention", kernel(*COUNTER, BARRIER, ""), laws=[RACES], gpu=gpu)
    assert outcome.status == ("failed" if NEEDS_ITS_OWN_BARRIER else "passed")
    assert ("no barrier" in (outcome.reason or "")) == NEEDS_ITS_OWN_BARRIER
    assert not outcome.remarks.unsupported

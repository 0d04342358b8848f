"""What a kernel's author is told, and given, when a law fails."""

import sys
from pathlib import Path

import pytest
import torch
import triton
import triton.language as tl

from roofproof.harness.errors import describe
from roofproof.sanitizer.devices import faithful_to_a_gpu, interpreter_is_on
from roofproof.spec.attention.storage import load_step, save_step
from roofproof.spec.writing import WriteError
from tests.faults import mutated, plain_kernel
from tests.faults.kernels import SOUND_KERNELS
from tests.faults.trying import outcomes


@triton.jit
def helper(x):
    return x + tl.arange(0, 3)  # fails in a helper


@triton.jit
def broken(pointer, where: tl.constexpr):
    x = tl.load(pointer + tl.arange(0, 4))
    if where == "the kernel":
        x = x.missing  # fails in the kernel
    if where == "a helper":
        x = helper(x)
    if where == "a builtin":
        x = x + tl.arange(0, 8)  # fails in a builtin
    if where == "a jitted builtin":
        x = tl.max(x, axis=5)  # fails in a jitted builtin
    tl.store(pointer + tl.arange(0, 4), x)


@pytest.mark.skipif(not interpreter_is_on(), reason="Triton compiles for a GPU here")
@pytest.mark.parametrize("where", ["the kernel", "a helper", "a builtin", "a jitted builtin"])
def test_an_error_in_a_triton_kernel_is_placed_in_the_kernels_own_file(where):
    lines = Path(__file__).read_text(encoding="utf-8").splitlines()
    (line,) = (n for n, text in enumerate(lines, 1) if text.endswith(f"# fails in {where}"))
    with faithful_to_a_gpu("cpu"), pytest.raises(triton.TritonError) as raised:
        broken[(1,)](torch.zeros(4), where)
    assert describe(raised.value).endswith(f"(test_kernel_messages.py, line {line})")
    assert "InterpreterError" not in describe(raised.value)


def plain_with(old, new):
    module = {}
    exec(mutated(Path(plain_kernel.__file__).read_text(encoding="utf-8"), old, new), module)
    return module


@pytest.mark.parametrize("body", ["return weights * (weights > 0.001)", "raise KeyError"])
def test_the_faint_token_law_says_which_length_it_ran(body):
    kernel = plain_with("return weights", body)["step"]
    (outcome,) = outcomes("kernel", kernel, laws=["faint_tokens_still_count"])
    assert (outcome.status, outcome.blame) == ("failed", "subject")
    assert "lengths=[2000]" in outcome.reason


@pytest.mark.parametrize("seed", [847162, 847163, 847187])
def test_one_unlucky_rounding_of_a_query_does_not_fail_the_faint_token_law(seed):
    kernel = SOUND_KERNELS["FP8 queries, rounded after scaling"]()
    laws = ["faint_tokens_still_count"]
    (outcome,) = outcomes("kernel", kernel, laws=laws, seed=seed, any_shape=True)
    assert outcome.status == "passed"


def test_the_census_names_rounding_as_a_cause():
    sums = "(shares * torch.stack(sums)).sum(0)"
    # Each split's sum carries a large offset, which bf16 cannot hold along with the tally.
    rounded = "(shares * ((torch.stack(sums) + 2**17).bfloat16().float() - 2**17)).sum(0)"
    kernel = plain_with(sums, rounded)["step"]
    (outcome,) = outcomes("kernel", kernel, laws=["census_counts_every_token_once"])
    assert "dropped" in outcome.reason
    assert "bf16" in outcome.reason


@pytest.fixture
def paged_failure(tmp_path):
    kernel = plain_with("[:, kv_head] * v_scale", "[:, kv_head] * v_scale * 2")["attention"]
    law = "paged_attention_is_within_the_bound"
    (outcome,) = outcomes("paged_kernel", kernel, laws=[law], failures_folder=str(tmp_path))
    return outcome


def test_the_paged_bound_saves_its_step(paged_failure):
    assert Path(paged_failure.saved).name == "step.safetensors"
    lengths = paged_failure.counterexample["scenario"]["lengths"]
    assert load_step(paged_failure.saved)["seq_lens"].tolist() == lengths


@pytest.mark.skipif(sys.platform != "linux", reason="it needs /dev/full")
def test_saving_a_step_on_a_full_disk_names_the_cause(tmp_path):
    (tmp_path / "step.safetensors").symlink_to("/dev/full")
    with pytest.raises(WriteError, match="No space left"):
        save_step({"qkv": torch.zeros(1), "config": {}}, tmp_path / "step.safetensors")

"""The laws in a user's own pytest suite."""

import subprocess
import sys

import pytest

from roofproof.testing import law_tests

CALCULATOR = """
from roofproof import impl

def weight_bytes(config, bits):
    return impl.weight_bytes(config, 16)

def lora_parameters(config, rank):
    return impl.lora_parameters(config, 1)

def kv_cache_bytes(config, tokens):
    return impl.kv_cache_bytes(config, tokens)
"""
SUITE = """
import mycalc
from roofproof.testing import law_tests

test_mycalc = law_tests(calculator=mycalc, known_failures="known.toml")
test_kernel = law_tests(kernel="roofproof.spec.attention.reference:reference")
"""


def test_a_users_suite_takes_the_laws(tmp_path):
    (tmp_path / "mycalc.py").write_text(CALCULATOR)
    (tmp_path / "test_mine.py").write_text(SUITE)
    (tmp_path / "known.toml").write_text('[adapters_are_linear_in_rank]\nreason = "rank is fixed"')
    some = "rise_with_bits or linear_in_rank or never_shrinks or chats_that_fit or golden"
    command = [sys.executable, "-m", "pytest", "-ra", "-k", some]
    printed = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True).stdout
    assert "1 failed, 2 passed, 1 skipped" in printed
    assert "FAILED weight_bytes_rise_with_bits: Weight bytes rise strictly" in printed
    assert "the_chats_that_fit_do_fit: mycalc has no serving_memory" in printed
    assert "rank is fixed" in printed
    assert (tmp_path / ".roofproof/failures/weight_bytes_rise_with_bits/config.json").exists()


KERNELS = """
import os

def triton_step(step):
    from roofproof.impl.attention import step as kernel
    return kernel(step)

def crashes(step):
    os._exit(1)

def follows_the_environment(step):
    from roofproof.spec.attention.reference import reference
    return reference(step) * int(os.environ["GAIN"])
"""
KERNEL_SUITE = """
import os, sys
import psutil, pytest, torch
import kernels
{first}

def state():
    owners = [module for name, module in sys.modules.items() if name.startswith("triton.")]
    owners += [value for each in owners for value in vars(each).values() if isinstance(value, type)]
    return {{
        "environment": {{k: v for k, v in os.environ.items() if k != "PYTEST_CURRENT_TEST"}},
        "path": list(sys.path),
        "triton": [[*map(id, vars(owner).values())] for owner in owners],
        "torch": (torch.get_num_threads(), torch.get_rng_state().tolist()),
        "children": psutil.Process().children(),
    }}

BEFORE = state()
from roofproof.testing import law_tests

LAW = "golden_attention_kernel"
test_by_name = law_tests(kernel="kernels.py:triton_step", laws=LAW, device="cpu")
test_crash_by_name = law_tests(kernel="kernels.py:crashes", laws=LAW, device="cpu")
test_as_an_object = law_tests(kernel={target}, laws=LAW, device="cpu")

@pytest.fixture(scope="session", autouse=True)
def nothing_changed():
    yield
    assert not [key for key, value in state().items() if value != BEFORE[key]]
"""


@pytest.mark.parametrize(
    ("first", "target"),
    [
        pytest.param(
            "from roofproof.spec.attention import reference",
            "reference.reference",
            marks=pytest.mark.nightly,
        ),
        ("from roofproof.impl import attention", "attention.step"),
    ],
    ids=["Triton not imported", "Triton imported for a GPU"],
)
def test_a_kernels_laws_leave_the_process_as_they_found_it(shell, tmp_path, first, target):
    (tmp_path / "kernels.py").write_text(KERNELS)
    (tmp_path / "test_mine.py").write_text(KERNEL_SUITE.format(first=first, target=target))
    printed = shell("-q", module="pytest").out
    assert "1 failed, 2 passed" in printed, printed
    assert "error" not in printed.splitlines()[-1], printed
    assert "kernels:crashes crashed or ended the process" in printed


@pytest.mark.parametrize(
    "kernel",
    [
        "'kernels.py:follows_the_environment'",
        pytest.param("'kernels:follows_the_environment'", marks=pytest.mark.nightly),
    ],
)
def test_a_fixtures_environment_reaches_the_kernel(shell, tmp_path, kernel):
    (tmp_path / "kernels.py").write_text(KERNELS)
    (tmp_path / "test_mine.py").write_text(
        "import pytest, kernels\n"
        "from roofproof.testing import law_tests\n"
        "@pytest.fixture(autouse=True, params=['1', '2'])\n"
        "def gain(request, monkeypatch): monkeypatch.setenv('GAIN', request.param)\n"
        f"test_it = law_tests(kernel={kernel}, laws='golden_attention_kernel', device='cpu')\n"
    )
    assert "1 failed, 1 passed" in shell("-q", module="pytest").out


def test_an_imported_triton_kernel_moves_to_a_worker_or_else_says_how(shell, tmp_path):
    (tmp_path / "test_mine.py").write_text(
        "import triton\n"
        "from roofproof.spec.attention.reference import reference\n"
        "from roofproof.testing import law_tests\n"
        "import triton.language as tl\n"
        "@triton.jit\n"
        "def idle(x): pass\n"
        "def step(step):\n"
        "    idle[(1,)](step['seq_lens'])\n"
        "    return reference(step)\n"
        "LAW = {'laws': 'golden_attention_kernel', 'device': 'cpu'}\n"
        "test_named = law_tests(kernel=step, **LAW)\n"
        "test_nameless = law_tests(kernel=lambda given: step(given), **LAW)\n"
    )
    printed = shell("-q", module="pytest").out
    assert "1 failed, 1 passed" in printed, printed
    assert "<lambda> is a Triton kernel" in printed


@pytest.mark.parametrize(
    ("options", "named"),
    [
        ({}, "needs a calculator"),
        ({"calculator": sys}, "none of a calculator's functions"),
        ({"calculator": "course", "tolerance": 2}, "a fraction"),
        (
            {"calculator": "course", "laws": "an_fp8_cache_takes_half", "models": "qwen3-4b"},
            "none of the laws",
        ),
    ],
)
def test_a_mistake_is_refused(options, named):
    with pytest.raises(ValueError, match=named):
        law_tests(**options)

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

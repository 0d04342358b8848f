"""What the kernel compiles to. None of this needs a GPU."""

import json
import os
import subprocess
import sys

import pytest

from roofproof.spec.attention.step import MUSE_ROPE_THETA, MUSE_WINDOW

SHARED_MEMORY_KIB = {80: 163, 89: 99, 90: 227, 100: 227}  # the most that one program may have

# A variant takes seconds to compile. Each of these is a shape, and the tokens of its page table.
DECODE = ({}, 3000)
SLIDING_DECODE = ({"page_size": 64, "window": MUSE_WINDOW, "rope_theta": MUSE_ROPE_THETA}, 3000)
LONG_VERIFY = ({"q_len": 8}, 2**20)  # it takes the most shared memory
SAMPLE = {80: [DECODE], 89: [LONG_VERIFY], 90: [SLIDING_DECODE, LONG_VERIFY], 100: [DECODE]}
COMPILE_SOME = """
import json, sys
from tools.machine_code import Shape, compile_variant

capability, variants = json.loads(sys.argv[1])
print(json.dumps([compile_variant(capability, Shape(**shape), n) for shape, n in variants]))
"""


@pytest.fixture
def compiled_by(pytestconfig):
    """Runs Python in another process, since this one has Triton's interpreter switched on."""

    def run(*arguments):
        ended = subprocess.run(
            [sys.executable, *arguments],
            env=os.environ | {"TRITON_INTERPRET": "0"},
            cwd=pytestconfig.rootpath,
            capture_output=True,
            text=True,
        )
        assert ended.returncode == 0, ended.stderr
        return json.loads(ended.stdout)

    return run


@pytest.mark.parametrize("capability", SHARED_MEMORY_KIB)
def test_a_sample_of_variants_compiles_within_its_budget(capability, compiled_by):
    variants = compiled_by("-c", COMPILE_SOME, json.dumps([capability, SAMPLE[capability]]))
    assert_within_budget(variants, capability)


@pytest.mark.nightly
@pytest.mark.parametrize("capability", SHARED_MEMORY_KIB)
def test_every_variant_compiles_within_its_budget(capability, compiled_by):
    assert_within_budget(compiled_by("-m", "tools.machine_code", str(capability)), capability)


def assert_within_budget(variants, capability):
    assert {variant["launches"] for variant in variants if variant["is_a_default"]} == {1}
    for variant in variants:
        assert variant["shared_bytes"] <= 1024 * SHARED_MEMORY_KIB[capability], variant
        assert not variant["approximates_angles"], variant
        if capability == 90:
            assert variant["assumed_resident"] <= variant["resident"], variant
        if capability == 90 and variant["is_a_default"]:
            assert_within_hoppers_budget(variant)


def assert_within_hoppers_budget(variant):
    def count(*prefixes):
        return sum(n for opcode, n in variant["loop"].items() if opcode.startswith(prefixes))

    assert count("HMMA", "HGMMA") > 0, variant
    assert variant["spill_bytes"] == count("LDL", "STL") == 0, variant
    copied = 16 * count("LDGSTS.E.BYPASS.128") * 32 * variant["warps"]
    assert copied == variant["tile_bytes"], variant  # all of K and V, 16 bytes at a time
    assert len(variant["buffers"]) == 2, variant
    assert min(variant["buffers"]) >= 2, variant
    if variant["shape"]["q_len"] == 1:
        assert count("LDS.U8", "LDS.S8") == 0, variant
        assert count("") * variant["warps"] / variant["tile_bytes"] <= 0.10, variant
    if variant["warps"] == 4:
        assert count("") * variant["warps"] / variant["tile_bytes"] <= 0.16, variant

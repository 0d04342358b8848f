"""What the kernel compiles to. None of this needs a GPU."""

import json
import os
import subprocess
import sys

import pytest

SHARED_MEMORY_KIB = {80: 163, 89: 99, 90: 227, 100: 227}  # the most that one program may have


@pytest.mark.parametrize("capability", SHARED_MEMORY_KIB)
def test_every_variant_compiles_within_its_budget(capability, pytestconfig):
    ended = subprocess.run(
        [sys.executable, "-m", "tools.machine_code", str(capability)],
        env=os.environ | {"TRITON_INTERPRET": "0"},
        cwd=pytestconfig.rootpath,
        capture_output=True,
        text=True,
    )
    assert ended.returncode == 0, ended.stderr
    variants = json.loads(ended.stdout)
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

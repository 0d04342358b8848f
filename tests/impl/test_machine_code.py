"""What the kernel compiles to. None of this needs a GPU."""

import json
import os
import subprocess
import sys

import pytest

from roofproof.spec.attention.step import MUSE_ROPE_THETA, MUSE_WINDOW
from tools.machine_code import Instruction, decodes_the_stack_pointer, main_loop

SHARED_MEMORY_KIB = {80: 163, 89: 99, 90: 227, 100: 227}  # the most that one program may have

# A variant takes seconds to compile. Each is a shape, a batch, its tokens and a setting.
SLIDING = {"window": MUSE_WINDOW, "rope_theta": MUSE_ROPE_THETA}
DECODE, VERIFY = ({}, 32, 86_000, "default"), ({"q_len": 8}, 32, 86_000, "default")
SAMPLE = {
    80: [DECODE],
    89: [VERIFY],
    90: [(SLIDING, 32, 86_000, "default"), VERIFY, (*VERIFY[:3], "gluon")],
    100: [DECODE],
}
COMPILE_SOME = """
import json, sys
from tools.machine_code import Shape, Variant, compile_variants

capability, listed = json.loads(sys.argv[1])
variants = [Variant(Shape(**shape), *rest) for shape, *rest in listed]
print(json.dumps(compile_variants(capability, variants)))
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


def assert_within_budget(launches, capability):
    for launch in launches:
        assert launch["shared_bytes"] <= 1024 * SHARED_MEMORY_KIB[capability], launch
        assert (launch["spill_bytes"], launch["is_miscompiled"]) == (0, False), launch
        if capability == 90 and launch["name"] == "attend_split":
            assert launch["programs"] <= 132 * launch["resident"], launch  # one wave
        # Gluon takes whole turns off the angle first.
        assert not launch["approximates_angles"] or launch["setting"] == "gluon", launch
    if capability == 90:
        looping = [each for each in launches if each["loop"] and each["setting"] != "one_launch"]
        assert looping
        for launch in looping:
            assert_the_loop_is_lean(launch)


def assert_the_loop_is_lean(launch):
    loop = launch["loop"]
    assert loop["LDGSTS.E.BYPASS.128"] > 0, launch
    assert not loop.keys() & {"LDS.U8", "LDS.S8"}, launch
    if launch["setting"] == "default":
        copied = 16 * loop["LDGSTS.E.BYPASS.128"] * 32 * launch["warps"]
        assert copied == launch["tile_bytes"], launch  # all of K and V, 16 bytes at a time
        assert len(launch["buffers"]) == 2, launch
        assert min(launch["buffers"]) >= 2, launch
        instructions_per_byte = sum(loop.values()) * launch["warps"] / launch["tile_bytes"]
        assert instructions_per_byte <= (0.10 if launch["shape"]["q_len"] == 1 else 0.16), launch


def test_only_a_skipped_mask_is_left_out_of_the_main_loop():
    def loop_that_may_skip(*opcodes):
        lines = [("HMMA", ""), ("BRA", " 0x40"), *((each, "") for each in opcodes), ("BRA", " 0x0")]
        return main_loop([Instruction(16 * n, *line) for n, line in enumerate(lines)])

    assert loop_that_may_skip("ISETP", "FSEL") == {"HMMA": 1, "BRA": 2}
    assert loop_that_may_skip("LDGSTS", "FSEL") == {"HMMA": 1, "BRA": 2, "LDGSTS": 1, "FSEL": 1}


def test_a_lost_value_is_seen_in_machine_code():
    lost, sound = (Instruction(0, "F2FP.F16.E4M3.UNPACK_B", f" R8, {r} ") for r in ("R1", "R18"))
    assert decodes_the_stack_pointer([sound, lost])
    assert not decodes_the_stack_pointer([sound])

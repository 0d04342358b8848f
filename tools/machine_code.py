"""Compiles the kernel for a GPU that need not be here, and reads its machine code.

python -m tools.machine_code 90
"""

import json
import re
import subprocess
import sys
import tempfile
from collections import Counter
from typing import Any, NamedTuple

import torch
import triton

from roofproof.contracts.shapes import Case, challenge_cases
from roofproof.impl.attention.launch import Launch, planned, prepare
from roofproof.impl.attention.plan import Plan
from roofproof.impl.attention.tuning import Target
from roofproof.properties.strategies.generator import make_step
from roofproof.sanitizer.gpu.hardware import find_gpu
from roofproof.sanitizer.triton_compile import choose_for_good, compiling_only
from roofproof.spec.attention.step import MUSE_ROPE_THETA, MUSE_WINDOW, Shape
from roofproof.tracking.gpu.settings import SETTINGS

SLIDING = Shape(window=MUSE_WINDOW, rope_theta=MUSE_ROPE_THETA)
_CACHE_BUFFERS = re.compile(r"local_alloc : \(\) -> !ttg.memdesc<(\d+)x\d+x\d+x(?:i8|i16|f8E4M3FN)")


class Variant(NamedTuple):
    shape: Shape
    batch: int
    tokens: int  # that the page table holds for a request
    setting: str = "default"


class Instruction(NamedTuple):
    address: int
    opcode: str
    operands: str


def _benchmarked(case: Case) -> Variant:
    layer = SLIDING if case.layer == "sliding" else Shape()
    return Variant(layer._replace(q_len=case.q_len), case.batch, case.shape().room)


BENCHMARKED = [_benchmarked(case) for case in challenge_cases("cuda")]
OTHERS = [
    Variant(Shape(1, 128, 16, page_size=64), 4, 80_000),
    Variant(SLIDING._replace(q_len=8, num_q_heads=128, num_kv_heads=16, page_size=64), 4, 80_000),
    Variant(Shape(1, 28, 4, 128, page_size=16, rope_theta=1e6), 8, 30_000),
    Variant(Shape(1, 28, 4, 128, page_size=16), 1, 3000),
    Variant(Shape(16, 4, 4, 128, page_size=16, window=128), 1, 3000),
    Variant(Shape(4, 16, 2, 128, page_size=16), 8, 30_000),
    Variant(Shape(8, 32, 4, 128, page_size=16, rope_theta=1e6), 8, 30_000),
    Variant(Shape(3, 7, 1, page_size=48, window=1000, rope_theta=1e4), 1, 10),
]


def instructions(compiled: Any) -> list[Instruction]:
    with tempfile.NamedTemporaryFile(suffix=".cubin") as file:
        file.write(compiled.asm["cubin"])
        file.flush()
        command = [triton.knobs.nvidia.cuobjdump.path, "-sass", file.name]
        listing = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    lines = re.findall(r"/\*([0-9a-f]{4,})\*/\s+(?:@!?\w+\s+)?([\w.]+)([^;]*);", listing)
    return [Instruction(int(address, 16), opcode, operands) for address, opcode, operands in lines]


def main_loop(code: list[Instruction]) -> Counter[str]:
    """The opcodes of the first loop that multiplies matrices, on a turn that needs no mask."""
    for branch in _branches(code):
        body = [each for each in code if _target_of(branch) <= each.address <= branch.address]
        if any("MMA" in each.opcode for each in body):
            return Counter(each.opcode for each in _without_the_mask(body))
    return Counter()


def _without_the_mask(body: list[Instruction]) -> list[Instruction]:
    """The mask is what a branch jumps over, if that selects scores and neither multiplies nor
    copies."""
    for branch in _branches(body):
        skipped = [each for each in body if branch.address < each.address < _target_of(branch)]
        opcodes = " ".join(each.opcode for each in skipped)
        if "FSEL" in opcodes and not re.search("MMA|LDGSTS", opcodes):
            return [each for each in body if each not in skipped]
    return body


def _branches(code: list[Instruction]) -> list[Instruction]:
    return [each for each in code if each.opcode.startswith("BRA")]


def _target_of(branch: Instruction) -> int:
    return int(branch.operands.rpartition("0x")[2], 16)


def decodes_the_stack_pointer(code: list[Instruction]) -> bool:
    """ptxas puts R1 in the place of a value whose definition it has lost."""
    return any("UNPACK" in each.opcode and re.search(r"\bR1\b", each.operands) for each in code)


def launches_of(capability: int, variant: Variant) -> tuple[Plan, list[Launch]]:
    pages = -(-(variant.tokens + variant.shape.q_len) // variant.shape.page_size)
    table = torch.empty(variant.batch, pages, dtype=torch.int32)
    step = make_step(variant.shape, [0] * variant.batch) | {"page_table": table}
    changes = SETTINGS[variant.setting].changes if variant.setting in SETTINGS else {}
    plan = planned(step, Target(capability, 132), **changes)
    return plan, prepare(step, plan)[1]


def compile_launch(capability: int, launch: Launch) -> dict[str, Any]:
    gpu = find_gpu("h200")._replace(capability=divmod(capability, 10))
    with compiling_only(gpu) as launched:
        compiled = launch.kernel[launch.grid](*launch.arguments, **launch.options)
    (resources,) = launched
    code = instructions(compiled) if capability == 90 else []
    return {
        **resources._asdict(),
        "approximates_angles": "cos.approx" in compiled.asm["ptx"],
        "buffers": [int(count) for count in _CACHE_BUFFERS.findall(compiled.asm["ttgir"])],
        "resident": resources.resident(gpu),
        "is_miscompiled": decodes_the_stack_pointer(code),
        "loop": main_loop(code),
    }


def compile_variants(capability: int, variants: list[Variant]) -> list[dict[str, Any]]:
    """One entry for each launch that compiles to other code than the ones before it."""
    choose_for_good(interpret=False)
    entries: dict[str, dict[str, Any]] = {}
    for variant in variants:
        plan, launches = launches_of(capability, variant)
        tile_bytes = 2 * plan.split.tile * plan.split.packed_heads * variant.shape.head_dim
        described = {
            "setting": variant.setting,
            "shape": variant.shape._asdict(),
            "batch": variant.batch,
            "tile_bytes": tile_bytes,  # of K and V
        }
        for launch in launches:
            constants = [each for each in launch.arguments[1:] if isinstance(each, tuple)]
            key = repr((launch.kernel, constants, launch.options))
            if key not in entries:
                entries[key] = described | compile_launch(capability, launch)
    return list(entries.values())


if __name__ == "__main__":
    chosen = int(sys.argv[1])
    settings = SETTINGS if chosen == 90 else ["fp8_queries"]
    changed = [each._replace(setting=name) for name in settings for each in BENCHMARKED]
    print(json.dumps(compile_variants(chosen, BENCHMARKED + OTHERS + changed)))

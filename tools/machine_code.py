"""Compiles the kernel for a GPU that need not be here, and counts its main loop's instructions.

python -m tools.machine_code 90
"""

import json
import re
import subprocess
import sys
import tempfile
from collections import Counter
from typing import Any

import triton
from triton.backends.compiler import GPUTarget

from roofproof.impl.attention.launch import prepare
from roofproof.impl.attention.plan import Target
from roofproof.properties.strategies.generator import make_step
from roofproof.spec.attention.step import MUSE_SPARK_SHAPES, Shape

# With a long cache there are splits to merge; with a short one, a single launch does it all.
VARIANTS = [
    *((shape, 3000) for shape in MUSE_SPARK_SHAPES),
    (Shape(1, 28, 4, 128, page_size=16, rope_theta=1e6), 3000),
    (Shape(16, 4, 4, 128, page_size=16, window=128), 3000),
    (Shape(), 10),
    (Shape(3, 7, 1, page_size=48, window=1000, rope_theta=1e4), 10),
]


class AbsentGpu:
    """Enough of a driver for `warmup` to compile just what a launch would."""

    def __init__(self, capability: int) -> None:
        self.capability = capability

    def get_current_device(self) -> int:
        return 0

    def get_current_stream(self, device: int) -> int:
        return 0

    def get_current_target(self) -> Any:
        return GPUTarget("cuda", self.capability, 32)


def main_loop(compiled: Any) -> Counter[str]:
    """The opcodes of the first loop that multiplies matrices."""
    with tempfile.NamedTemporaryFile(suffix=".cubin") as file:
        file.write(compiled.asm["cubin"])
        file.flush()
        command = [triton.knobs.nvidia.cuobjdump.path, "-sass", file.name]
        listing = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    lines = re.findall(r"/\*([0-9a-f]{4,})\*/\s+(?:@!?\w+\s+)?([\w.]+)([^;]*);", listing)
    opcodes = {int(address, 16): opcode for address, opcode, _ in lines}
    for address, opcode, operands in lines:
        if opcode.startswith("BRA"):
            start, end = int(operands.rpartition("0x")[2], 16), int(address, 16)
            body = [opcode for at, opcode in opcodes.items() if start <= at <= end]
            if any("MMA" in opcode for opcode in body):
                return Counter(body)
    return Counter()


def compile_variant(shape: Shape, length: int, capability: int) -> dict[str, Any]:
    _, launches = prepare(make_step(shape, [length]), Target(capability, 132))
    compiled = [each.kernel.warmup(*each.arguments, grid=(1,), **each.options) for each in launches]
    variant, attend = launches[0].arguments[-1], compiled[0]
    staged = re.findall(
        r"local_alloc : \(\) -> !ttg.memdesc<(\d+)x\d+x\d+xi(?:8|16)", attend.asm["ttgir"]
    )
    return {
        "shape": shape._asdict(),
        "launches": len(launches),
        "warps": attend.metadata.num_warps,
        "shared_bytes": max(each.metadata.shared for each in compiled),
        "tile_bytes": 2 * variant.tile.value * variant.packed_heads.value * shape.head_dim,
        "buffers": [int(count) for count in staged],
        "approximates_angles": "cos.approx" in attend.asm["ptx"],
        "loop": main_loop(attend) if capability == 90 else {},
    }


if __name__ == "__main__":
    chosen = int(sys.argv[1])
    triton.runtime.driver.set_active(AbsentGpu(chosen))
    print(json.dumps([compile_variant(*variant, chosen) for variant in VARIANTS]))

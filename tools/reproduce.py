"""Runs a reproducer on the simulated GPU, with its engine stubbed.

Triton's interpreter is left as it is, so that none of roofproof's patches to it can be the cause.
"""

import runpy
import sys
from pathlib import Path

from roofproof.sanitizer.devices import prepare_device
from roofproof.sanitizer.gpu.hardware import DEFAULT_GPU, find_gpu
from roofproof.sanitizer.gpu.simulation import simulated_gpu


def reproduce(script: Path) -> None:
    prepare_device("cpu")  # before Triton is imported
    import triton.language as tl
    from engine_kernels import kernel_file, stub_the_engines

    stub_the_engines()
    # From Hopper on, LMDeploy overlaps its launches, with assembly that cannot be interpreted.
    is_lmdeploy = script.name.startswith("lmdeploy")
    with simulated_gpu(find_gpu("a100-80gb" if is_lmdeploy else DEFAULT_GPU)):
        if is_lmdeploy:  # the interpreter replaces `tl.exp2`, but not an alias of it
            kernels = kernel_file("lmdeploy", "pagedattention")
            kernels.tl_exp2, kernels.tl_log2 = lambda x: tl.exp2(x), lambda x: tl.log2(x)
        runpy.run_path(str(script))


if __name__ == "__main__":
    reproduce(Path(sys.argv[1]))

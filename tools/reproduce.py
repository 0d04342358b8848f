"""Runs a reproducer on the simulated GPU, with its engine stubbed.

Triton's interpreter is left as it is, so that none of roofproof's patches to it can be the cause.
"""

import runpy
import sys

from engine_kernels import stub_the_engines

from roofproof.sanitizer.devices import prepare_device
from roofproof.sanitizer.gpu.hardware import find_gpu
from roofproof.sanitizer.gpu.simulation import simulated_gpu

if __name__ == "__main__":
    prepare_device("cpu")
    stub_the_engines()
    with simulated_gpu(find_gpu()):
        runpy.run_path(sys.argv[1])

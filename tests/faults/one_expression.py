"""A Triton kernel of four elements, into which a test writes an expression."""

import triton
import triton.language as tl
from triton.language.extra import libdevice

exp2, total, fast_expf = tl.exp2, tl.sum, libdevice.fast_expf


@triton.jit
def add(left, right):
    return left + right


@triton.jit
def compute(given, out):
    x = tl.load(given + tl.arange(0, 4))
    y = x
    tl.store(out + tl.arange(0, 4), y.to(tl.float32))

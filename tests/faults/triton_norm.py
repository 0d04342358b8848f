"""A sound RMSNorm in Triton, with its backward pass. Faults edit its text."""

import torch
import triton
import triton.language as tl

EPSILON, GROUPS = 1e-6, 4
DTYPES = [torch.bfloat16, torch.float16, torch.float32]
kept = {}


@triton.jit
def forward(x, weight, y, scales, stride, cols, epsilon, BLOCK: tl.constexpr):
    row, column = tl.program_id(0).to(tl.int64), tl.arange(0, BLOCK)
    live = column < cols
    values = tl.load(x + row * stride + column, mask=live, other=0).to(tl.float32)
    scale = tl.rsqrt(tl.sum(values * values) / cols + epsilon)
    gain = tl.load(weight + column, mask=live)
    tl.store(y + row * cols + column, values * scale * gain, mask=live)
    tl.store(scales + row, scale)


@triton.jit
def backward(dy, x, weight, scales, dx, partials, stride, rows, cols, BLOCK: tl.constexpr):
    group, column = tl.program_id(0), tl.arange(0, BLOCK)
    live = column < cols
    gain = tl.load(weight + column, mask=live, other=0).to(tl.float32)
    total = tl.zeros([BLOCK], tl.float32)
    for index in range(group, rows, tl.num_programs(0)):
        row = tl.cast(index, tl.int64)
        upstream = tl.load(dy + row * cols + column, mask=live, other=0).to(tl.float32)
        scale = tl.load(scales + row)
        normed = tl.load(x + row * stride + column, mask=live, other=0).to(tl.float32) * scale
        along = tl.sum(upstream * gain * normed) / cols
        tl.store(dx + row * cols + column, (upstream * gain - normed * along) * scale, mask=live)
        total += upstream * normed
    tl.store(partials + group * cols + column, total, mask=live)


class Norm(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x, weight):
        (rows, cols), block = x.shape, triton.next_power_of_2(x.shape[1])
        y, scales = x.new_empty(rows, cols), x.new_empty(rows, dtype=torch.float32)
        forward[(rows,)](x, weight, y, scales, x.stride(0), cols, EPSILON, BLOCK=block)
        ctx.save_for_backward(x, weight, scales)
        return y

    @staticmethod
    def backward(ctx, dy):
        x, weight, scales = ctx.saved_tensors
        (rows, cols), block = x.shape, triton.next_power_of_2(x.shape[1])
        dx, partials = x.new_empty(rows, cols), scales.new_empty(GROUPS, cols)
        tensors = dy.contiguous(), x, weight, scales, dx, partials
        backward[(GROUPS,)](*tensors, x.stride(0), rows, cols, BLOCK=block)
        return dx, partials.sum(0).to(weight.dtype)


def op(x, weight):
    return Norm.apply(x, weight)


def reference(x, weight):
    wide = x.float()
    return (wide * (wide.square().mean(-1, keepdim=True) + 1e-6).rsqrt() * weight).to(x.dtype)


def inputs(rows, cols, dtype):
    options = {"device": "cuda", "dtype": dtype, "requires_grad": True}
    return {"x": torch.randn(rows, cols, **options), "weight": torch.randn(cols, **options)}


op.supports = {
    "inputs": inputs,
    "sizes": {"rows": range(1, 2**20 + 1), "cols": range(1, 8192 + 1), "dtype": DTYPES},
    "reference": reference,
    "features": ["strided"],
}

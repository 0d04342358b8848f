"""A sound cross-entropy in Triton, with an online softmax. Faults edit its text."""

import torch
import triton
import triton.language as tl

DTYPES = [torch.bfloat16, torch.float16, torch.float32]


@triton.jit
def forward(logits, labels, losses, sums, classes, BLOCK: tl.constexpr):
    row = tl.program_id(0).to(tl.int64)
    top, total = -float("inf"), 0.0
    for start in range(0, classes, BLOCK):
        column = start + tl.arange(0, BLOCK)
        block = tl.load(logits + row * classes + column, column < classes, -float("inf"))
        block = block.to(tl.float32)
        new_top = tl.maximum(top, tl.max(block))
        total = total * tl.exp(top - new_top) + tl.sum(tl.exp(block - new_top))
        top = new_top
    label, log_sum = tl.load(labels + row), top + tl.log(total)
    chosen = tl.load(logits + row * classes + label, mask=label >= 0, other=0)
    tl.store(losses + row, tl.where(label >= 0, log_sum - chosen, 0))
    tl.store(sums + row, log_sum)


@triton.jit
def backward(upstream, logits, labels, sums, gradient, stride, classes, BLOCK: tl.constexpr):
    row, column = tl.program_id(0).to(tl.int64), tl.program_id(1) * BLOCK + tl.arange(0, BLOCK)
    label = tl.load(labels + row)
    block = tl.load(logits + row * classes + column, column < classes).to(tl.float32)
    slope = tl.exp(block - tl.load(sums + row)) - (column == label)
    slope = tl.where(label >= 0, slope * tl.load(upstream + row * stride), 0)
    tl.store(gradient + row * classes + column, slope, column < classes)


class Loss(torch.autograd.Function):
    @staticmethod
    def forward(ctx, logits, labels):
        rows, classes = logits.shape
        losses, sums = (logits.new_empty(rows, dtype=torch.float32) for _ in range(2))
        forward[(rows,)](logits, labels, losses, sums, classes, BLOCK=2048)
        ctx.save_for_backward(logits, labels, sums)
        return losses

    @staticmethod
    def backward(ctx, upstream):
        logits, labels, sums = ctx.saved_tensors
        (rows, classes), gradient = logits.shape, torch.empty_like(logits)
        grid, stride = (rows, triton.cdiv(classes, 2048)), upstream.stride(0)
        backward[grid](upstream, logits, labels, sums, gradient, stride, classes, BLOCK=2048)
        return gradient, None


def op(logits, labels):
    return Loss.apply(logits, labels)


def reference(logits, labels):
    return torch.nn.functional.cross_entropy(
        logits.float(), labels, ignore_index=-1, reduction="none"
    )


def inputs(rows, classes, dtype):
    return {
        "logits": torch.randn(rows, classes, device="cuda", dtype=dtype, requires_grad=True),
        "labels": torch.randint(-1, classes, [rows], device="cuda"),
    }


op.supports = {
    "inputs": inputs,
    "sizes": {"rows": range(1, 2**17 + 1), "classes": range(1, 2**17 + 1), "dtype": DTYPES},
    "reference": reference,
}

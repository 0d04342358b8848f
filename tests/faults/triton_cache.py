"""A sound write to an int8 cache in Triton, with a scale for each slot. Faults edit its text."""

import torch
import triton
import triton.language as tl

DTYPES = [torch.bfloat16, torch.float16, torch.float32]


@triton.jit
def write(keys, slots, cache, scales, stride, width, BLOCK: tl.constexpr):
    token, column = tl.program_id(0).to(tl.int64), tl.arange(0, BLOCK)
    slot = tl.load(slots + token).to(tl.int64)
    if slot < 0:
        return
    key = tl.load(keys + token * stride + column, column < width, 0).to(tl.float32)
    scale = tl.maximum(tl.max(tl.abs(key)), 1e-10) / 127
    tl.store(cache + slot * width + column, tl.floor(key / scale + 0.5), column < width)
    tl.store(scales + slot, scale)


def op(keys, slots, cache, scales):
    (tokens, width), block = keys.shape, triton.next_power_of_2(keys.shape[1])
    write[(tokens,)](keys, slots, cache, scales, keys.stride(0), width, BLOCK=block)


def reference(keys, slots, cache, scales):
    keys, slots = keys[slots >= 0].float(), slots[slots >= 0]
    scales[slots] = keys.abs().amax(-1).clamp(min=1e-10) / 127
    cache[slots] = (keys / scales[slots, None] + 0.5).floor().to(torch.int8)


def inputs(tokens, spare, width, dtype):
    slots = torch.randperm(tokens + spare, device="cuda", dtype=torch.int32)[:tokens]
    return {
        "keys": torch.randn(tokens, width, device="cuda", dtype=dtype),
        "slots": slots.where(torch.rand(tokens, device="cuda") < 0.8, -1),  # padding
        "cache": torch.ones(tokens + spare, width, device="cuda", dtype=torch.int8),
        "scales": torch.ones(tokens + spare, device="cuda"),
    }


op.supports = {
    "inputs": inputs,
    "sizes": {
        "tokens": range(1, 8192 + 1),
        "spare": range(2**22 + 1),
        "width": [96, 576, 1024],
        "dtype": DTYPES,
    },
    "reference": reference,
    "writes": ["cache", "scales"],
}

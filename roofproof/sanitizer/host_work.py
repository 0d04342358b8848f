"""How much work one of torch's operations is, from its arguments alone."""

import math
from collections.abc import Sequence
from typing import Any

import torch

from roofproof.sanitizer import budget

_MATRIX_PRODUCTS = ("mm", "bmm", "addmm", "addmm_", "baddbmm", "baddbmm_", "_int_mm")
_SIZE_ARGUMENTS = ("size", "input_sizes")


def expected_work(op: Any, args: Sequence[Any], tensors: Sequence[torch.Tensor]) -> float:
    is_random = torch.Tag.nondeterministic_seeded in op.tags
    per_element = budget.PER_RANDOM_ELEMENT if is_random else budget.PER_TORCH_ELEMENT
    return (
        budget.PER_TORCH_OPERATION
        + _elements(op, args, tensors) * per_element
        + _flops(op.overloadpacket.__name__, tensors) * budget.PER_FLOP
    )


def _elements(op: Any, args: Sequence[Any], tensors: Sequence[torch.Tensor]) -> int:
    name = op.overloadpacket.__name__
    if torch.Tag.pointwise in op.tags and len(tensors) > 1:
        return _broadcast_elements(tensors)
    if name == "repeat":
        return int(args[0].numel() * math.prod(args[1]))
    if name == "embedding":
        return int(args[1].numel() * args[0].shape[-1])
    if name == "arange":
        start, end, step = (0, args[0], 1) if len(args) == 1 else (*args, 1)[:3]
        return int(abs((end - start) / (step or 1)))
    for parameter, value in zip(op._schema.arguments, args, strict=False):
        if parameter.name in _SIZE_ARGUMENTS and isinstance(value, list | tuple):
            return int(math.prod(value))
    return sum(each.numel() for each in tensors)


def _broadcast_elements(tensors: Sequence[torch.Tensor]) -> int:
    longest: dict[int, int] = {}
    for tensor in tensors:
        for axis, length in enumerate(reversed(tensor.shape)):
            longest[axis] = max(longest.get(axis, 0), length)
    return math.prod(longest.values())


def _flops(name: str, tensors: Sequence[torch.Tensor]) -> int:
    if name in _MATRIX_PRODUCTS:
        left, right = tensors[1:3] if "add" in name else tensors[:2]
        return 2 * left.numel() * right.shape[-1]
    if name.startswith("convolution"):
        source, weight = tensors[1:3] if name.endswith("backward") else tensors[:2]
        return 4 * source.numel() // max(1, source.shape[1]) * weight.numel()
    if name.startswith("_scaled_dot_product"):
        queries, keys = tensors[1:3] if name.endswith("backward") else tensors[:2]
        return 8 * queries.numel() * keys.shape[-2]
    return 0

"""How much work one of torch's operations is, from its arguments alone."""

import functools
import itertools
import math
from collections.abc import Callable, Sequence
from typing import Any

import torch

from roofproof.sanitizer import budget

Tensors = Sequence[torch.Tensor]
_Count = Callable[[Sequence[Any], Tensors], float]  # from the arguments, and the tensors among them

_MATRIX_PRODUCTS = ("mm", "bmm", "addmm", "addmm_", "baddbmm", "baddbmm_", "_int_mm")
_SIZE_ARGUMENTS = ("size", "input_sizes")


@functools.cache
def work_of(op: Any) -> _Count:
    name = op.overloadpacket.__name__
    is_random = torch.Tag.nondeterministic_seeded in op.tags
    per_element = budget.PER_RANDOM_ELEMENT if is_random else budget.PER_TORCH_ELEMENT
    if name == "multinomial":  # it also sorts or scans them
        per_element *= 3
    elements, flops = _counting_elements(op, name), _counting_flops(name)

    def work(args: Sequence[Any], tensors: Tensors) -> float:
        amount = budget.PER_TORCH_OPERATION + elements(args, tensors) * per_element
        return amount + flops(args, tensors) * budget.PER_FLOP if flops else amount

    return work


def is_a_matrix_product(op: Any) -> bool:
    return _counting_flops(op.overloadpacket.__name__) is not None


def _counting_elements(op: Any, name: str) -> _Count:
    if torch.Tag.pointwise in op.tags:
        return _broadcast_elements
    if name == "repeat":
        return lambda args, _: args[0].numel() * math.prod(args[1])
    if name == "embedding":
        return lambda args, _: args[1].numel() * args[0].shape[-1]
    if name == "arange":
        return _elements_of_a_range
    for place, parameter in enumerate(op._schema.arguments):
        if parameter.name in _SIZE_ARGUMENTS and str(parameter.type).startswith("List"):
            return functools.partial(_elements_of_a_size, place)
    return lambda _, tensors: sum([each.numel() for each in tensors])


def _elements_of_a_range(args: Sequence[Any], _: Tensors) -> float:
    start, end, step = (0, args[0], 1) if len(args) == 1 else (*args, 1)[:3]
    return float(abs((end - start) / (step or 1)))


def _elements_of_a_size(place: int, args: Sequence[Any], _: Tensors) -> float:
    return float(math.prod(args[place])) if place < len(args) else 0


def _broadcast_elements(_: Sequence[Any], tensors: Tensors) -> float:
    shapes = {each.shape for each in tensors}
    if len(shapes) == 1:
        return shapes.pop().numel()
    axes = itertools.zip_longest(*map(reversed, shapes), fillvalue=1)
    return math.prod(map(max, axes))


@functools.cache
def _counting_flops(name: str) -> _Count | None:
    # Before its two operands comes a sum to add to, or the gradient of the result.
    first = int("add" in name or name.endswith("backward"))

    def of_a_product(_: Sequence[Any], tensors: Tensors) -> float:
        return 2 * tensors[first].numel() * tensors[first + 1].shape[-1]

    def of_a_convolution(_: Sequence[Any], tensors: Tensors) -> float:
        source, weight = tensors[first : first + 2]
        return 4 * source.numel() / max(1, source.shape[1]) * weight.numel()

    def of_attention(_: Sequence[Any], tensors: Tensors) -> float:
        return 8 * tensors[first].numel() * tensors[first + 1].shape[-2]

    if name in _MATRIX_PRODUCTS:
        return of_a_product
    if name.startswith("convolution"):
        return of_a_convolution
    return of_attention if name.startswith("_scaled_dot_product") else None

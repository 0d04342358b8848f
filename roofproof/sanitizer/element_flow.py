"""Which elements of a torch operation's result are computed from given elements of its operands.

Only three kinds of operation are followed: those that move elements, those that work on each one,
and reductions. The result of any other, such as a product of matrices, counts as free of them.
"""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.utils._pytree import tree_map_only

_aten = torch.ops.aten
Flags = Callable[[Tensor], Tensor]  # gives booleans of an operand's shape
Flow = Callable[[Any, Sequence[Any], dict[str, Any], Flags], Tensor]

# The elements of the first argument. Any other tensor holds indices.
_MOVES = (
    _aten.cat.default,
    _aten.stack.default,
    _aten.flip.default,
    _aten.roll.default,
    _aten.repeat.default,
    _aten.tril.default,
    _aten.triu.default,
    _aten.gather.default,
    _aten.index.Tensor,
    _aten.index_select.default,
    _aten.select_backward.default,
    _aten.slice_backward.default,
)
# These are how people make garbage harmless before they mask it.
_MAKE_ANYTHING_SAFE = ("clamp", "clamp_min", "clamp_max", "nan_to_num")


@functools.cache
def flow_of(op: Any) -> Flow | None:
    """The flow gives booleans that have the result's shape, or that broadcast to it."""
    if getattr(op, "namespace", None) != "aten":
        return None
    name = op.overloadpacket.__name__.removesuffix("_")
    if op in _MOVES:
        return _moved
    if torch.Tag.reduction in op.tags:
        return _reduced
    if op in (_aten.where.self, _aten.where.self_out):
        return _chosen
    if name in _BY_NAME:
        return _BY_NAME[name]
    if torch.Tag.pointwise in op.tags and name not in _MAKE_ANYTHING_SAFE:
        return _combined
    return None


def _moved(op: Any, args: Sequence[Any], kwargs: dict[str, Any], flags: Flags) -> Any:
    return op(tree_map_only(Tensor, flags, args[0]), *args[1:], **kwargs)


def _padded(op: Any, args: Sequence[Any], kwargs: dict[str, Any], flags: Flags) -> Tensor:
    return torch.constant_pad_nd(flags(args[0]), args[1], False)


def _copied(op: Any, args: Sequence[Any], kwargs: dict[str, Any], flags: Flags) -> Tensor:
    return flags(args[1])


def _combined(op: Any, args: Sequence[Any], kwargs: dict[str, Any], flags: Flags) -> Tensor:
    operands = [flags(each) for each in args if isinstance(each, Tensor)]
    return functools.reduce(torch.logical_or, operands)


def _unless_one_is(decisive: bool) -> Flow:
    """A boolean or an integer can decide the result alone. A float cannot, since 0 * NaN is NaN."""

    def flow(op: Any, args: Sequence[Any], kwargs: dict[str, Any], flags: Flags) -> Tensor:
        elements = _combined(op, args, kwargs, flags)
        tensors = [each for each in args if isinstance(each, Tensor)]
        if any(each.is_floating_point() or each.is_complex() for each in tensors):
            return elements
        for each in args:
            own = flags(each) if isinstance(each, Tensor) else False
            elements = elements & (own | (each != decisive))
        return elements

    return flow


def _chosen(op: Any, args: Sequence[Any], kwargs: dict[str, Any], flags: Flags) -> Tensor:
    condition, first, second = args
    return flags(condition) | torch.where(condition.bool(), flags(first), flags(second))


def _filled(op: Any, args: Sequence[Any], kwargs: dict[str, Any], flags: Flags) -> Tensor:
    mask: Tensor = args[1]
    return flags(mask) | (flags(args[0]) & ~mask)


def _reduced(op: Any, args: Sequence[Any], kwargs: dict[str, Any], flags: Flags) -> Tensor:
    names = (parameter.name for parameter in op._schema.arguments)
    given = dict(zip(names, args, strict=False)) | kwargs
    axes = given.get("dim")
    return flags(args[0]).amax(() if axes is None else axes, given.get("keepdim", False))


_BY_NAME: dict[str, Flow] = {
    "_to_copy": _combined,
    "copy": _copied,
    "constant_pad_nd": _padded,
    "masked_fill": _filled,
    "mul": _unless_one_is(False),
    "bitwise_and": _unless_one_is(False),
    "logical_and": _unless_one_is(False),
    "bitwise_or": _unless_one_is(True),
    "logical_or": _unless_one_is(True),
}

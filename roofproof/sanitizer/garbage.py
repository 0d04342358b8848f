"""Which elements of a torch operation's results depend on garbage in its operands.

The operation is run on copies, with other garbage each time, and the results are compared. So no
operation needs a rule of its own, and garbage that is masked or left out counts for nothing.
"""

import contextlib
import functools
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import torch
from torch.utils._pytree import tree_map_only

from roofproof.sanitizer.torch_memory import tensors_in, written_by
from roofproof.sanitizer.watcher import Mask

Run = Callable[[Any, dict[str, Any]], Any]  # an operation, from its arguments and its keywords

_TRIALS = 3
_LARGE = 2**15  # and no extreme: dividing the least integer by -1 would end the process
# These are how people make garbage harmless before they multiply it by a mask.
_MAKE_ANYTHING_SAFE = ("clamp", "clamp_min", "clamp_max", "nan_to_num")


@functools.cache
def can_pass_on_garbage(op: Any) -> bool:
    """In a way that running it again would show."""
    if torch.Tag.nondeterministic_seeded in op.tags:
        return False
    return op.overloadpacket.__name__.removesuffix("_") not in _MAKE_ANYTHING_SAFE


def outputs_of(op: Any, args: Any, kwargs: dict[str, Any], result: Any) -> list[torch.Tensor]:
    """What it returns, and what it changes in place."""
    return tensors_in([result, written_by(op, args, kwargs)])


def spoiled_elements(
    op: Any, args: Any, kwargs: dict[str, Any], run: Run, garbage: Mapping[int, Mask]
) -> list[Mask] | None:
    """For each of `outputs_of`, or None if that cannot be told. `garbage` has the elements of some
    operands, by their ids. No argument is changed."""
    # Elsewhere an integer may be a size or an index, which torch does not always check.
    takes_any_integer = torch.Tag.pointwise in op.tags or torch.Tag.reduction in op.tags

    def bits_of_the_outputs(trial: int | None) -> list[Any]:
        def copy_of(operand: torch.Tensor) -> torch.Tensor:
            copy = operand.clone()
            if trial is not None and id(operand) in garbage:
                value = _poisons(operand.dtype, takes_any_integer=takes_any_integer)[trial]
                # As bytes, since torch cannot index a tensor of FP8 or of wide unsigned integers.
                poison = torch.tensor(value, dtype=operand.dtype, device="cpu")
                _bytes_of(copy)[garbage[id(operand)]] = _bytes_of(poison)
            return copy

        copies, keywords = tree_map_only(torch.Tensor, copy_of, (args, kwargs))
        return [_bits(each) for each in outputs_of(op, copies, keywords, run(copies, keywords))]

    try:
        usual = bits_of_the_outputs(None)
    except (RuntimeError, IndexError, ValueError):  # the operation itself will say why
        return None
    spoiled = [np.zeros(each.shape[:-1], bool) for each in usual]
    for trial in range(_TRIALS):
        with contextlib.suppress(RuntimeError, IndexError, ValueError):
            for elements, old, new in zip(spoiled, usual, bits_of_the_outputs(trial), strict=True):
                if old.shape == new.shape:
                    elements[...] |= (old != new).any(-1)
    return spoiled


def _poisons(dtype: torch.dtype, *, takes_any_integer: bool) -> tuple[float, ...]:
    if dtype.is_floating_point or dtype.is_complex:
        large = min(_LARGE, torch.finfo(dtype).max)
        return torch.nan, large, -large
    if dtype == torch.bool or not takes_any_integer:
        return 0, 1, 1
    large = min(_LARGE, torch.iinfo(dtype).max)
    return 1, large, -large if dtype.is_signed else 0


def _bits(tensor: torch.Tensor) -> Any:
    """Through a copy, since it may have no bytes of its own, as a lazy conjugate has none."""
    copy = torch.empty(tensor.shape, dtype=tensor.dtype, device="cpu")
    return _bytes_of(copy.copy_(tensor.detach()))


def _bytes_of(tensor: torch.Tensor) -> Any:
    """A view with its shape, and a last axis for the bytes of each element."""
    return np.from_dlpack(tensor.detach().unsqueeze(-1).view(torch.uint8))

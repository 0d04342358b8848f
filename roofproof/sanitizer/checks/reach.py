"""Foretells, from a small launch, the size at which an offset will overflow 32 bits.

`interpreter/offsets.py` gives each address the terms of it that were computed in 32 bits. A term
that takes an access along its tensor's outermost axis grows with the tensor, so it overflows when
the tensor passes 2³¹ times the term's scale. A term that stays within a row does not, and nor does
one that covers a single tile of rows whose place is computed in 64 bits.
"""

import dataclasses

import numpy as np
import torch

from roofproof.sanitizer.checks.base import Check, TracedAccess
from roofproof.sanitizer.marks import Term


class OffsetLimits(Check):
    def __init__(self, most_bytes: int) -> None:
        """A limit past `most_bytes`, the GPU's memory, cannot be met and is not reported."""
        super().__init__()
        self._most_bytes = most_bytes

    def on_access(self, traced: TracedAccess) -> None:
        argument, marks = traced.argument, traced.access.pointer_marks
        if argument is None or not traced.addresses.size:
            return
        for term in marks.terms:
            if ("32-bit limit", *term.line, argument.name) in self._findings:
                continue
            if term.scale < argument.element_size:
                continue  # it counts the elements of a larger tensor, which has that limit itself
            most_bytes = int((np.iinfo(term.values.dtype).max + 1) * term.scale)
            if not 0 < most_bytes <= self._most_bytes or not _grows(term, traced, argument.tensor):
                continue
            elements = most_bytes // argument.element_size
            message = (
                f"an offset into `{argument.name}` is computed in 32 bits, and wraps once "
                f"`{argument.name}` passes {elements:,} elements ({most_bytes / 2**30:g} GiB)"
            )
            finding = traced.finding("32-bit limit", message, at=term.line)
            self.report(dataclasses.replace(finding, wraps_past=elements))


def _grows(term: Term, traced: TracedAccess, tensor: torch.Tensor) -> bool:
    axes = sorted(zip(tensor.stride(), tensor.shape, strict=True), reverse=True)
    long_axes = [(stride, length) for stride, length in axes if stride and length > 1]
    if not long_axes:
        return False
    stride, length = long_axes[0]
    # In a single row or matrix, the axis that would grow is an outer one, and nothing shows it.
    if len(long_axes) <= 2 and len(long_axes) < tensor.dim() and tensor.shape[0] == 1:
        return False
    needed = row_bytes = stride * tensor.element_size()
    if not term.step:
        # It is the same in every program, so it grows only if no other term walks that axis.
        if len(long_axes) == 1 or traced.access.pointer_marks.step >= row_bytes:
            return False
        needed = row_bytes * (length - 1)
    if int(term.values.max()) * term.scale < needed:
        return False
    live = np.broadcast_to(term.values, traced.mask.shape)[traced.mask]
    return int(live.max()) * term.scale >= needed

"""What one launch asks of a GPU: all that the roofline and the estimate of time are made from."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from roofproof.spec.arguments import count, flag

Figures = Mapping[str, Any]
"""All that is counted on one shape, as the saved file has it."""


class LaunchWork(NamedTuple):
    is_replayed: bool  # by a CUDA graph, so that the host does not pay for it
    memory_bytes: int  # a Triton launch's distinct bytes that no earlier one touched, or torch's
    # The rest are 0 for a torch operation.
    working_programs: int = 0
    resident_programs: int = 0  # that one multiprocessor holds at once
    most_accesses: int = 0  # loads, stores and atomics of one program
    cache_line_bytes: int = 0
    elementwise_flops: int = 0
    product_flops: Mapping[str, int] = {}  # by the bits of the operands

    @property
    def is_triton(self) -> bool:
        return self.resident_programs > 0


def launches_of(shape: Figures) -> list[LaunchWork]:
    """Checks each value, since they may come from a file."""
    return [_checked(LaunchWork(**launch)) for launch in shape["by_launch"]]


def _checked(launch: LaunchWork) -> LaunchWork:
    flag("is_replayed", launch.is_replayed)
    for field in LaunchWork._fields[1:-1]:
        count(field, getattr(launch, field), minimum=0)
    for bits, flops in launch.product_flops.items():
        count("an operand's width", int(bits))
        count("product_flops", flops, minimum=0)
    return launch

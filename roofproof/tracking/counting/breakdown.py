"""Divides a call's counts by launch, and by line of source."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

from roofproof.sanitizer.checks.counts import LINE_BYTES, LaunchCounts
from roofproof.sanitizer.findings import SourceLine
from roofproof.sanitizer.gpu.hardware import Gpu
from roofproof.tracking.counting.launches import Interpreted
from roofproof.tracking.counting.sources import LineCount, line_count
from roofproof.tracking.counting.work import LaunchWork

if TYPE_CHECKING:
    from roofproof.sanitizer.triton_compile import Compiled

RESOURCES = ("registers", "spill_bytes", "shared_bytes")
_MOST_RESIDENT_PROGRAMS = 32


def by_launch(counted: Interpreted, compiled: "Sequence[Compiled]", gpu: Gpu) -> list[LaunchWork]:
    triton = [_work_of(*each, gpu) for each in zip(counted.triton, compiled, strict=True)]
    return triton + [LaunchWork(each.is_replayed, each.bytes) for each in counted.torch]


def _work_of(counts: LaunchCounts, compiled: "Compiled", gpu: Gpu) -> LaunchWork:
    by_threads = gpu.threads // (gpu.warp_size * compiled.warps)
    return LaunchWork(
        is_replayed=counts.is_replayed,
        memory_bytes=counts.fresh_bytes,
        working_programs=counts.working_programs,
        resident_programs=max(1, min(compiled.resident(gpu), by_threads, _MOST_RESIDENT_PROGRAMS)),
        most_accesses=counts.most_accesses,
        cache_line_bytes=LINE_BYTES * counts.lines,
        elementwise_flops=counts.flops_by_bits[0],
        product_flops={str(bits): flops for bits, flops in counts.flops_by_bits.items() if bits},
    )


def by_line(counted: Interpreted, compiled: "Sequence[Compiled]") -> list[LineCount]:
    """What belongs to a launch as a whole is put on the host's line that makes it."""
    found: list[tuple[str, SourceLine, int]] = []
    for launch in [*counted.triton, *counted.torch]:
        found.append(("launches", launch.source, 1))
        for source, tally in launch.by_source.items():
            found.append(("bytes", source, tally.bytes))
            found.append(("cache_line_bytes", source, LINE_BYTES * tally.lines))
            found.append(("flops", source, tally.flops))

    busiest = max(counted.triton, key=lambda each: each.busiest_bytes)
    for source, tally in busiest.busiest_by_source.items():
        found.append(("busiest_program_bytes", source, tally.bytes))
    main = max(counted.triton, key=lambda each: each.flops)
    found.append(("busy_multiprocessors", main.source, counted.figures["busy_multiprocessors"]))
    for figure in RESOURCES:
        amounts = [getattr(each, figure) for each in compiled]
        found.append((figure, counted.triton[amounts.index(max(amounts))].source, max(amounts)))
    return [line_count(figure, source, count) for figure, source, count in found if count]

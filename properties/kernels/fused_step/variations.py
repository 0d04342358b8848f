"""The related steps that the laws in `relations.py` compare, for one scenario."""

from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch import Tensor

from roofproof.contracts.fused_step import KernelSubject
from roofproof.contracts.fused_step_judging import (
    NAN_BYTE,
    POOLS,
    RERUN_TOLERANCE,
    add_margins,
    assert_close,
    assert_within_bound,
    cached_rows,
    step_for,
)
from roofproof.harness.errors import ViolationError
from roofproof.properties.kernels.relations import Variations
from roofproof.properties.strategies.scenarios import Scenario
from roofproof.sanitizer.torch_memory import untouched
from roofproof.spec.attention.bound import output_tolerance
from roofproof.spec.attention.step import (
    E4M3,
    Step,
    copy_step,
    read_rows,
    row_bytes,
    shape_of,
    write_rows,
)

_MOST_NEGATIVE_OFFSET = 2**31  # in bytes, once it has wrapped


class StepVariations(Variations[Step, Tensor]):
    kernel: KernelSubject
    inputs_name = "step"
    writable = POOLS

    def __init__(self, kernel: KernelSubject, scenario: Scenario) -> None:
        self.kernel = kernel
        self._scenario = scenario

    def plain(self) -> Step:
        return step_for(self.kernel, self._scenario)

    def poisoned(self) -> Step:
        step = self.plain()
        add_margins(step, fill=NAN_BYTE)
        requests = range(len(step["seq_lens"]))
        used = torch.cat([cached_rows(step, request) for request in requests])
        for name in POOLS:
            rows = row_bytes(step[name])
            entries = rows[used]
            rows.fill_(NAN_BYTE)
            rows[used] = entries
        return step

    def with_pages_shuffled(self) -> Step:
        step = self.plain()
        random = torch.Generator().manual_seed(self._scenario.get("seed", 0) + 1)
        destinations = torch.randperm(len(step["k_cache"]), generator=random)
        pools = [step[name].view(torch.uint8).clone() for name in POOLS]
        return _with_pages_moved(step, destinations.to(step["qkv"].device), pools)

    def with_pages_past(self, elements: int) -> Step:
        step = self.plain()
        pages, *page_shape = step["k_cache"].shape
        page_bytes = step["k_cache"][0].nbytes
        first = -(-elements // page_bytes)
        # An offset that wraps may land before its pool. That is allocated too, so nothing crashes.
        size = _MOST_NEGATIVE_OFFSET + len(POOLS) * (first + pages) * page_bytes
        memory = untouched([size], torch.uint8, self.kernel.settings.device)
        pools = memory[_MOST_NEGATIVE_OFFSET:].view(len(POOLS), first + pages, *page_shape)
        destinations = first + torch.arange(pages, device=memory.device)
        return _with_pages_moved(step, destinations, pools.unbind())

    def with_quiet_and_loud_neighbours(self) -> tuple[Step, Step, int]:
        """A request is put in front, so that the one that is kept always has a neighbour."""
        lengths = [self._scenario["lengths"][-1], *self._scenario["lengths"]]
        quiet = step_for(self.kernel, self._scenario | {"lengths": lengths})
        loud, kept = copy_step(quiet), 1
        for request in range(len(lengths)):
            if request != kept:
                rows = cached_rows(quiet, request)
                loud["qkv"][request] *= -64
                for name in POOLS:
                    write_rows(loud[name], rows, -64 * read_rows(quiet[name], rows))
        return quiet, loud, kept

    def two_of_one_size(self) -> tuple[Step, Step]:
        longer = [length + 37 for length in reversed(self._scenario["lengths"])]
        first = self._scenario | {"room": max(longer)}
        second = first | {
            "lengths": longer,
            "seed": first.get("seed", 0) + 1,
            "k_scale": 2 * first.get("k_scale", 1),
            "v_scale": 4 * first.get("v_scale", 1),
        }
        return step_for(self.kernel, first), step_for(self.kernel, second)

    def arguments(self, inputs: Step) -> Mapping[str, Any]:
        return inputs

    def copy(self, inputs: Step) -> Step:
        return copy_step(inputs)

    def run(self, inputs: Step) -> Tensor:
        return self.kernel(inputs)

    def run_in_place(self, inputs: Step) -> Tensor:
        return self.kernel.in_place(inputs)

    def assert_same(self, inputs: Step, got: Tensor, want: Tensor, how: str) -> None:
        assert_close(got, want, RERUN_TOLERANCE, f"{how}, the output")

    def assert_same_for_request(
        self, inputs: Step, request: int, got: Tensor, want: Tensor, how: str
    ) -> None:
        assert_close(got[request], want[request], output_tolerance(inputs), f"{how}, the output")

    def assert_same_writes(self, got: Step, want: Step, how: str) -> None:
        for name in POOLS:
            got_rows = row_bytes(got[name])[got["cache_loc"]]
            want_rows = row_bytes(want[name])[want["cache_loc"]]
            if not got_rows.equal(want_rows):
                raise ViolationError(f"{how}, the new rows of {name} differ")

    def assert_right(self, inputs: Step, output: Tensor, how: str) -> None:
        assert_within_bound(inputs, output, f"{how}, the output")


def _with_pages_moved(step: Step, destinations: Tensor, pools: Sequence[Tensor]) -> Step:
    """The same step, with page i at `destinations[i]` of these pools of bytes."""
    page_size, table = shape_of(step).page_size, step["page_table"]
    page, offset = step["cache_loc"] // page_size, step["cache_loc"] % page_size
    moved = step | {
        "page_table": torch.where(table < 0, table, destinations[table.long()].int()),
        "cache_loc": destinations[page] * page_size + offset,
    }
    for name, pool in zip(POOLS, pools, strict=True):
        pool[destinations] = step[name].view(torch.uint8)
        moved[name] = pool.view(E4M3)
    return moved

"""The related problems that the laws in `relations.py` compare, for one workload."""

from collections.abc import Mapping
from typing import Any

import torch

from roofproof.contracts.attention import AttentionSubject
from roofproof.contracts.attention_judging import (
    assert_same,
    between_two_runs,
    contents_for,
    problem_for,
)
from roofproof.harness.settings import Example
from roofproof.properties.kernels.relations import Variations
from roofproof.properties.strategies.problems import paged, with_far_pages
from roofproof.spec.attention.problem import Attended, Problem, copy_problem


class ProblemVariations(Variations[Problem, Attended]):
    kernel: AttentionSubject
    inputs_name = "problem"

    def __init__(self, attention: AttentionSubject, workload: Example) -> None:
        self.kernel = attention
        self._workload = workload
        self._contents = contents_for(attention, workload)

    def plain(self) -> Problem:
        return problem_for(self.kernel, self._contents)

    def poisoned(self) -> Problem:
        return paged(self._contents, "nan", device=self.kernel.settings.device)

    def with_pages_shuffled(self) -> Problem:
        """The entries are made already, so a new seed changes only where they are put."""
        workload = self._contents.workload
        reseeded = self._contents._replace(workload=workload._replace(seed=workload.seed + 1))
        return problem_for(self.kernel, reseeded)

    def with_pages_past(self, elements: int) -> Problem:
        return with_far_pages(self.plain(), self._contents.workload, elements)

    def with_quiet_and_loud_neighbours(self) -> tuple[Problem, Problem, int]:
        lengths = self._workload["lengths"]
        kept = lengths.index(max(lengths))
        loud = [
            each if number == kept else each._replace(q=-each.q, values=-64 * each.values)
            for number, each in enumerate(self._contents.requests)
        ]
        return self.plain(), problem_for(self.kernel, self._contents._replace(requests=loud)), kept

    def two_of_one_size(self) -> tuple[Problem, Problem]:
        other = dict(self._workload)
        other["seed"] += 1
        for name in ("q_lens", "lengths"):
            other[name] = other[name][::-1]
        for name in ("k_scale", "v_scale"):
            if other[name] != 1:  # only an 8-bit cache has scales
                other[name] *= 2
        return self.plain(), problem_for(self.kernel, contents_for(self.kernel, other))

    def arguments(self, inputs: Problem) -> Mapping[str, Any]:
        return inputs._asdict()

    def copy(self, inputs: Problem) -> Problem:
        return copy_problem(inputs)

    def run(self, inputs: Problem) -> Attended:
        return self.kernel(inputs)

    def run_in_place(self, inputs: Problem) -> Attended:
        return self.kernel.in_place(inputs)

    def assert_same(self, inputs: Problem, got: Attended, want: Attended, how: str) -> None:
        assert_same(inputs, got, want, how)

    def assert_same_for_request(
        self, inputs: Problem, request: int, got: Attended, want: Attended, how: str
    ) -> None:
        rows = torch.repeat_interleave(inputs.cu_seqlens_q.diff()) == request
        assert_same(inputs, got, want, how, between_two_runs(self.kernel, inputs), rows)

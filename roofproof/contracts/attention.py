"""An attention kernel in the engines' contract, as the laws see it."""

import dataclasses
import difflib
import functools
import inspect
from collections.abc import Iterable
from typing import Any

import torch

from roofproof.contracts.device import LARGEST_SAVED_POOL, DeviceSubject
from roofproof.harness.errors import ViolationError, require
from roofproof.harness.settings import Example
from roofproof.properties.strategies.ragged import Workload, declared_by
from roofproof.sanitizer.torch_memory import poisoned_allocations
from roofproof.spec.attention.problem import Attended, Problem, copy_problem
from roofproof.spec.attention.storage import save_problem
from roofproof.spec.attention.supports import (
    CACHES,
    EIGHT_BIT,
    FEATURES,
    KEYWORDS,
    Supports,
    read_supports,
)
from roofproof.spec.errors import BadInputError

_SCALES = ("k_scale", "v_scale")


@dataclasses.dataclass
class AttentionSubject(DeviceSubject):
    def __post_init__(self) -> None:
        try:
            _check_spelling(self.target)
            supports = read_supports(getattr(self.target, "supports", {}))
            _check_signature(self.target, supports)
        except BadInputError as error:
            raise BadInputError(f"{self.name}: {error}") from None
        self.settings = dataclasses.replace(self.settings, supports=supports)

    @property
    def supports(self) -> Supports:
        return self.settings.supports

    def lacks(self, need: str) -> str | None:
        if need in FEATURES and need not in self.supports.features:
            return f"{self.name} has no {need}"
        if need == "prefill" and self.supports.max_q_len == 1:
            return f"{self.name} has no prefill"
        if need == "bf16" and not self.supports.keeps_the_range_of_bf16:
            return f"{self.name} has no bf16 cache and scores"
        if need == "poison" and self.supports.unused_rows == "zero":
            return "it declares that unused rows are zero"
        return super().lacks(need)

    def undeclared(self) -> list[str]:
        supports = self.supports
        caches = [f"{each} cache" for each in CACHES if each not in supports.cache]
        longer = [f"q_len over {supports.max_q_len}"] * bool(supports.max_q_len)
        return [*(each for each in FEATURES if each not in supports.features), *caches, *longer]

    def declared(self, examples: Iterable[Example]) -> dict[str, bool]:
        workloads = [Workload(**each["workload"]) for each in examples if "workload" in each]
        met = {name for each in workloads for name in (*each.needs(), "lse")}
        return {name: name in met for name in declared_by(self.supports)}

    def declines_everything(self) -> bool:
        return False  # the run fails anyway if no example of any law held

    def workload(self, drawn: Example) -> Workload:
        """A saved or simplified example may lie outside what the kernel declares."""
        require(drawn.keys() == {*Workload._fields}, "it is no workload")
        workload = Workload(**drawn)
        require(workload.is_covered_by(self.supports), f"{self.name} does not declare it")
        return workload

    def __call__(self, problem: Problem) -> Attended:
        """Runs on a copy."""
        with poisoned_allocations():
            return self.in_place(copy_problem(problem))

    def in_place(self, problem: Problem) -> Attended:
        self.remember(problem)
        return self.answer(problem, self.unchecked(problem))

    def answer(self, problem: Problem, result: Any) -> Attended:
        """What the kernel returned, if it has the form that the contract asks for."""
        rows, lse = tuple(problem.q.shape[:2]), None
        is_a_pair = isinstance(result, tuple | list) and len(result) == 2
        if is_a_pair != ("lse" in self.supports.features):
            does = "returned a pair, and does not declare" if is_a_pair else "declares"
            raise ViolationError(
                f'{self.name} {does} "lse", which means that it returns (out, lse)'
            )
        if is_a_pair:
            result, lse = result[0], self.checked(result[1], rows, torch.float32, ", as its lse")
        out = self.checked(result, (*rows, problem.v_cache.shape[-1]), problem.q.dtype)
        return Attended(out, lse)

    def unchecked(self, problem: Problem) -> Any:
        return self.call(self.name, lambda: self.bare(problem))

    def bare(self, problem: Problem) -> Any:
        """With no guard around it."""
        names = _keywords(self.supports, is_scaled=problem.k_scale is not None)
        return self.target(*problem[:6], **{name: getattr(problem, name) for name in names})

    def remember(self, problem: Problem) -> None:
        """A failure is saved with the last problem that is small enough. It is kept on the CPU,
        since nothing can be read from a GPU after a fault."""
        if problem.k_cache.numel() <= LARGEST_SAVED_POOL:
            saved = functools.partial(save_problem, copy_problem(problem, "cpu"))
            self.attachments = {"problem.safetensors": saved}


def _keywords(supports: Supports, *, is_scaled: bool) -> list[str]:
    declared = (keyword for feature, keyword in KEYWORDS.items() if feature in supports.features)
    return ["sm_scale", *(_SCALES if is_scaled else ()), *declared]


def _check_spelling(kernel: Any) -> None:
    near = difflib.get_close_matches("supports", getattr(kernel, "__dict__", ()), 1, 0.8)
    if near and not hasattr(kernel, "supports"):
        raise BadInputError(f"it has the attribute {near[0]}; did you mean supports?")


def _check_signature(kernel: Any, supports: Supports) -> None:
    try:
        signature = inspect.signature(kernel, follow_wrapped=False)
    except ValueError:  # a C extension's function has none
        return
    for cache in supports.cache:
        keywords = _keywords(supports, is_scaled=cache in EIGHT_BIT)
        try:
            signature.bind(*Problem._fields[:6], **dict.fromkeys(keywords))
        except TypeError as error:
            call = ", ".join([*Problem._fields[:6], *(f"{each}=..." for each in keywords)])
            raise BadInputError(
                f"by what it declares it is called with ({call}), but: {error}"
            ) from None

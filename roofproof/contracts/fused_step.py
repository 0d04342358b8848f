"""The fused step, and attention alone within that step: for the laws, `cost` and `bench`."""

import contextlib
import functools
from collections.abc import Mapping, Sequence
from typing import Any, Self

import torch

from roofproof.contracts.device import LARGEST_SAVED_POOL
from roofproof.contracts.fused_step_judging import POOLS, assert_stored, assert_within_bound
from roofproof.contracts.kernel import RowsByRequest
from roofproof.contracts.paged import PagedContract, PagedInputs, named_sizes, spread_over_copies
from roofproof.contracts.shapes import NamedShape
from roofproof.harness.errors import DeclinedError, ViolationError, require
from roofproof.harness.settings import Example
from roofproof.properties.strategies.generator import lay_out, make_step
from roofproof.spec.attention import floor, reference
from roofproof.spec.attention.problem import Problem
from roofproof.spec.attention.step import (
    MUSE_SPARK_SHAPES,
    Shape,
    Step,
    copy_step,
    projections,
    shape_of,
)
from roofproof.spec.attention.storage import save_step
from roofproof.spec.errors import BadInputError

_MUSE = Shape()
_CACHE = "e4m3"
_ONLY_FOR_ATTENTION = ("value_dim", "cache", "layout", "softcap", "alibi", "sinks")
_PAGED_KEYWORDS = ("k_scale", "v_scale", "sm_scale", "window")


class StepInputs(PagedInputs):
    def __init__(self, step: Step) -> None:
        self.step = step

    @property
    def rows(self) -> RowsByRequest:
        requests = range(len(self.step["qkv"]))
        return [(self.step["qkv"], requests), (self.step["page_table"], requests)]

    @property
    def caches(self) -> list[torch.Tensor]:
        return [self.step[name] for name in POOLS]

    def work(self) -> floor.Work:
        return floor.work(shape_of(self.step), self.step["seq_lens"].tolist())

    def attention_problem(self) -> Problem:
        """It stores the new tokens first, and shares the step's caches."""
        reference.store(self.step)
        return reference.problem_of(self.step, reference.scaled_queries(self.step).bfloat16())

    def selected(self, requests: Sequence[int], copies: Sequence[int] = ()) -> Self:
        old, chosen = self.step, list(requests)
        table, caches = spread_over_copies(old["page_table"][chosen], self.caches, copies)
        layout = lay_out(shape_of(old), old["seq_lens"][chosen].tolist(), table)
        step = old | layout
        step["config"] = old["config"] | layout["config"]
        step["qkv"] = old["qkv"][chosen]
        step.update(zip(POOLS, caches, strict=True))
        return type(self)(step)


class StoredStepInputs(StepInputs):
    """A step in which the reference has done all that comes before the attention."""

    def __init__(self, step: Step) -> None:
        super().__init__(step)
        self.problem = self.attention_problem()
        self.queries = self.problem.q.unflatten(0, step["qkv"].shape[:2])

    @property
    def rows(self) -> RowsByRequest:
        requests = range(len(self.queries))
        return [(self.queries, requests), (self.step["page_table"], requests)]

    def work(self) -> floor.Work:
        return floor.attention_work(self.problem)

    def refresh(self) -> None:
        super().refresh()
        self.step["qkv"].normal_()
        self.problem.q.copy_(self.attention_problem().q)


def step_of_shape(shape: NamedShape, device: str, *, edges: bool = False) -> Step:
    """With `edges`, keys on both sides of the window's end show a token too many or too few."""
    distribution = "coherent"
    if shape.window:
        distribution = "edges" if edges else "soft"
    sizes = {key: getattr(shape, key) for key in Shape._fields if key != "q_len"}
    given = {key: size for key, size in sizes.items() if size}
    return make_step(
        Shape(shape.q_lens[0], **given),
        shape.contexts,
        room=shape.room,
        distribution=distribution,
        device=device,
    )


class KernelSubject(PagedContract):
    """A function that does the whole fused step: `function(step) -> output`."""

    fingerprint_name = "KernelSubject"
    is_scored = True

    def lacks(self, need: str) -> str | None:
        if need == "graphs" and self.settings.device != "cuda":
            return "it needs a CUDA device"
        if need == "tight" and not self.settings.tight:
            return "it is for kernels with 16-bit queries: ask for it with --tight"
        return super().lacks(need)

    def declines_everything(self) -> bool:
        for shape in MUSE_SPARK_SHAPES:
            with contextlib.suppress(DeclinedError), self.running():
                with contextlib.suppress(ViolationError):
                    self(make_step(shape, [1], device=self.settings.device))
                return False
        return True

    def sizes_of(self, example: Example) -> dict[str, int]:
        if "scenario" not in example:
            return {}
        shape, lengths = Shape(**example["scenario"]["shape"]), example["scenario"]["lengths"]
        longest = max(lengths) + shape.q_len
        return named_sizes(longest, shape.q_len, len(lengths), shape.group, shape.num_kv_heads)

    def require_shape(self, shape: Shape) -> None:
        require(self.settings.any_shape or shape in MUSE_SPARK_SHAPES, "it needs --any-shape")

    def __call__(self, step: Step) -> torch.Tensor:
        """Runs on the step's own pools, and on copies of all else."""
        others = copy_step({key: value for key, value in step.items() if key not in POOLS})
        return self.in_place(others | {key: step[key] for key in POOLS})

    def in_place(self, step: Step) -> torch.Tensor:
        self._remember(step)
        return self.checked(self.unchecked(step), _output_sizes(step))

    def unchecked(self, step: Step) -> torch.Tensor:
        """The bare call, which adds no work of its own to a CUDA graph."""
        output: torch.Tensor = self.call(self.name, lambda: self.target(step))
        return output

    def unjudged(self, step: Step) -> None:
        """Only the kernel's own part, for a step whose values mean nothing."""
        self.unchecked(step)

    def _remember(self, step: Step) -> None:
        self.require_shape(shape_of(step))
        self.attachments = {}
        if step["k_cache"].numel() <= LARGEST_SAVED_POOL:
            kept = copy_step(step, "cpu")  # nothing can be read from a GPU after a fault
            self.attachments = {"step.safetensors": functools.partial(save_step, kept)}

    # For `cost` and `bench`.

    @classmethod
    def read_shape(cls, name: str, keys: Mapping[str, Any]) -> NamedShape:
        shape = super().read_shape(name, keys)
        for key in _ONLY_FOR_ATTENTION:
            if getattr(shape, key) and getattr(shape, key) != _CACHE:
                raise BadInputError(f"{key} is only for a kernel given with --attention")
        if len(set(shape.q_lens)) > 1:
            raise BadInputError(
                "a list of different q_len is only for a kernel given with --attention"
            )
        return shape

    def resolved(self, shape: NamedShape) -> NamedShape:
        return shape._replace(
            head_dim=shape.head_dim or _MUSE.head_dim,
            page_size=shape.page_size or _MUSE.page_size,
            cache=_CACHE,
        )

    def build_inputs(self, shape: NamedShape, *, edges: bool) -> StepInputs:
        return StepInputs(step_of_shape(shape, self.settings.device, edges=edges))

    def call_on(self, inputs: Any) -> Any:
        return self.target(inputs.step)

    def judge_output(self, inputs: Any, output: Any) -> None:
        step = inputs.step
        checked = self.checked(output, _output_sizes(step))
        assert_stored(step, reference.new_entries(step))
        assert_within_bound(step, checked)


class PagedKernelSubject(KernelSubject):
    """Attention alone. The reference does the rest of the step, so that every law applies."""

    fingerprint_name = "PagedKernelSubject"
    is_scored = False

    def lacks(self, need: str) -> str | None:
        if need == "graphs":
            return "the reference's part of a paged kernel's step cannot be captured"
        return super().lacks(need)

    def unchecked(self, step: Step) -> torch.Tensor:
        reference.store(step)
        return reference.gated(step, self._attend(step).float()).bfloat16()

    def attend(self, step: Step) -> torch.Tensor:
        """The kernel's own output, for a step whose new tokens are already stored."""
        self._remember(step)
        return self._attend(step)

    def unjudged(self, step: Step) -> None:
        self._call_with(step, projections(step).queries.contiguous())

    def _call_with(self, step: Step, queries: torch.Tensor) -> object:
        problem = reference.problem_of(step, queries)
        problem = problem._replace(kv_lens=step["cache_seqlens"])
        return self.call(self.name, lambda: self._bare(queries, problem))

    def _bare(self, queries: torch.Tensor, problem: Problem) -> object:
        """With no guard around it."""
        options = {key: getattr(problem, key) for key in _PAGED_KEYWORDS}
        caches = (problem.k_cache, problem.v_cache)
        return self.target(queries, *caches, problem.page_table, problem.kv_lens, **options)

    def _attend(self, step: Step) -> torch.Tensor:
        queries = reference.scaled_queries(step).bfloat16()
        output = self._call_with(step, given := queries.clone())
        if not given.equal(queries):
            raise ViolationError(f"{self.name} changed the queries that it was given")
        return self.checked(output, tuple(queries.shape))

    # For `cost` and `bench`.

    def build_inputs(self, shape: NamedShape, *, edges: bool) -> StoredStepInputs:
        return StoredStepInputs(step_of_shape(shape, self.settings.device, edges=edges))

    def call_on(self, inputs: StoredStepInputs) -> Any:
        return self._bare(inputs.queries, inputs.problem)

    def judge_output(self, inputs: StoredStepInputs, output: Any) -> None:
        attended = self.checked(output, tuple(inputs.queries.shape))
        assert_within_bound(inputs.step, reference.gated(inputs.step, attended.float()).bfloat16())


def _output_sizes(step: Step) -> tuple[int, int, int]:
    shape = shape_of(step)
    batch, q_len, _ = step["qkv"].shape
    return batch, q_len, shape.num_q_heads * shape.head_dim

"""The fused step, and attention alone within that step, as the laws see them."""

import contextlib
import functools

import torch

from roofproof.contracts.device import LARGEST_SAVED_POOL, DeviceSubject
from roofproof.harness.errors import DeclinedError, ViolationError, require
from roofproof.properties.strategies.generator import make_step
from roofproof.spec.attention import reference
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

POOLS = ("k_cache", "v_cache")
_PAGED_KEYWORDS = ("k_scale", "v_scale", "sm_scale", "window")


class KernelSubject(DeviceSubject):
    """A function that does the whole fused step: `function(step) -> output`."""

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

    def require_shape(self, shape: Shape) -> None:
        require(self.settings.any_shape or shape in MUSE_SPARK_SHAPES, "it needs --any-shape")

    def __call__(self, step: Step) -> torch.Tensor:
        """Runs on the step's own pools, and on copies of all else."""
        others = copy_step({key: value for key, value in step.items() if key not in POOLS})
        return self.in_place(others | {key: step[key] for key in POOLS})

    def in_place(self, step: Step) -> torch.Tensor:
        shape, (batch, q_len, _) = shape_of(step), step["qkv"].shape
        self._remember(step)
        output = self.unchecked(step)
        return self.checked(output, (batch, q_len, shape.num_q_heads * shape.head_dim))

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


class PagedKernelSubject(KernelSubject):
    """Attention alone. The reference does the rest of the step, so that every law applies."""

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
        return self.call(self.name, lambda: self.bare_attention(queries, problem))

    def bare_attention(self, queries: torch.Tensor, problem: Problem) -> object:
        """With no guard around it."""
        options = {key: getattr(problem, key) for key in _PAGED_KEYWORDS}
        return self.target(queries, *problem[1:5], **options)

    def _attend(self, step: Step) -> torch.Tensor:
        queries = reference.scaled_queries(step).bfloat16()
        output = self._call_with(step, given := queries.clone())
        if not given.equal(queries):
            raise ViolationError(f"{self.name} changed the queries that it was given")
        return self.checked(output, tuple(queries.shape))

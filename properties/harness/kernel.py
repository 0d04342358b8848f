"""A kernel as the laws see it."""

import contextlib
import functools
from collections.abc import Callable
from typing import Any, ClassVar

import torch

from roofproof.compat.devices import (
    NeedsInterpreterError,
    faithful_to_a_gpu,
    lacked_the_interpreter,
)
from roofproof.properties.harness.errors import DeclinedError, ViolationError, require
from roofproof.properties.harness.subject import Subject
from roofproof.properties.strategies.generator import make_step
from roofproof.spec.arguments import show
from roofproof.spec.attention import reference
from roofproof.spec.attention.step import MUSE_SPARK_SHAPES, Shape, Step, copy_step, shape_of
from roofproof.spec.attention.storage import save_step

POOLS = ("k_cache", "v_cache")
_LARGEST_SAVED_POOL = 2**27


class KernelSubject(Subject):
    """A function that does the whole fused step: `function(step) -> output`."""

    default_timeout: ClassVar[float] = 120  # it may have to compile, or be interpreted

    def lacks(self, need: str) -> str | None:
        if need == "graphs" and self.settings.device != "cuda":
            return "it needs a CUDA device"
        if need == "tight" and not self.settings.tight:
            return "it is for kernels with 16-bit queries: ask for it with --tight"
        return None

    def running(self) -> contextlib.AbstractContextManager[None]:
        return faithful_to_a_gpu(self.settings.device)

    def call(self, name: str, call: Callable[[], Any]) -> Any:
        try:
            return super().call(name, call)
        except ViolationError as error:
            cause = error.__cause__
            if cause and self.settings.device == "cpu" and lacked_the_interpreter(cause):
                raise NeedsInterpreterError(
                    f"{name} is a Triton kernel, and this process imported Triton for a GPU. "
                    'Name it by a string, such as "mykernel.py:step", or set TRITON_INTERPRET=1'
                ) from None
            raise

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
        return self._checked(output, (batch, q_len, shape.num_q_heads * shape.head_dim))

    def unchecked(self, step: Step) -> torch.Tensor:
        """The bare call, which adds no work of its own to a CUDA graph."""
        output: torch.Tensor = self.call(self.name, lambda: self.target(step))
        return output

    def _remember(self, step: Step) -> None:
        self.require_shape(shape_of(step))
        self.attachments = {}
        if step["k_cache"].numel() <= _LARGEST_SAVED_POOL:
            self.attachments = {"step.safetensors": functools.partial(save_step, copy_step(step))}

    def _checked(self, output: object, sizes: tuple[int, ...]) -> torch.Tensor:
        if self.settings.device == "cuda":
            self.call(self.name, torch.cuda.synchronize)  # a fault in the launch surfaces here
        if not isinstance(output, torch.Tensor):
            raise ViolationError(f"{self.name} returned {show(output)}, not a tensor")
        got = (output.dtype, list(output.shape), output.device.type)
        want = (torch.bfloat16, list(sizes), self.settings.device)
        if got != want:
            message = "{} returned {} {} on {}, not {} {} on {}"
            raise ViolationError(message.format(self.name, *got, *want))
        return output.detach().clone()  # a kernel may reuse its output buffer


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

    def _attend(self, step: Step) -> torch.Tensor:
        queries, config = reference.scaled_queries(step).bfloat16(), step["config"]
        given = queries.clone()
        tensors = (given, *(step[key] for key in (*POOLS, "page_table", "cache_seqlens")))
        options = {key: step[key] for key in ("k_scale", "v_scale")}
        options |= {key: config[key] for key in ("sm_scale", "window")}
        output = self.call(self.name, lambda: self.target(*tensors, **options))
        if not given.equal(queries):
            raise ViolationError(f"{self.name} changed the queries that it was given")
        return self._checked(output, tuple(queries.shape))

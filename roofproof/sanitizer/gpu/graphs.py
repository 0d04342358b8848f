"""CUDA graphs. A capture runs nothing: it records torch's operations and Triton's launches.

A replay runs them on the same tensors, with the same Python values. So a length that was read on
the host before the capture stays as it was, just as on a GPU.
"""

import functools
from collections.abc import Callable
from contextvars import ContextVar
from types import TracebackType
from typing import Any

import torch
from torch.utils._pytree import tree_leaves, tree_map_only

from roofproof.sanitizer.torch_memory import HostWatcher, is_an_empty, unfilled_results

capture: ContextVar["Graph | None"] = ContextVar("capture", default=None)
is_replaying = ContextVar("is_replaying", default=False)


class CaptureError(RuntimeError):
    def __init__(self) -> None:
        super().__init__("CUDA error: operation not permitted when stream is capturing")


def refuse_in_a_capture() -> None:
    """For whatever makes the host wait for the device."""
    if capture.get():
        raise CaptureError


class Graph(HostWatcher):
    """Stands in for `torch.cuda.CUDAGraph`."""

    def __init__(self, *_: Any, **__: Any) -> None:
        super().__init__()
        self.steps: list[Callable[[], object]] = []
        self.is_paused = False  # during an operation on the host's own tensors

    def capture_begin(self, *_: Any, **__: Any) -> None:
        refuse_in_a_capture()
        self.steps.clear()
        capture.set(self)
        self.__enter__()

    def capture_end(self) -> None:
        capture.set(None)
        self.__exit__(None, None, None)

    def replay(self) -> None:
        if outer := capture.get():
            outer.steps.extend(self.steps)
            return
        token = is_replaying.set(True)
        try:
            with torch._C.DisableTorchFunction(), torch.no_grad():
                for step in self.steps:
                    step()
        finally:
            is_replaying.reset(token)

    def reset(self) -> None:
        self.steps.clear()

    def instantiate(self) -> None:
        pass

    def register_generator_state(self, generator: object) -> None:
        pass

    def pool(self) -> tuple[int, int]:
        return 0, 0

    def __torch_dispatch__(self, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        is_no_work = op.is_view or torch.Tag.inplace_view in op.tags or is_an_empty(op)
        if self.is_paused or is_no_work:
            return op(*args, **kwargs)
        try:
            results = unfilled_results(op, args, kwargs, _empty_like_meta)
        except RuntimeError as error:  # they depend on values, which the host would have to read
            raise CaptureError from error
        # A graph holds addresses and sizes, so a later `resize_` or `set_` must not reach it.
        args, kwargs = tree_map_only(torch.Tensor, torch.Tensor.detach, (args, kwargs))
        self.steps.append(functools.partial(_run_into, results, op, args, kwargs))
        return results


def _empty_like_meta(meta: torch.Tensor) -> torch.Tensor:
    return torch.empty_strided(meta.shape, meta.stride(), dtype=meta.dtype, device="cpu")


def _run_into(results: Any, op: Any, args: Any, kwargs: dict[str, Any]) -> None:
    fresh = op(*args, **kwargs)
    for kept, new in zip(tree_leaves(results), tree_leaves(fresh), strict=True):
        if isinstance(kept, torch.Tensor) and kept.data_ptr() != new.data_ptr():
            kept.copy_(new)


class Capturing:
    """Stands in for `torch.cuda.graph`."""

    def __init__(self, cuda_graph: Graph, *_: Any, **__: Any) -> None:
        self._graph = cuda_graph

    def __enter__(self) -> None:
        self._graph.capture_begin()

    def __exit__(
        self,
        kind: type[BaseException] | None,
        error: BaseException | None,
        traceback: TracebackType | None,
    ) -> None:
        self._graph.capture_end()

"""What the tensors at a traced step's peak are for, and where in the step that peak falls."""

import inspect
from collections.abc import Iterable
from typing import Any

import torch
from torch.utils._pytree import tree_leaves
from torch.utils.module_tracker import ModuleTracker

from roofproof.properties.oracles.live_bytes import LiveBytes, storage_of

_FSDP_BUFFERS = {"unshard": "weights", "wait_for_unshard": "weights", "foreach_reduce": "grads"}
_OPTIMIZER = "the optimizer's step"


class BucketedBytes(LiveBytes):
    """A storage goes to the current `bucket`, until it turns out to belong to another.

    A gradient is known for one only after it is made, so the buckets are summed at the end.
    """

    def __init__(self, *, uses_fsdp: bool) -> None:
        super().__init__()
        self.bucket, self.peak_moment = "weights", ""
        self._uses_fsdp, self._part, self._passes = uses_fsdp, "the layers", ModuleTracker()
        self._owners: dict[int, list[str]] = {}  # each live storage's bucket, as a cell
        self._changes: list[tuple[list[str], int]] = []
        self._changes_by_the_peak = 0

    def assign(self, bucket: str, values: Iterable[object]) -> None:
        for tensor in values:
            if isinstance(tensor, torch.Tensor) and id(storage_of(tensor)) in self._owners:
                self._owners[id(storage_of(tensor))][0] = bucket

    def follow(self, model: Any, optimizer: torch.optim.Optimizer) -> None:
        """The next step, whose peak is the one that counts."""
        trained = [parameter for parameter in model.parameters() if parameter.requires_grad]

        def in_the_layers(*_: object) -> None:
            self.bucket, self._part = "activations", "the layers"

        def in_the_loss(_: object, inputs: tuple[torch.Tensor, ...]) -> None:
            self.bucket, self._part = "logits", "the loss"
            if inputs[0].requires_grad:
                inputs[0].register_hook(in_the_layers)

        def in_the_optimizer(*_: object) -> None:
            self.bucket, self._part = "optimizer", ""
            self.assign("grads", (parameter.grad for parameter in trained))

        model.get_output_embeddings().register_forward_pre_hook(in_the_loss)
        optimizer.register_step_pre_hook(in_the_optimizer)
        in_the_layers()
        self.peak, self._changes_by_the_peak = self.live, len(self._changes)

    def at_the_peak(self) -> dict[str, int]:
        buckets: dict[str, int] = {}
        for (bucket,), size in self._changes[: self._changes_by_the_peak]:
            buckets[bucket] = buckets.get(bucket, 0) + size
        return buckets

    def __torch_dispatch__(
        self, operator: Any, types: Any, arguments: Any = (), options: Any = None
    ) -> Any:
        if "chunk_cat" in operator.__name__:  # FSDP copies a unit's gradients into its buffer
            self.assign("grads", tree_leaves(arguments))
        return super().__torch_dispatch__(operator, types, arguments, options)

    def changed(self, key: int, size: int) -> None:
        if key not in self._owners:
            self._owners[key] = [(self._uses_fsdp and _fsdp_bucket()) or self.bucket]
        self._changes.append((self._owners[key], size))
        if self.live + size > self.peak:
            way = "backward" if self._passes.is_bw else "forward"
            self.peak_moment = f"the {way} pass of {self._part}" if self._part else _OPTIMIZER
            self._changes_by_the_peak = len(self._changes)
        super().changed(key, size)

    def dropped(self, key: int) -> None:
        super().dropped(key)
        del self._owners[key]


def _fsdp_bucket() -> str | None:
    """By the function of FSDP's that is allocating, if any is."""
    frame = inspect.currentframe()
    while frame and frame.f_code.co_name not in _FSDP_BUFFERS:
        frame = frame.f_back
    return _FSDP_BUFFERS[frame.f_code.co_name] if frame else None

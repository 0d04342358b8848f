"""The bytes of all live tensors, as `torch.cuda.max_memory_allocated` counts them, on any device.

It sees every storage that an operator returns. It does not see workspace inside a kernel.
"""

import contextlib
import weakref
from collections.abc import Callable, Iterable, Iterator
from typing import Any
from unittest import mock

import torch
from torch.utils._python_dispatch import TorchDispatchMode


class LiveBytes(TorchDispatchMode):
    def __init__(self) -> None:
        super().__init__()
        self.live = self.peak = 0
        self._sizes: dict[int, int] = {}
        self._counting = True

    def add(self, tensors: Iterable[object]) -> None:
        for tensor in tensors:
            if isinstance(tensor, torch.Tensor) and not tensor.is_meta:
                storage = getattr(tensor, "_local_tensor", tensor).untyped_storage()
                if id(storage) not in self._sizes:
                    weakref.finalize(storage, self._drop, id(storage))
                self._resize(storage)

    @contextlib.contextmanager
    def watching(self) -> Iterator[None]:
        """FSDP frees its tensors by resizing their storage, which is no operator."""
        from torch.distributed.tensor._sharding_prop import ShardingPropagator

        work_out_shape = ShardingPropagator._propagate_tensor_meta_non_cached
        plain: Callable[..., Any] = torch.UntypedStorage.resize_

        def resize(storage: torch.UntypedStorage, size: int) -> Any:
            plain(storage, size)
            if id(storage) in self._sizes:
                self._resize(storage)
            return storage

        def uncounted(*arguments: Any) -> Any:
            """DTensor works out a result's shape on whole tensors, which are never really made."""
            with mock.patch.object(self, "_counting", False):
                return work_out_shape(*arguments)

        with (
            mock.patch.object(torch.UntypedStorage, "resize_", resize),
            mock.patch.object(ShardingPropagator, "_propagate_tensor_meta_non_cached", uncounted),
            self,
        ):
            yield

    def __torch_dispatch__(
        self, operator: Any, types: Any, arguments: Any = (), options: Any = None
    ) -> Any:
        if any(kind.__name__ == "DTensor" for kind in types):
            return NotImplemented  # it comes back as operators on this rank's shards
        result = operator(*arguments, **(options or {}))
        if self._counting:
            self.add(result if isinstance(result, tuple | list) else [result])
        return result

    def _resize(self, storage: torch.UntypedStorage) -> None:
        self.live += storage.nbytes() - self._sizes.get(id(storage), 0)
        self._sizes[id(storage)] = storage.nbytes()
        self.peak = max(self.peak, self.live)

    def _drop(self, key: int) -> None:
        self.live -= self._sizes.pop(key)

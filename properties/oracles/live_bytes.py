"""The bytes of all live tensors, as `torch.cuda.max_memory_allocated` counts them, on any device.

It sees every storage that an operator returns. It does not see workspace inside a kernel.
"""

import weakref

import torch

from roofproof.compat.torch_tracing import AllocationWatcher


class LiveBytes(AllocationWatcher):
    def __init__(self) -> None:
        super().__init__()
        self.live = self.peak = 0
        self._sizes: dict[int, int] = {}

    def made(self, results: list[object]) -> None:
        for tensor in results:
            if isinstance(tensor, torch.Tensor) and not tensor.is_meta:
                storage = storage_of(tensor)
                if id(storage) not in self._sizes:
                    self._sizes[id(storage)] = 0
                    weakref.finalize(storage, self.dropped, id(storage))
                self.resized(storage)

    def resized(self, storage: torch.UntypedStorage) -> None:
        if id(storage) in self._sizes:
            self.changed(id(storage), storage.nbytes() - self._sizes[id(storage)])

    def changed(self, key: int, size: int) -> None:
        self._sizes[key] += size
        self.live += size
        self.peak = max(self.peak, self.live)

    def dropped(self, key: int) -> None:
        self.changed(key, -self._sizes[key])
        del self._sizes[key]


def storage_of(tensor: torch.Tensor) -> torch.UntypedStorage:
    """Of a sharded tensor, this rank's part."""
    return getattr(tensor, "_local_tensor", tensor).untyped_storage()

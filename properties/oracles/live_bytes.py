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
                storage = getattr(tensor, "_local_tensor", tensor).untyped_storage()
                if id(storage) not in self._sizes:
                    self._sizes[id(storage)] = 0
                    weakref.finalize(storage, self._drop, id(storage))
                self.resized(storage)

    def resized(self, storage: torch.UntypedStorage) -> None:
        if id(storage) in self._sizes:
            self.live += storage.nbytes() - self._sizes[id(storage)]
            self._sizes[id(storage)] = storage.nbytes()
            self.peak = max(self.peak, self.live)

    def _drop(self, key: int) -> None:
        self.live -= self._sizes.pop(key)

"""What lasts from step to step: weights, adapters and the optimizer's state."""

from collections.abc import Iterable
from typing import NamedTuple

from roofproof.impl.formats.layouts import LAYOUTS
from roofproof.impl.model import Role, Tensor
from roofproof.impl.training.tape import BF16, FP32
from roofproof.spec.recipe import Recipe

_SMALLEST_8BIT = 4096  # bitsandbytes keeps a smaller tensor's state in fp32
_BLOCK_8BIT = 256


class HeldBytes(NamedTuple):
    """The bytes that some of the model's tensors hold, before any sharding."""

    weights: int
    scales: int  # the part of 4-bit weights that is no parameter, so that FSDP leaves it whole
    adapter_weights: int
    grads: int
    optimizer: int
    largest_trained: int  # elements


def state_of(
    tensors: Iterable[Tensor], adapters: Iterable[Tensor], recipe: Recipe, shards: int = 1
) -> HeldBytes:
    """Each tensor's first dimension is padded to a multiple of `shards`."""

    def padded(tensor: Tensor) -> Tensor:
        return tensor._replace(
            shape=(tensor.shape[0] + -tensor.shape[0] % shards, *tensor.shape[1:])
        )

    itemsize = BF16 if recipe.precision == "bf16" else FP32
    tensors, adapters = [padded(t) for t in tensors if t.copies], [*map(padded, adapters)]
    trained, trained_itemsize = (tensors, itemsize) if recipe.method == "full" else (adapters, FP32)

    packed = [t for t in tensors if recipe.method == "qlora" and t.role is Role.LINEAR]
    in_4_bits = sum(LAYOUTS["nf4"].bytes(*tensor.shape) for tensor in packed)
    return HeldBytes(
        weights=in_4_bits + sum(t.size * t.copies * itemsize for t in tensors if t not in packed),
        scales=in_4_bits - sum(tensor.size // 2 for tensor in packed),
        adapter_weights=sum(FP32 * adapter.size for adapter in adapters),
        grads=sum(trained_itemsize * tensor.size * tensor.copies for tensor in trained),
        optimizer=sum(_optimizer_bytes(recipe, t, trained_itemsize) * t.copies for t in trained),
        largest_trained=max((tensor.size for tensor in trained), default=0),
    )


def code_book_bytes(recipe: Recipe, largest_trained: int) -> int:
    """Two code books, which all the 8-bit moments share."""
    in_use = recipe.optimizer == "adamw_8bit" and largest_trained >= _SMALLEST_8BIT
    return 2 * 256 * FP32 if in_use else 0


def _optimizer_bytes(recipe: Recipe, tensor: Tensor, itemsize: int) -> int:
    size, shape = tensor.size, tensor.shape
    in_8_bits = 2 * (size + FP32 * -(-size // _BLOCK_8BIT))
    rows_and_columns = size // shape[-1] + size // shape[-2] if size and len(shape) > 1 else size
    return {
        "adamw": 2 * itemsize * size,  # torch keeps the moments in the parameter's own precision
        "adamw_foreach": 2 * itemsize * size,
        "adamw_8bit": in_8_bits if size >= _SMALLEST_8BIT else 2 * FP32 * size,
        "lion": FP32 * size,
        "adafactor": FP32 * rows_and_columns,
        "sgd": 0,
    }[recipe.optimizer]

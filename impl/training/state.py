"""What lasts from step to step: weights, adapters and the optimizer's state."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

from roofproof.impl.adapters import layer_adapters
from roofproof.impl.feed_forward import Experts
from roofproof.impl.layouts import LAYOUTS
from roofproof.impl.model import Layer
from roofproof.impl.tensors import Role, Tensor
from roofproof.impl.training.tape import BF16, FP32
from roofproof.spec.recipe import Recipe

_SMALLEST_8BIT = 4096  # bitsandbytes keeps a smaller tensor's state in fp32
_BLOCK_8BIT = 256


class State(NamedTuple):
    """Of some of the model's tensors, before any sharding."""

    weights: int
    scales: int  # the part of 4-bit weights that is no parameter, so that FSDP leaves it whole
    adapter_weights: int
    grads: int
    optimizer: int
    largest_trained: int  # elements


def layer_state(
    layer: Layer, hidden: int, recipe: Recipe, targets: set[str] | None, shards: int = 1
) -> State:
    adapters = (
        () if recipe.method == "full" else layer_adapters(layer, hidden, recipe.rank, targets)
    )
    return state_of(_as_stored(layer, hidden), adapters, recipe, shards)


def state_of(
    tensors: Iterable[Tensor], adapters: Iterable[Tensor], recipe: Recipe, shards: int = 1
) -> State:
    """Each tensor's first dimension is padded to a multiple of `shards`."""

    def padded(tensor: Tensor) -> Tensor:
        return tensor._replace(
            shape=(tensor.shape[0] + -tensor.shape[0] % shards, *tensor.shape[1:])
        )

    width = FP32 if recipe.precision == "mixed" else BF16
    tensors, adapters = [padded(t) for t in tensors if t.copies], [*map(padded, adapters)]
    trained, trained_width = (tensors, width) if recipe.method == "full" else (adapters, FP32)

    packed = [t for t in tensors if recipe.method == "qlora" and t.role is Role.LINEAR]
    in_4_bits = sum(LAYOUTS["nf4"].bytes(*tensor.shape) for tensor in packed)
    return State(
        weights=in_4_bits + sum(t.size * t.copies * width for t in tensors if t not in packed),
        scales=in_4_bits - sum(tensor.size // 2 for tensor in packed),
        adapter_weights=sum(FP32 * adapter.size for adapter in adapters),
        grads=sum(trained_width * tensor.size * tensor.copies for tensor in trained),
        optimizer=sum(_optimizer_bytes(recipe, t, trained_width) * t.copies for t in trained),
        largest_trained=max((tensor.size for tensor in trained), default=0),
    )


def code_book_bytes(recipe: Recipe, largest_trained: int) -> int:
    """Two tables, which all the 8-bit moments share."""
    in_use = recipe.optimizer == "adamw_8bit" and largest_trained >= _SMALLEST_8BIT
    return 2 * 256 * FP32 * in_use


def optimizer_temporaries(recipe: Recipe, grads: int, largest_trained: int) -> int:
    if recipe.optimizer == "adamw_foreach":
        return grads  # the square roots of all the second moments at once
    if recipe.optimizer == "adafactor":  # an update in two forms; and in bf16, fp32 copies of two
        wide = recipe.precision == "mixed" or recipe.method != "full"
        return (2 if wide else 4) * FP32 * largest_trained
    return 0


def _optimizer_bytes(recipe: Recipe, tensor: Tensor, width: int) -> int:
    size, shape = tensor.size, tensor.shape
    in_8_bits = 2 * (size + FP32 * -(-size // _BLOCK_8BIT))
    rows_and_columns = size // shape[-1] + size // shape[-2] if size and len(shape) > 1 else size
    return {
        "adamw": 2 * width * size,  # torch keeps the moments in the parameter's own precision
        "adamw_foreach": 2 * width * size,
        "adamw_8bit": in_8_bits if size >= _SMALLEST_8BIT else 2 * FP32 * size,
        "lion": FP32 * size,
        "adafactor": FP32 * rows_and_columns,
        "sgd": 0,
    }[recipe.optimizer]


def _as_stored(layer: Layer, hidden: int) -> Iterator[Tensor]:
    """transformers stacks the experts into two tensors, which bitsandbytes does not quantize."""
    yield from (tensor for tensor in layer.tensors(hidden) if tensor.role is not Role.EXPERT)
    if isinstance(part := layer.feed_forward, Experts):
        yield Tensor("gate_up_proj", (part.total, 2 * part.expert.width, hidden))
        yield Tensor("down_proj", (part.total, hidden, part.expert.width))

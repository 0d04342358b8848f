"""The tensors that transformers and peft store, in the order of `model.parameters()`."""

import itertools
from collections.abc import Iterable, Iterator, Sequence

from roofproof.impl.formulas.adapters import layer_adapters
from roofproof.impl.model import Experts, Layer, Model, Role, Tensor
from roofproof.spec.recipe import Recipe


def tensors_and_adapters(
    layer: Layer, hidden: int, recipe: Recipe, targets: set[str] | None
) -> tuple[list[Tensor], list[Tensor]]:
    adapters = (
        () if recipe.method == "full" else layer_adapters(layer, hidden, recipe.rank, targets)
    )
    return _in_module_order(_as_stored(layer, hidden)), _in_module_order(adapters)


def trained_in_order(model: Model, recipe: Recipe, targets: set[str] | None) -> Iterator[Tensor]:
    """Two layers stand for a run of equal ones."""
    is_full = recipe.method == "full"
    yield from (tensor for tensor in model.before if is_full and tensor.copies)
    for layer, repeats in model.runs:
        tensors, adapters = tensors_and_adapters(layer, model.hidden, recipe, targets)
        yield from (tensors if is_full else adapters) * min(repeats, 2)
    yield from (tensor for tensor in model.after if is_full and tensor.copies)


def with_adapters(tensors: Sequence[Tensor], adapters: Sequence[Tensor]) -> list[Tensor]:
    """In the order of the model's parameters, where an adapter follows the module it adapts."""
    place_of = {tensor.name: place for place, tensor in enumerate(tensors)}
    placed = list(enumerate(tensors))
    placed += [(place_of.get(each.name.rpartition(".")[0], 0), each) for each in adapters]
    return [tensor for _, tensor in sorted(placed, key=lambda pair: pair[0])]


def _as_stored(layer: Layer, hidden: int) -> Iterator[Tensor]:
    """transformers stacks the experts into two tensors, which bitsandbytes does not quantize."""
    part = layer.feed_forward
    runs = itertools.groupby(layer.tensors(hidden), key=lambda each: each.role is Role.EXPERT)
    for are_experts, tensors in runs:
        if are_experts and isinstance(part, Experts):
            yield Tensor("experts", (part.total, 2 * part.expert.width, hidden))
            yield Tensor("experts", (part.total, hidden, part.expert.width))
        else:
            yield from tensors


def _in_module_order(tensors: Iterable[Tensor]) -> list[Tensor]:
    """Phi-3 makes its output projection before the fused one for queries, keys and values."""
    listed = list(tensors)
    if any(".qkv_proj" in tensor.name for tensor in listed):
        listed.sort(key=lambda tensor: ".o_proj" not in tensor.name)
    return listed

"""What a loop over the parameters holds for a moment: the optimizer's, and FSDP's cast."""

import itertools
from collections.abc import Sequence

from roofproof.impl.model import Model, Tensor
from roofproof.impl.training.parameters import trained_in_order, with_adapters
from roofproof.impl.training.tape import BF16, FP32
from roofproof.spec.recipe import Recipe


def optimizer_temporaries(
    model: Model, recipe: Recipe, targets: set[str] | None, grads: int
) -> int:
    if recipe.optimizer == "adamw_foreach":
        return grads  # the square roots of all the second moments at once
    if recipe.optimizer != "adafactor":
        return 0
    # Two forms of a tensor's update, fp32 copies of a bf16 tensor and of its gradient, and the
    # update of the tensor before it, which a loop variable still holds.
    copies = 4 if recipe.precision == "bf16" and recipe.method == "full" else 2
    sizes = [0, *(tensor.size for tensor in trained_in_order(model, recipe, targets))]
    most = max((earlier + copies * own for earlier, own in itertools.pairwise(sizes)), default=0)
    return FP32 * most // recipe.shards


def cast_temporaries(weights: Sequence[Tensor], adapters: Sequence[Tensor]) -> int:
    """Beyond the bf16 copies that FSDP keeps. It casts a tensor, drops the cast of the one before
    it, and only then makes its copy."""
    tensors = with_adapters([tensor for tensor in weights if tensor.copies], adapters)
    not_yet_copied = sum(tensor.size * tensor.copies for tensor in tensors)
    earlier = most = 0
    for tensor in tensors:
        not_yet_copied -= tensor.size * tensor.copies
        most = max(most, max(earlier, tensor.size) - not_yet_copied)
        earlier = tensor.size
    return BF16 * most

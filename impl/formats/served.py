"""A model as one rank holds it: split by tensor parallelism, in its weight format."""

from collections.abc import Callable, Iterable
from itertools import accumulate
from typing import NamedTuple

from roofproof.impl.families import read_model
from roofproof.impl.formats.layouts import Layout
from roofproof.impl.formats.reading import WeightFormat, weight_format
from roofproof.impl.model import Layer, Model, Role, Tensor
from roofproof.spec.errors import SplitError
from roofproof.spec.questions import Config

_FINEST_EXPERT_BLOCK = 32  # vLLM repeats the experts' scales, so as to cut their blocks finer


class Served(NamedTuple):
    model: Model
    format: WeightFormat

    def split(self, ranks: int, dp: int = 1, ep: bool = False, padding: int = 1) -> "Served":
        """As `Model.split`. Raises SplitError for a split that cannot run."""
        shard = self.model.split(ranks, dp, ep, padding)
        if ranks * dp > 1 and (self.format.layout or self.format.named):
            starts = accumulate((repeats for _, repeats in self.model.runs), initial=0)
            pairs = zip(self.model.runs, shard.runs, starts, strict=False)
            middles = {(whole, part): start + n // 2 for (whole, n), (part, _), start in pairs}
            for (whole, part), index in middles.items():
                self._check_blocks_stay_whole(whole, part, index, ranks)
        return Served(shard, self.format)

    def total_bytes(self, copies: Callable[[Tensor], int]) -> int:
        ends = self.model.before + self.model.after
        return sum(self.layer_bytes(copies)) + self.bytes(ends, copies)

    def layer_bytes(self, copies: Callable[[Tensor], int]) -> list[int]:
        """Each layer's weights, counting `copies` of each tensor."""
        return self.per_layer(lambda _, tensors, index: self.bytes(tensors, copies, index))

    def per_layer(self, size_of: Callable[[Layer, list[Tensor], int], int]) -> list[int]:
        """Equal layers are sized once, unless the format tells them apart by their number."""
        layers = self.model.layers
        tensors = {layer: [*layer.tensors(self.model.hidden)] for layer in dict(self.model.runs)}
        if self.format.by_layer:
            return [size_of(layer, tensors[layer], i) for i, layer in enumerate(layers)]
        sizes = {layer: size_of(layer, own, 0) for layer, own in tensors.items()}
        return [sizes[layer] for layer in layers]

    def bytes(
        self, tensors: Iterable[Tensor], copies: Callable[[Tensor], int], layer: int | None = None
    ) -> int:
        return sum(self.format.bits(tensor, layer) * copies(tensor) for tensor in tensors) // 8

    def _check_blocks_stay_whole(self, layer: Layer, shard: Layer, index: int, ranks: int) -> None:
        hidden = self.model.hidden
        for whole, part in zip(layer.tensors(hidden), shard.tensors(hidden), strict=True):
            if not isinstance(layout := self.format.layout_of(whole, index), Layout):
                continue
            blocks = [layout.block_outputs or 1, layout.block_inputs or 1]
            if whole.role is Role.EXPERT and layout.scale_bits == 8:
                continue  # the 4-bit float kernels pad each rank's part to whole blocks
            if self.format.method != "compressed-tensors":
                if whole.role is Role.EXPERT:
                    blocks = [min(block, _FINEST_EXPERT_BLOCK) for block in blocks]
                elif not whole.name.endswith("_b_proj"):  # the rest are fused, and may end anywhere
                    blocks[0] = 1
            sides = zip(whole.shape, part.shape, blocks, strict=True)
            if any(was != now and now % block for was, now, block in sides):
                raise SplitError(
                    f"tp {ranks} cannot run: it cuts {whole.name}'s quantization blocks"
                )


def as_served(
    config: Config,
    bits: int | None,
    quant: str | None,
    read: Callable[[Config], Model] = read_model,
) -> Served:
    model = read(config)
    if model.tied_by_default:  # such a checkpoint holds a separate head
        model = model.untied()
    return Served(model, weight_format(config, model, bits, quant))


def stored(tensor: Tensor) -> int:
    return tensor.copies


def stored_bytes(config: Config) -> int:
    """The language model's weights in the format that its config gives, or else at 16 bits."""
    return as_served(config, None, None).total_bytes(stored)

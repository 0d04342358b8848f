"""The format that weights are stored in: from `bits`, from `quant`, or as the config says."""

from collections.abc import Callable
from typing import NamedTuple

from roofproof.impl.families.fields import Fields, as_object
from roofproof.impl.formats import layouts
from roofproof.impl.formats.exclusions import Exclusions
from roofproof.impl.formats.layouts import LAYOUTS, Layout, Nf4
from roofproof.impl.model import Model, Role, Tensor
from roofproof.spec.arguments import bit_width, choice, count, show
from roofproof.spec.errors import BadInputError, NotCoveredError
from roofproof.spec.questions import Config

_EXCLUSION_KEYS = (
    "modules_to_not_convert",
    "ignored_layers",
    "ignore",
    "exclude_modules",
    "llm_int8_skip_modules",
)
_UNCOVERED_KEYS = (
    "dynamic",
    "lm_head",
    "modules_in_block_to_quantize",
    "quantized_layers",
    "expert_dtype",
)


class WeightFormat(NamedTuple):
    layout: Layout | Nf4 | None = None
    ideal_bits: int = 16  # of all but the embedding and the head, where there is no layout
    experts_only: bool = False
    excluded: Exclusions = Exclusions(None)
    notes: tuple[str, ...] = ()

    @property
    def is_fp8(self) -> bool:
        return isinstance(self.layout, Layout) and self.layout.fp8

    @property
    def is_mxfp4(self) -> bool:
        return self.layout is LAYOUTS["mxfp4"]

    def quantizes(self, tensor: Tensor, layer: int | None) -> bool:
        """Embeddings, heads, routers, norms and biases stay at 16 bits in every real format."""
        roles = (Role.EXPERT,) if self.experts_only else (Role.EXPERT, Role.LINEAR)
        path = tensor.name if layer is None else f"layers.{layer}.{tensor.name}"
        return self.layout is not None and tensor.role in roles and path not in self.excluded

    def bits(self, tensor: Tensor, layer: int | None = None) -> int:
        """The size of one copy of the tensor."""
        if self.layout and self.quantizes(tensor, layer):
            return 8 * self.layout.bytes(*tensor.shape)
        return tensor.size * (16 if tensor.is_embedding_or_head else self.ideal_bits)


def weight_format(
    config: Config, model: Model, bits: int | None, quant: str | None
) -> WeightFormat:
    if bits is not None and quant is not None:
        raise BadInputError(
            "give bits or quant, not both: bits is an ideal size and quant a real format"
        )
    if bits is not None:
        return WeightFormat(ideal_bits=bit_width("bits", bits))
    if quant is not None:
        name = choice("quant", quant, LAYOUTS)
        experts_only = name == "mxfp4" and model.has_experts
        unquantized = "Weights outside the experts" if experts_only else "Embeddings and routers"
        note = f"{unquantized} stay at 16 bits, as is usual."
        return WeightFormat(LAYOUTS[name], experts_only=experts_only, notes=(note,))
    sources = (config, config.get("text_config") or {})
    keys = ("quantization_config", "compression_config")
    if described := next(
        (source[key] for source in sources for key in keys if source.get(key)), None
    ):
        return _as_described(Fields(as_object("quantization_config", described), {}))
    if config.get("quantization"):  # as MLX writes it
        raise NotCoveredError("the config's quantization is not covered; give quant or bits")
    wide = any(s.get(key) == "float32" for s in sources for key in ("dtype", "torch_dtype"))
    return WeightFormat(notes=("The checkpoint is fp32; servers load it at 16 bits.",) * wide)


def _as_described(described: Fields) -> WeightFormat:
    method = described.get("quant_method")
    if method is None and (described.get("load_in_4bit") or described.get("load_in_8bit")):
        method = "bitsandbytes"
    if not isinstance(method, str) or method.lower() not in _READERS:
        raise NotCoveredError(f"quant_method {show(method)} is not covered; give quant or bits")
    for key in filter(described.get, _UNCOVERED_KEYS):
        raise NotCoveredError(f"{key} in quantization_config is not covered; give quant or bits")
    excluded = Exclusions(next(filter(None, map(described.get, _EXCLUSION_KEYS)), None))
    layout = _READERS[method.lower()](described)
    notes = [f"Weights are in the checkpoint's {method} format."]
    if method == "modelopt":
        notes.append("That layout is compressed-tensors'; it is unconfirmed for ModelOpt.")
    if described.get("config_groups") and not described.get("ignore"):
        notes.append(
            "The config lists no unquantized modules, so every matrix counts as quantized."
        )
    return WeightFormat(layout, 16, method == "mxfp4", excluded, tuple(notes))


def _group(described: Fields) -> int | None:
    given = described.get("group_size")
    return None if given == -1 else described.optional_size("group_size") or 128


def _block(name: str, sides: object) -> tuple[int, int]:
    if not isinstance(sides, list) or len(sides) != 2:
        raise BadInputError(f"{name} must be a list of two sizes, not {show(sides)}")
    return count(name, sides[0]), count(name, sides[1])


def _fp8(described: Fields) -> Layout:
    static = described.get("activation_scheme") == "static"
    layout = Layout(8, more_bytes=4 * static, fp8=True)
    if described.get("weight_block_size") is None:
        return layout
    outputs, inputs = _block("weight_block_size", described.get("weight_block_size"))
    return layout._replace(block_outputs=outputs, block_inputs=inputs)


def _bitsandbytes(described: Fields) -> Layout | Nf4:
    if described.optional_flag("load_in_8bit"):
        return Layout(8, 1)
    return Nf4(double=described.optional_flag("bnb_4bit_use_double_quant"))


def _compressed_tensors(described: Fields) -> Layout:
    groups = list(as_object("config_groups", described.get("config_groups")).values())
    group = as_object("each of config_groups", groups[0]) if len(groups) == 1 else {}
    if (
        group.get("targets") != ["Linear"]
        or not group.get("weights")
        or described.get("sparsity_config")
    ):
        raise NotCoveredError(
            "only one dense config group that targets Linear is covered; give quant"
        )
    weights = Fields(as_object("weights", group["weights"]), {"symmetric": True})
    bits, size = weights.size("num_bits"), weights.optional_size("group_size", minimum=-1)
    size = size if size and size > 0 else None
    if weights.get("type") == "float" and bits == 4:
        return Layout(4, 1, size or 16, scale_bits=8, more_bytes=0 if size == 32 else 8)
    strategy = weights.get("strategy") or ("group" if size else "tensor")
    if strategy not in ("tensor", "channel", "group", "block"):
        raise NotCoveredError(f"the quantization strategy {show(strategy)} is not covered")
    block = {"tensor": (None, None), "channel": (1, None), "group": (1, size)}.get(strategy)
    return Layout(
        bits,
        *(block or _block("block_structure", weights.get("block_structure"))),
        scale_bits=16,
        zero_bits=0 if weights.flag("symmetric") else bits,
        bytes_per_input=4 if weights.get("actorder") in ("group", True) else 0,
        fp8=weights.get("type") == "float",
    )


def _modelopt(described: Fields) -> Layout | Nf4:
    if described.get("quant_algo") not in ("FP8", "NVFP4"):
        raise NotCoveredError(f"quant_algo {show(described.get('quant_algo'))} is not covered")
    return LAYOUTS[described.get("quant_algo").lower()]


_READERS: dict[str, Callable[[Fields], Layout | Nf4]] = {
    "fp8": _fp8,
    "fbgemm_fp8": lambda _: Layout(8, 1, fp8=True),
    "awq": lambda d: layouts.awq(
        d.optional_size("bits") or 4, _group(d), d.get("zero_point") is not False
    ),
    "gptq": lambda d: layouts.gptq(d.size("bits"), _group(d)),
    "bitsandbytes": _bitsandbytes,
    "mxfp4": lambda _: LAYOUTS["mxfp4"],
    "compressed-tensors": _compressed_tensors,
    "modelopt": _modelopt,
}

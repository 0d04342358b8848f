"""The format that weights are stored in: from `bits`, from `quant`, or as the config says."""

import functools
from collections.abc import Callable
from typing import NamedTuple

from roofproof.impl.families.fields import Fields, as_object
from roofproof.impl.formats.exclusions import (
    MULTIMODAL_PREFIXES,
    TEXT_PREFIXES,
    Exclusions,
    Matching,
)
from roofproof.impl.formats.layouts import LAYOUTS, Layout, Nf4
from roofproof.impl.formats.schemes import GROUP_READERS, READERS
from roofproof.impl.model import Model, Role, Tensor
from roofproof.spec.arguments import bit_width, choice, show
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
    "expert_dtype",
)
# Quantizers leave these narrow matrices alone, and engines could not split their blocks.
_NEVER_QUANTIZED = ["in_proj_a", "in_proj_b", "in_proj_ba", "shared_expert_gate", "weights_proj"]
_NO_FORMAT = (
    "The config names no quantization, so weights count at 16 bits. If the checkpoint has an "
    "hf_quant_config.json, keep it beside config.json."
)


class WeightFormat(NamedTuple):
    layout: Layout | Nf4 | None = None  # of every matrix that `named` does not list
    ideal_bits: int = 16  # of all but the embedding and the head, where there is no layout
    experts_only: bool = False
    excluded: Exclusions = Exclusions(None)
    notes: tuple[str, ...] = ()
    named: tuple[tuple[Exclusions, Layout | Nf4], ...] = ()
    method: str = ""  # the checkpoint's quant_method
    cache_bits: int | None = 16  # as the checkpoint asks; None for a format that is not covered
    dropped_by_vllm: str = ""  # its name, if vLLM no longer loads it

    @property
    def is_fp8(self) -> bool:
        used = (self.layout, *(layout for _, layout in self.named))
        return any(isinstance(layout, Layout) and layout.fp8 for layout in used)

    @property
    def is_mxfp4(self) -> bool:
        return self.layout is LAYOUTS["mxfp4"]

    @property
    def by_layer(self) -> bool:
        return self.excluded.by_layer or any(names.by_layer for names, _ in self.named)

    def layout_of(self, tensor: Tensor, layer: int | None) -> Layout | Nf4 | None:
        """Embeddings, routers, norms and biases stay at 16 bits, as does a head unless named."""
        roles = (Role.EXPERT,) if self.experts_only else (Role.EXPERT, Role.LINEAR, Role.HEAD)
        path = tensor.name if layer is None else f"layers.{layer}.{tensor.name}"
        if not (self.layout or self.named) or tensor.role not in roles or path in self.excluded:
            return None
        usual = None if tensor.role is Role.HEAD else self.layout
        return next((layout for names, layout in self.named if path in names), usual)

    def quantizes_encoder(self, name: str) -> bool:
        """vLLM's FP8 spares only a module that is listed itself, and GPTQ only has text layers."""
        if self.method in ("", "gptq", "mxfp4"):
            return False
        bare, parent = name.removeprefix("model."), self.method != "fp8"
        older = bare.replace("vision_tower.", "vision_tower.vision_model.")
        spellings = (prefix + each for prefix in ("", "model.") for each in (bare, older))
        return not any(self.excluded.names(each, or_a_parent=parent) for each in spellings)

    def quantizes(self, tensor: Tensor, layer: int | None) -> bool:
        return self.layout_of(tensor, layer) is not None

    def bits(self, tensor: Tensor, layer: int | None = None) -> int:
        """The size of one copy of the tensor."""
        if layout := self.layout_of(tensor, layer):
            return 8 * layout.bytes(*tensor.shape)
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
        return WeightFormat(
            layout=LAYOUTS[name],
            experts_only=experts_only,
            excluded=Exclusions(_NEVER_QUANTIZED),
            notes=(note,),
            dropped_by_vllm="bitsandbytes" if name == "nf4" else "",
        )
    sources = (config, config.get("text_config") or {})
    if any(source.get("expert_dtype") for source in sources):
        raise NotCoveredError("the config's expert_dtype is not covered; give quant or bits")
    keys = ("quantization_config", "compression_config")
    if described := next(
        (source[key] for source in sources for key in keys if source.get(key)), None
    ):
        is_text = model.config.get("model_type") == config["model_type"]
        prefixes = TEXT_PREFIXES if is_text else MULTIMODAL_PREFIXES
        names = functools.partial(Exclusions, family=model.family, prefixes=prefixes)
        return _as_described(Fields(as_object("quantization_config", described), {}), names)
    if config.get("quantization"):  # as MLX writes it
        raise NotCoveredError("the config's quantization is not covered; give quant or bits")
    if any(s.get(key) == "float32" for s in sources for key in ("dtype", "torch_dtype")):
        return WeightFormat(notes=("The checkpoint is fp32; servers load it at 16 bits.",))
    if "architectures" in config:  # so it is a checkpoint's config, and not a preset
        return WeightFormat(notes=(_NO_FORMAT,))
    return WeightFormat()


def _as_described(described: Fields, names: Callable[..., Exclusions]) -> WeightFormat:
    if isinstance(inner := described.get("quantization"), dict):  # as ModelOpt's own file nests it
        described = described.changed(**inner)
    method = described.get("quant_method")
    if method is None and (described.get("load_in_4bit") or described.get("load_in_8bit")):
        method = "bitsandbytes"
    if not isinstance(method, str) or method.lower() not in (*READERS, *GROUP_READERS):
        raise NotCoveredError(f"quant_method {show(method)} is not covered; give quant or bits")
    rules = described.get("dynamic")  # GPTQ's, in which "-:" spares a pattern
    if rules and isinstance(rules, dict) and all(rule.startswith("-:") for rule in rules):
        described = described.changed(dynamic=None, ignore=[f"re:{rule[2:]}" for rule in rules])
    for key in filter(described.get, _UNCOVERED_KEYS):
        raise NotCoveredError(f"{key} in quantization_config is not covered; give quant or bits")
    method, notes = method.lower(), [f"Weights are in the checkpoint's {method} format."]
    matching = Matching.WHOLE if method == "compressed-tensors" else Matching.PARTS
    excluded = names(next(filter(None, map(described.get, _EXCLUSION_KEYS)), None), matching)
    if method in GROUP_READERS:
        groups = GROUP_READERS[method](described)
    else:
        groups = [(["Linear"], READERS[method](described))]
    dropped = method if method in ("bitsandbytes", "fbgemm_fp8") else ""
    if described.get("desc_act") and described.get("group_size") != -1:
        dropped = "GPTQ with desc_act"
    if described.get("config_groups") and not described.get("ignore"):
        notes.append(
            "The config lists no unquantized modules, so every matrix counts as quantized."
        )
    return WeightFormat(
        layout=next((layout for targets, layout in groups if "Linear" in targets), None),
        experts_only=method == "mxfp4",
        excluded=excluded,
        notes=tuple(notes),
        named=tuple((names(t, matching), layout) for t, layout in groups if t != ["Linear"]),
        method=method,
        cache_bits=_cache_bits(described) if method in GROUP_READERS else 16,
        dropped_by_vllm=dropped,
    )


def _cache_bits(described: Fields) -> int | None:
    scheme = described.get("kv_cache_scheme") or described.get("kv_cache_quant_algo")
    if isinstance(scheme, dict):
        scheme = f"{'FP' if scheme.get('type') == 'float' else 'INT'}{scheme.get('num_bits')}"
    return 8 if str(scheme).upper() == "FP8" else None if scheme else 16

"""A transformers model made ready for a recipe, with random weights."""

from typing import Any

import torch

from roofproof.compat.bitsandbytes_import import import_bitsandbytes
from roofproof.harness.errors import require
from roofproof.properties.oracles.adapters import with_adapters
from roofproof.properties.oracles.asking import cached_oracle
from roofproof.properties.oracles.forward import with_fixed_rope
from roofproof.properties.oracles.models import build_with_experts_as
from roofproof.properties.oracles.multimodal import is_only_multimodal, without_encoders
from roofproof.spec.questions import Config
from roofproof.spec.recipe import ALL_LINEAR, Recipe


def bitsandbytes() -> Any:
    library = import_bitsandbytes()
    require(library, "it needs bitsandbytes, which comes with the extra roofproof[qlora]")
    return library


def on_meta(config: Config, recipe: Recipe) -> Any:
    return make_trainable(causal_model(config, recipe), recipe)


def causal_model(config: Config, recipe: Recipe) -> Any:
    """The language model alone, with its head and its loss."""
    dtype = torch.bfloat16 if recipe.precision == "bf16" else torch.float32
    if is_only_multimodal(config):
        return without_encoders(with_fixed_rope(config), dtype)
    model = build_with_experts_as("grouped_mm", with_fixed_rope(config), dtype)
    require(hasattr(model, "loss_function"), "transformers offers this model no loss of its own")
    return model


@cached_oracle
def needs_eager_attention(config: Config) -> bool:
    return _has_no_sdpa(causal_model(config, Recipe()))


def _has_no_sdpa(model: Any) -> bool:
    return not model._supports_sdpa and model.config.model_type != "gemma2"


def make_trainable(model: Any, recipe: Recipe) -> Any:
    if not recipe.eager_attention:
        _use_flash_attention(model)
    if recipe.checkpointing:
        renamed = getattr(model, "activation_checkpointing_enable", None)
        (renamed or model.gradient_checkpointing_enable)({"use_reentrant": False})
    if recipe.uses_fsdp and recipe.precision == "bf16":
        _use_one_dtype(model)
    if recipe.method == "qlora":
        _use_four_bit_matrices(model)
    if recipe.method != "full":
        with_adapters(model, recipe.rank, _module_names(model, recipe))  # it changes `model`
    return model.train()


def materialize(model: Any, device: str, *, random: bool) -> None:
    """One tensor at a time, so that QLoRA never holds the whole model at 16 bits. Ties are kept."""
    made: dict[torch.Tensor, torch.Tensor] = {}
    for module in model.modules():
        for table in (module._parameters, module._buffers):
            for name, old in table.items():
                if old is not None and old not in made:
                    made[old] = _materialized(module, old, device, random)
                table[name] = None if old is None else made[old]


def _materialized(module: Any, old: torch.Tensor, device: str, random: bool) -> torch.Tensor:
    new = torch.empty(old.shape, dtype=old.dtype, device=device)
    if random:
        new.normal_(0, 0.02) if new.is_floating_point() else new.zero_()
    if not isinstance(old, torch.nn.Parameter):
        return new
    if type(old).__name__ != "Params4bit":
        return torch.nn.Parameter(new, old.requires_grad)
    packed, module.quant_state = bitsandbytes().functional.quantize_4bit(
        new, compress_statistics=True, quant_type="nf4"
    )
    weight = torch.nn.Parameter(packed, requires_grad=False)
    weight.__dict__["quant_state"] = module.quant_state
    return weight


def _use_flash_attention(model: Any) -> None:
    for module in model.modules():
        # SDPA cannot cap Gemma 2's scores. FlashAttention can, in the same memory.
        if getattr(module, "attn_logit_softcapping", None):
            module.attn_logit_softcapping = None
    refusal = f"transformers has no SDPA for {model.config.model_type}; pass --eager-attention"
    require(not _has_no_sdpa(model), refusal)
    model.config._attn_implementation = "sdpa"


def _use_one_dtype(model: Any) -> None:
    """FSDP refuses a layer that trains weights of two types, and some routers are made in fp32."""
    for weight in model.parameters():
        weight.data = weight.data.to(torch.bfloat16)


def _use_four_bit_matrices(model: Any) -> None:
    """As loading in 4 bits does: every Linear, or GPT-2's Conv1D, but the head."""
    from transformers.pytorch_utils import Conv1D

    for name, module in list(model.named_modules()):
        if (
            type(module) in (torch.nn.Linear, Conv1D)
            and module is not model.get_output_embeddings()
        ):
            weight = module.weight.data.T if type(module) is Conv1D else module.weight.data
            sizes = weight.shape[1], weight.shape[0]
            packed = bitsandbytes().nn.Linear4bit(
                *sizes, module.bias is not None, torch.bfloat16, quant_type="nf4", device="meta"
            )
            packed.weight.data, packed.bias = weight, module.bias
            model.set_submodule(name, packed)
    model.is_loaded_in_4bit = True


def _module_names(model: Any, recipe: Recipe) -> str:
    """`q` is short for `q_proj`."""
    listed = recipe.targets.split(",") if isinstance(recipe.targets, str) else recipe.targets
    wanted = {name.strip().lower() for name in listed}
    if ALL_LINEAR in wanted:
        return ALL_LINEAR
    linear = (name for name, module in model.named_modules() if not any(module.children()))
    names = {name.rpartition(".")[2] for name in linear}
    found = {n for n in names if {n.lower(), n.lower().removesuffix("_proj")} & wanted}
    unknown = wanted - {n.lower().removesuffix(end) for n in found for end in ("", "_proj")}
    require(found and not unknown - {""}, f"the model has no target {', '.join(sorted(unknown))}")
    return ",".join(sorted(found))

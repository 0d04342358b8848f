"""What peft trains, and where else in a model an adapter could sit."""

import re
from collections import Counter
from typing import Any, NamedTuple

import torch

from roofproof.compat.bitsandbytes_import import import_bitsandbytes
from roofproof.properties.oracles.asking import cached_oracle
from roofproof.properties.oracles.models import build, text_config
from roofproof.spec.questions import Config

_MIXER_CLASSES = "Attention|DeltaNet|[MB]amba.*Mixer"
_ROUTER_WEIGHTS = r"router|\.gate\.weight"
_PEFT_REFUSES_OUT_PROJ = ("mamba", "mamba2", "falcon_mamba", "falcon_h1", "nemotron_h")


class AdapterSites(NamedTuple):
    """The parameters of adapters of rank 1, by the matrices that they sit beside."""

    mixers: int  # attention, and recurrent layers
    other_matrices: int  # dense MLPs, shared experts and the like, but not the head
    routers: int
    separate_experts: int  # with each expert's gate and up as two matrices
    fused_experts: int  # with them as one, as transformers stores them
    refused: int  # the part of `mixers` that peft will not adapt, so that all-linear fails


def with_adapters(model: Any, rank: int, targets: str = "all-linear") -> Any:
    """`targets` is all-linear, or module names with commas between them."""
    import_bitsandbytes()  # before peft does
    from peft import LoraConfig, get_peft_model

    modules = targets if targets == "all-linear" else targets.split(",")
    with torch.device("meta"):
        return get_peft_model(
            model, LoraConfig(r=rank, lora_alpha=2 * rank, target_modules=modules)
        )


@cached_oracle
def adapter_parameters(config: Config, rank: int, targets: str = "all-linear") -> int:
    model = with_adapters(build(config), rank, targets)
    return sum(p.numel() for p in model.parameters() if p.requires_grad)


def peft_refuses_all_linear(config: Config) -> bool:
    return text_config(config).model_type in _PEFT_REFUSES_OUT_PROJ


@cached_oracle
def adapter_sites(config: Config) -> AdapterSites:
    from transformers.pytorch_utils import Conv1D

    model, edges = build(config), Counter[str]()
    mixers = (each for each in model.modules() if re.search(_MIXER_CLASSES, type(each).__name__))
    # A whole layer may have such a name too.
    in_mixers = {part for each in mixers if not hasattr(each, "mlp") for part in each.modules()}
    for name, weight in model.named_parameters():
        path = name.rpartition(".")[0]
        module = model.get_submodule(path)
        is_linear = isinstance(module, torch.nn.Linear | Conv1D) and weight.dim() == 2
        own = sum(weight.shape[-2:])
        if ".experts." in name and (is_linear or weight.dim() == 3):
            count = 1 if is_linear else len(weight)
            edges["fused_experts"] += count * own
            if name.endswith("gate_up_proj"):
                own = 2 * sum(module.down_proj.shape[-2:])
            edges["separate_experts"] += count * own
        elif re.search(_ROUTER_WEIGHTS, name) and weight.dim() == 2:
            edges["routers"] += own
        elif is_linear and module is not model.get_output_embeddings():
            edges["mixers" if module in in_mixers else "other_matrices"] += own
            if path.endswith("out_proj") and peft_refuses_all_linear(config):
                edges["refused"] += own
    return AdapterSites(*(edges[site] for site in AdapterSites._fields))

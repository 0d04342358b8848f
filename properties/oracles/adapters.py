"""What peft trains."""

from typing import Any

import torch

from roofproof.compat.bitsandbytes_import import import_bitsandbytes
from roofproof.properties.oracles.asking import cached_oracle
from roofproof.properties.oracles.models import build
from roofproof.spec.questions import Config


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

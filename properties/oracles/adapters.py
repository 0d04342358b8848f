"""What peft trains."""

import functools
import importlib.util
import logging
import sys
from typing import Any

import torch

from roofproof.properties.oracles.models import build, remembered
from roofproof.spec.questions import Config


@functools.cache
def import_bitsandbytes() -> Any:
    """None if it is absent. On some CPUs its import would fetch a kernel's code from the hub."""
    if not importlib.util.find_spec("bitsandbytes"):
        return None
    logging.getLogger("bitsandbytes.backends.cpu.ops").setLevel(logging.ERROR)
    loaded = sys.modules.get("kernels")
    sys.modules["kernels"] = None  # type: ignore[assignment]  # so that importing it fails
    try:
        return importlib.import_module("bitsandbytes")
    finally:
        del sys.modules["kernels"]
        sys.modules.update({"kernels": loaded} if loaded else {})


def with_adapters(model: Any, rank: int, targets: str = "all-linear") -> Any:
    """`targets` is all-linear, or module names with commas between them."""
    import_bitsandbytes()  # before peft does
    from peft import LoraConfig, get_peft_model

    modules = targets if targets == "all-linear" else targets.split(",")
    with torch.device("meta"):
        return get_peft_model(
            model, LoraConfig(r=rank, lora_alpha=2 * rank, target_modules=modules)
        )


@remembered
def adapter_parameters(config: Config, rank: int, targets: str = "all-linear") -> int:
    model = with_adapters(build(config), rank, targets)
    return sum(p.numel() for p in model.parameters() if p.requires_grad)

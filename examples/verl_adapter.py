"""verl as a calculator: roofproof check --calculator examples/verl_adapter.py"""

import importlib.metadata
import importlib.util
import json
import math
import sys
import tempfile
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import torch
import transformers

from roofproof.spec.cards import find_card


def load() -> Any:
    """The one module, because the package needs Ray. It is told that it runs on a CPU."""
    path = importlib.metadata.distribution("verl").locate_file("verl/utils/flops_counter.py")
    spec: Any = importlib.util.spec_from_file_location("verl_flops_counter", str(path))
    module = importlib.util.module_from_spec(spec)
    stub: Any = SimpleNamespace(get_torch_device=lambda: torch.cpu)
    sys.modules.setdefault("verl.utils.device", stub)
    try:
        spec.loader.exec_module(module)
    finally:
        if sys.modules["verl.utils.device"] is stub:
            del sys.modules["verl.utils.device"]
    return module


verl = load()


def training_flops(config: dict[str, Any], tokens: int, *, causal: bool = True) -> float:
    if not causal:
        raise NotImplementedError("it halves the attention square")
    if config.get("model_type") not in verl.ESTIMATE_FUNC:
        raise NotImplementedError("it warns, and reports an MFU of 0")
    if config["model_type"] not in transformers.CONFIG_MAPPING:
        raise NotImplementedError("the config needs remote code")
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "config.json").write_text(json.dumps(config), encoding="utf-8")
        loaded = transformers.AutoConfig.from_pretrained(folder, trust_remote_code=False)
    teraflops, _ = verl.FlopsCounter(loaded).estimate_flops([tokens], delta_time=1)
    return float(teraflops * 1e12)


def peak_flops(gpu: str, dtype: str) -> float:
    name = find_card(gpu).name.upper().replace("-", " ")  # as in the driver's name for it
    teraflops = verl.get_device_flops("T", device_name=name)
    if dtype != "bf16" or math.isinf(teraflops):
        raise NotImplementedError(f"it has no {dtype} figure for the {name}")
    return float(teraflops * 1e12)

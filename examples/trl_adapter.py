"""TRL as a calculator: roofproof check --calculator examples/trl_adapter.py"""

import builtins
import importlib.metadata
import importlib.util
import json
import tempfile
from pathlib import Path
from typing import Any
from unittest.mock import MagicMock

import torch
import transformers

from roofproof.spec.cards import find_card


def import_or_stub(name: str, scope: Any, local: Any, names: Any, level: int) -> Any:
    """The formula needs none of these, nor the rest of TRL, which is imported relatively."""
    unused = level > 0 or name in ("comet_ml", "datasets", "pandas", "peft")
    return MagicMock() if unused else __import__(name, scope, local, names, level)


def load() -> Any:
    """The one module, with stubs that no other module sees."""
    path = importlib.metadata.distribution("trl").locate_file("trl/trainer/utils.py")
    spec: Any = importlib.util.spec_from_file_location("trl_trainer_utils", str(path))
    module = importlib.util.module_from_spec(spec)
    vars(module)["__builtins__"] = vars(builtins) | {"__import__": import_or_stub}
    spec.loader.exec_module(module)
    return module


trl = load()


def training_flops(config: dict[str, Any], tokens: int, *, causal: bool = True) -> float:
    if causal:
        raise NotImplementedError("it counts the full attention square")
    if config.get("model_type", "") not in transformers.CONFIG_MAPPING:
        raise NotImplementedError("the config needs remote code")
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "config.json").write_text(json.dumps(config), encoding="utf-8")
        loaded = transformers.AutoConfig.from_pretrained(folder, trust_remote_code=False)
    text = loaded.get_text_config()
    if text.model_type not in trl._FLOPS_PER_TOKEN_MODEL_TYPES:  # before a model is built for it
        raise NotImplementedError("it reports no MFU")
    builder: Any = transformers.AutoModelForImageTextToText
    if type(loaded) in transformers.MODEL_FOR_CAUSAL_LM_MAPPING:
        builder = transformers.AutoModelForCausalLM
    elif text is loaded:
        raise NotImplementedError("transformers has no model with a head for this config")
    with torch.device("meta"):  # it counts the model's own weights
        model = builder.from_config(loaded)
    return float(trl.compute_flops_per_token(model, tokens) * tokens)


def peak_flops(gpu: str, dtype: str) -> float:
    name = find_card(gpu).name.upper().replace("-", " ")  # as in the driver's name for it
    flops = trl.get_peak_flops(name, "bfloat16") if dtype == "bf16" else None
    if flops is None:
        raise NotImplementedError(f"it has no {dtype} figure for the {name}")
    return float(flops)

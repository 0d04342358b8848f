"""NeMo Automodel as a calculator: roofproof check --calculator examples/nemo_automodel_adapter.py

Only its two FLOP modules are loaded: importing the package patches transformers, the oracle.
"""

import importlib.metadata
import importlib.util
import json
import math
import re
import sys
import tempfile
from pathlib import Path
from typing import Any

import transformers

from roofproof.spec.cards import find_card

SITE = Path(str(importlib.metadata.distribution("nemo-automodel").locate_file("")))
REGISTRY = (SITE / "nemo_automodel/_transformers/registry.py").read_text(encoding="utf-8")
# For these model types its trainer uses a config class of its own, which needs the package.
OWN_CONFIGS = re.findall(r'"(\w+)": \(\s*"nemo_automodel[\w.]+",\s*"\w+Config"', REGISTRY)


def load(name: str) -> Any:
    if name not in sys.modules:
        path = SITE / f"{name.replace('.', '/')}.py"
        spec: Any = importlib.util.spec_from_file_location(name, path)
        sys.modules[name] = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(sys.modules[name])
    return sys.modules[name]


load("nemo_automodel.components.utils.flops_utils")  # which the next one imports
mfu = load("nemo_automodel._transformers.mfu")


def training_flops(config: dict[str, Any], tokens: int, *, causal: bool = True) -> float:
    if not causal:
        raise NotImplementedError("it halves the attention square")
    model_type = config.get("model_type", "")
    if model_type in OWN_CONFIGS or model_type not in transformers.CONFIG_MAPPING:
        raise NotImplementedError("the config needs a class from outside transformers")
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "config.json").write_text(json.dumps(config), encoding="utf-8")
        loaded = transformers.AutoConfig.from_pretrained(folder, trust_remote_code=False)
    flops = mfu.AutoMFU.from_config(loaded, device="CPU").get_flops((1, tokens))
    if flops is None:
        raise NotImplementedError("it reports no MFU")
    return float(flops)


def peak_flops(gpu: str, dtype: str) -> float:
    name = find_card(gpu).name.upper().replace("-", " ")  # as in the driver's name for it
    teraflops = mfu.get_device_flops("T", device_name=name)
    if dtype != "bf16" or math.isinf(teraflops):
        raise NotImplementedError(f"it has no {dtype} figure for the {name}")
    return float(teraflops * 1e12)

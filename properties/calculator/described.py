"""What a checkpoint's `quantization_config` says about the size of its weights."""

import fnmatch
import math
import re
from collections.abc import Iterator, Mapping
from typing import Any

from roofproof.contracts.calculator import Band
from roofproof.harness.errors import NotApplicableError
from roofproof.properties import oracles
from roofproof.properties.calculator import tensors
from roofproof.properties.oracles.weights import inventory
from roofproof.properties.strategies.workloads import SCALE_BITS
from roofproof.spec.questions import Config

Description = Mapping[str, Any]

_BITS = {"fp8": 8, "fbgemm_fp8": 8, "nvfp4": 4, "mxfp4": 4}
_LISTS = (
    "ignore",
    "ignored_layers",
    "exclude_modules",
    "modules_to_not_convert",
    "llm_int8_skip_modules",
)
# Parts outside the language model's layers, and those that are counted either way.
_OF_NO_EFFECT = r"vis(ion|ual)|audio|multi_modal|mtp|lm_head|embed|norm|bias|router|gate\W*$"
_PREFIXES = ("model.", "language_model.model.", "model.language_model.")


class UnknownFormatError(NotApplicableError):
    pass


def description_of(config: Config) -> Description | None:
    for source in (config, config.get("text_config") or {}):
        if described := source.get("quantization_config") or source.get("compression_config"):
            return dict(described)
    return None


def savings(config: Config, described: Description, *, of_one_token: bool) -> Iterator[Band]:
    """The bytes saved against 16 bits, with the head at 16 bits or quantized too."""
    bits, scale_bits = _bits(described)
    shapes = inventory(config).shapes
    matrices = [name for name, shape in shapes.items() if len(shape) > 1 and _in_a_layer(name)]
    quantized = set(matrices) - _listed(matrices, described)
    if described.get("quant_method") == "mxfp4" and oracles.has_experts(config):
        quantized = {name for name in quantized if ".experts." in name}
    picks = oracles.setting(config, "num_experts_per_tok", "top_k_experts")

    def size(name: str) -> float:
        share = picks / shapes[name][0] if of_one_token and ".experts." in name else 1
        return share * math.prod(shapes[name])

    at_most = sum(map(size, quantized))
    surely = sum(size(name) for name in quantized if not tensors.may_stay_wide(name))
    for head in (0, tensors.head(config)):
        least, most = (surely + head) * (16 - bits - scale_bits), (at_most + head) * (16 - bits)
        yield Band(least / 8, most / 8)


def _bits(described: Description) -> tuple[int, float]:
    """Of each value: its own, and the most that its scales may add."""
    method = described.get("quant_method")
    schemes = list((described.get("config_groups") or {}).values())
    bits, group = _BITS.get(str(described.get("quant_algo") or method).lower()), None
    if len(schemes) == 1 and schemes[0].get("targets") == ["Linear"]:
        weights = schemes[0].get("weights") or {}
        bits, group = weights.get("num_bits"), weights.get("group_size")
    elif method in ("awq", "gptq") and not described.get("dynamic"):
        bits, group = described.get("bits"), described.get("group_size")
    elif method == "bitsandbytes":
        bits = 4 if described.get("load_in_4bit") else 8
    if not bits or len(schemes) > 1 or described.get("sparsity_config"):
        raise UnknownFormatError(f"no law can size its {method} format")
    return bits, max(SCALE_BITS, 32 / group if group and group > 0 else 0)


def _listed(matrices: list[str], described: Description) -> set[str]:
    """The matrices that it keeps at 16 bits."""
    listed = set()
    is_by_whole_names = described.get("quant_method") == "compressed-tensors"
    by_module = {_in_a_layer(name.removesuffix(".weight")): name for name in matrices}
    for entry in (entry for key in _LISTS for entry in described.get(key) or ()):
        if re.search(_OF_NO_EFFECT, entry):
            continue
        named = {
            name for module, name in by_module.items() if _names(entry, module, is_by_whole_names)
        }
        if not named:
            raise UnknownFormatError(f"transformers has no matrix for its unquantized {entry!r}")
        listed |= named
    return listed


def _names(entry: str, module: str, is_by_whole_names: bool) -> bool:
    if entry.startswith("re:"):
        return any(re.match(entry.removeprefix("re:"), prefix + module) for prefix in _PREFIXES)
    pattern = _in_a_layer(entry) or f"*.{entry}"
    patterns = [pattern] if is_by_whole_names else [pattern, f"{pattern}.*"]
    return any(fnmatch.fnmatchcase(module, each) for each in patterns)


def _in_a_layer(path: str) -> str:
    """The path from the list of layers on, or nothing. Checkpoints differ on what comes before."""
    found = re.search(r"\b(layers|h|blocks)\..*", path)
    return found[0] if found else ""

"""The files and the arguments by which vLLM learns a weight format."""

from typing import Any, NamedTuple

from roofproof.harness.errors import NotApplicableError
from roofproof.properties.oracles.models import unquantized
from roofproof.spec.questions import Config

# vLLM quantizes these while it loads. It has the others only from a checkpoint.
_WHILE_LOADING = {"fp8": "fp8_per_tensor", "fp8-block": "fp8_per_block"}
_ENCODERS = ["visual", "vision_tower", "vision_model", "audio_tower", "multi_modal_projector"]
_INT8 = {"num_bits": 8, "type": "int", "strategy": "channel", "symmetric": True}
DESCRIPTIONS: dict[str, dict[str, Any]] = {
    "awq": {
        "quant_method": "awq",
        "bits": 4,
        "group_size": 128,
        "zero_point": True,
        "version": "gemm",
        "modules_to_not_convert": _ENCODERS,
    },
    "gptq": {"quant_method": "gptq", "bits": 4, "group_size": 128, "sym": True, "desc_act": False},
    "int8": {
        "quant_method": "compressed-tensors",
        "format": "int-quantized",
        "config_groups": {
            "group_0": {
                "targets": ["Linear"],
                "weights": _INT8,
                "input_activations": _INT8 | {"strategy": "token", "dynamic": True},
            }
        },
        "ignore": ["lm_head", *(f"re:.*{name}.*" for name in _ENCODERS)],
    },
    "mxfp4": {"quant_method": "mxfp4"},
    "nvfp4": {
        "quant_method": "modelopt",
        "quant_algo": "NVFP4",
        "kv_cache_quant_algo": None,
        "group_size": 16,
        "exclude_modules": ["lm_head", *(f"*{name}*" for name in _ENCODERS)],
    },
}
_SIDE_FILE_KEYS = {"exclude_modules", "kv_cache_quant_algo"}


class Checkpoint(NamedTuple):
    files: dict[str, Any]  # JSON, by file name
    quantization: str | None  # vLLM's argument of that name


def checkpoint_of(config: Config, bits: int | None, quant: str | None) -> Checkpoint:
    if bits not in (None, 16):
        raise NotApplicableError(f"vLLM has no ideal {bits}-bit format; name a real one")
    if quant not in (None, *_WHILE_LOADING, *DESCRIPTIONS):
        raise NotApplicableError(f"vLLM has no equivalent of the format {quant}")
    own = unquantized(config) if bits or quant else dict(config)
    if quant in DESCRIPTIONS:
        own["quantization_config"] = DESCRIPTIONS[quant]
    return Checkpoint(_files(own), _WHILE_LOADING.get(quant or ""))


def _files(config: dict[str, Any]) -> dict[str, Any]:
    """`load_config` folds ModelOpt's side file into the config. vLLM reads those keys only from
    the file, so they go back there."""
    described = dict(config.get("quantization_config") or {})
    if described.pop("quant_method", None) != "modelopt" or not _SIDE_FILE_KEYS & set(described):
        return {"config.json": config}
    beside = {"producer": {"name": "modelopt"}, "quantization": described}
    return {"config.json": unquantized(config), "hf_quant_config.json": beside}

"""Finds the config that a user means by MODEL."""

import os
import re
from pathlib import Path
from typing import Any

from roofproof.spec.arguments import show, suggestion
from roofproof.spec.errors import BadInputError
from roofproof.spec.files import read_json
from roofproof.spec.presets import PRESETS, preset

CONFIG_FILE = "config.json"
_MODELOPT_FILE = "hf_quant_config.json"  # where ModelOpt describes its format
_HUB_ID = r"\w[\w.-]*/\w[\w.-]*(@\S+)?"


def load_config(model: str | os.PathLike[str]) -> dict[str, Any]:
    """A preset, a config.json, a folder that holds one, or a hub id (org/name[@revision])."""
    if isinstance(model, str) and model.lower() in PRESETS:
        return preset(model)
    name = os.fspath(model)
    if is_hub_id(name):
        from roofproof.hub import download_config, download_if_present

        config = read_json(download_config(name))
        is_described = config.get("quantization_config")
        return config if is_described else _with(config, download_if_present(name, _MODELOPT_FILE))
    path = Path(os.path.expanduser(name))  # noqa: PTH111 - Path's raises for an unknown user
    if name and os.path.isdir(path):  # noqa: PTH112 - Path.is_dir raises for an overlong name
        path /= CONFIG_FILE
    if path.name == CONFIG_FILE:
        return _with_its_quantization(path)
    if (name and os.path.lexists(path)) or len(path.parts) > 1 or path.suffix == ".json":
        return read_json(path)
    raise BadInputError(
        f"{show(name)} is no preset, file, folder or hub id (org/name); {suggestion(name, PRESETS)}"
    )


def load_configs(model: str) -> dict[str, dict[str, Any]]:
    """As `load_config`, but a folder may also hold many configs, or many models' folders."""
    folder = Path(os.path.expanduser(model))  # noqa: PTH111
    if model.lower() in PRESETS or not os.path.isdir(folder) or (folder / CONFIG_FILE).exists():  # noqa: PTH112
        return {model: load_config(model)}
    files = sorted([*folder.glob("*.json"), *folder.glob(f"*/{CONFIG_FILE}")])
    if not files:
        raise BadInputError(f"the folder {model} holds no {CONFIG_FILE} and no other .json file")
    return {str(file): load_config(file) for file in files}


def _with_its_quantization(path: Path) -> dict[str, Any]:
    beside = path.with_name(_MODELOPT_FILE)
    return _with(read_json(path), beside if beside.exists() else None)


def _with(config: dict[str, Any], modelopt_file: str | Path | None) -> dict[str, Any]:
    described = read_json(modelopt_file).get("quantization") if modelopt_file else None
    if isinstance(described, dict) and not config.get("quantization_config"):
        config["quantization_config"] = {"quant_method": "modelopt", **described}
    return config


def is_hub_id(model: str) -> bool:
    looks_like_one = re.fullmatch(_HUB_ID, model) and not model.endswith(".json")
    return bool(looks_like_one) and not os.path.lexists(model)

"""A config.json as transformers reads it, and the model that it builds on the meta device."""

import copy
import functools
import json
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any, Concatenate, NamedTuple, ParamSpec, TypeVar

import torch

from roofproof.properties.harness.declaration import require
from roofproof.spec.calculator import Config

_Arguments = ParamSpec("_Arguments")
_Result = TypeVar("_Result")


def remembered(
    oracle: Callable[Concatenate[Config, _Arguments], _Result],
) -> Callable[Concatenate[Config, _Arguments], _Result]:
    """Several laws and subjects ask about the same configs."""

    @functools.lru_cache(maxsize=512)
    def by_text(text: str, *arguments: Any, **options: Any) -> _Result:
        return oracle(json.loads(text), *arguments, **options)

    def by_config(config: Config, /, *arguments: Any, **options: Any) -> _Result:
        return by_text(json.dumps(config, sort_keys=True), *arguments, **options)

    return functools.wraps(oracle)(by_config)


@remembered
def read_config(config: Config) -> Any:
    import transformers

    transformers.logging.set_verbosity_error()
    model_type = config.get("model_type")
    built_in = isinstance(model_type, str) and model_type in transformers.CONFIG_MAPPING
    require(built_in, f"transformers has no class for model_type {model_type!r}")
    # Remote code never runs, and quantization changes how tensors are stored but not which.
    kept = {k: v for k, v in config.items() if k not in ("auto_map", "quantization_config")}
    with tempfile.TemporaryDirectory() as folder:  # as a file: loading applies rules of its own
        Path(folder, "config.json").write_text(json.dumps(kept), encoding="utf-8")
        return transformers.AutoConfig.from_pretrained(folder, trust_remote_code=False)


def build(config: Config, attention: str = "eager", dtype: torch.dtype = torch.bfloat16) -> Any:
    """A fresh language model with its head, and with no storage behind its tensors."""
    from transformers import AutoModelForCausalLM

    with torch.device("meta"):
        return AutoModelForCausalLM.from_config(
            copy.deepcopy(read_config(config)), dtype=dtype, attn_implementation=attention
        )


class Dimensions(NamedTuple):
    hidden: int
    layers: int
    vocabulary: int
    mlp_width: int
    heads: int
    kv_heads: int
    head_dim: int
    window: int | None


def dimensions(config: Config) -> Dimensions:
    """With transformers' defaults filled in."""
    read = read_config(config)
    return Dimensions(
        read.hidden_size,
        read.num_hidden_layers,
        read.vocab_size,
        read.intermediate_size,
        read.num_attention_heads,
        read.num_key_value_heads,
        getattr(read, "head_dim", None) or read.hidden_size // read.num_attention_heads,
        getattr(read, "sliding_window", None),
    )


def parameters(config: Config) -> int:
    return _counts(config)[0]


def table_parameters(config: Config) -> int:
    """The embedding and the output head; once if they are tied."""
    return _counts(config)[1]


@remembered
def _counts(config: Config) -> tuple[int, int]:
    model = build(config)
    tables = {model.get_input_embeddings().weight, model.get_output_embeddings().weight}
    return sum(p.numel() for p in model.parameters()), sum(p.numel() for p in tables)

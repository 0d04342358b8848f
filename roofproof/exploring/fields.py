"""The fields of a config that a claim may name, and that `--set` may change."""

import contextlib
from collections.abc import Mapping
from typing import Any

from roofproof.impl.families import read_model
from roofproof.impl.model import Attention, Mlp, Model
from roofproof.properties.strategies.families import FAMILIES
from roofproof.properties.strategies.keys import omitted
from roofproof.spec.errors import BadInputError, NotCoveredError
from roofproof.spec.questions import Config

USUAL_FIELDS = (
    *("model_type", "hidden_size", "intermediate_size", "num_hidden_layers", "vocab_size"),
    *("num_attention_heads", "num_key_value_heads", "head_dim", "tie_word_embeddings"),
    "sliding_window",
)
FIELDS_BY_FAMILY = {
    family: {
        key
        for key, drawn in {k: v for keys in steps for k, v in keys.items()}.items()
        if drawn is not omitted
    }
    | {"model_type"}
    for family, steps in FAMILIES.items()
}
FIELDS = set().union(*FIELDS_BY_FAMILY.values())


def model_of(config: Config) -> Model | None:
    """None for an invalid config, and for one that only transformers can read."""
    with contextlib.suppress(BadInputError):
        return read_model(config)
    return None


def is_invalid(config: Config) -> bool:
    try:
        read_model(config)
    except BadInputError as error:
        return not isinstance(error, NotCoveredError)
    return False


def fields_of(config: Config) -> dict[str, Any]:
    """The language model's fields. The usual ones are there even where the file omits them."""
    implied: dict[str, Any] = {}
    if model := model_of(config):
        layer = model.runs[0][0]
        implied = {"hidden_size": model.hidden, "vocab_size": model.vocabulary}
        implied |= {"num_hidden_layers": model.depth, "tie_word_embeddings": model.tied}
        if model.longest_context:
            implied["max_position_embeddings"] = model.longest_context
        if isinstance(layer.feed_forward, Mlp):
            implied["intermediate_size"] = layer.feed_forward.width
        if isinstance(layer.mixer, Attention):
            names = ("num_attention_heads", "num_key_value_heads", "head_dim")
            implied |= dict(zip(names, layer.mixer, strict=False))
    nested = config.get("text_config")
    given = {**config, **(nested if isinstance(nested, dict) else {})}
    given["model_type"] = config.get("model_type")
    return implied | {key: value for key, value in given.items() if value is not None}


def with_fields(config: Config, fields: Mapping[str, Any]) -> Config:
    nested = config.get("text_config")
    return {
        **config,
        **({"text_config": {**nested, **fields}} if isinstance(nested, dict) else fields),
    }

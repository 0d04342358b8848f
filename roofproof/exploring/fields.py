"""The fields of a config that a claim may name, and that `--set` may change."""

from collections.abc import Mapping, Sequence
from typing import Any

from roofproof.harness.settings import Example
from roofproof.impl.families import read_model
from roofproof.impl.model import Attention, Mlp, Model
from roofproof.properties.strategies.families import FAMILIES
from roofproof.properties.strategies.keys import Keys, omitted
from roofproof.spec.errors import BadInputError, NotCoveredError
from roofproof.spec.questions import Config

USUAL_FIELDS = (
    "model_type",
    "hidden_size",
    "intermediate_size",
    "num_hidden_layers",
    "vocab_size",
    "num_attention_heads",
    "num_key_value_heads",
    "head_dim",
    "tie_word_embeddings",
    "sliding_window",
)


def _generated_fields(steps: Sequence[Keys]) -> set[str]:
    """The keys that a family's generated configs can have. A later step may remove a key."""
    last_definitions = {name: key for step in steps for name, key in step.items()}
    return {"model_type"} | {name for name, key in last_definitions.items() if key is not omitted}


FIELDS_BY_FAMILY = {family: _generated_fields(steps) for family, steps in FAMILIES.items()}
FIELDS = set().union(*FIELDS_BY_FAMILY.values())


def model_of(config: Config) -> Model | None:
    """None for an invalid config, and for one that only transformers can read."""
    try:
        return read_model(config)
    except BadInputError:
        return None


def is_invalid(config: Config) -> bool:
    """A config that `impl` merely has no reader for is not invalid."""
    try:
        read_model(config)
    except BadInputError as error:
        return not isinstance(error, NotCoveredError)
    return False


def fields_of(config: Config) -> dict[str, Any]:
    """The language model's fields. The usual ones are there even where the file omits them."""
    written = dict(config)
    if isinstance(text_config := config.get("text_config"), dict):
        written |= text_config
    written["model_type"] = config.get("model_type")
    model = model_of(config)
    implied = _implied_fields(model) if model else {}
    return implied | {name: value for name, value in written.items() if value is not None}


def _implied_fields(model: Model) -> dict[str, Any]:
    fields: dict[str, Any] = {
        "hidden_size": model.hidden,
        "vocab_size": model.vocabulary,
        "num_hidden_layers": model.depth,
        "tie_word_embeddings": model.tied,
    }
    if model.longest_context:
        fields["max_position_embeddings"] = model.longest_context
    first_layer = model.runs[0][0]
    if isinstance(first_layer.feed_forward, Mlp):
        fields["intermediate_size"] = first_layer.feed_forward.width
    if isinstance(first_layer.mixer, Attention):
        fields["num_attention_heads"] = first_layer.mixer.heads
        fields["num_key_value_heads"] = first_layer.mixer.kv_heads
        fields["head_dim"] = first_layer.mixer.head_dim
    return fields


def inputs_of(example: Example) -> dict[str, Any]:
    """An example's variables and its model's fields, in one dict."""
    return fields_of(example["config"]) | example


def with_fields(config: Config, fields: Mapping[str, Any]) -> Config:
    """A copy with these fields changed. A multimodal config has them in its `text_config`."""
    if isinstance(text_config := config.get("text_config"), dict):
        return {**config, "text_config": {**text_config, **fields}}
    return {**config, **fields}

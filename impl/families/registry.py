"""Finds the reader for a model_type, and refuses keys that the reader would silently ignore."""

from collections.abc import Callable, Collection
from typing import Any, NamedTuple

from roofproof.impl.families.fields import EXPERT_COUNTS, Fields, as_object
from roofproof.impl.families.heads import with_its_head
from roofproof.impl.model import Model
from roofproof.spec.arguments import show
from roofproof.spec.errors import BadInputError, NoReaderError, NotCoveredError
from roofproof.spec.questions import Config

Defaults = dict[str, Any]
Reader = Callable[[Fields], Model]

_SHAPE_KEYS = (
    "vocab_size",
    "hidden_size",
    "intermediate_size",
    "num_hidden_layers",
    "num_attention_heads",
    "num_key_value_heads",
    "head_dim",
)
# Readers use Llama's names, and "experts". Each family honours some of these other spellings.
_SPELLINGS = {
    **dict.fromkeys(("n_embd", "n_embed", "d_model"), "hidden_size"),
    **dict.fromkeys(("n_layer", "n_layers", "num_layers"), "num_hidden_layers"),
    **dict.fromkeys(("n_head", "n_heads"), "num_attention_heads"),
    **dict.fromkeys(("num_kv_heads", "n_head_kv"), "num_key_value_heads"),
    **dict.fromkeys(("n_inner", "ffn_dim", "ffn_hidden_size"), "intermediate_size"),
    **dict.fromkeys(("n_positions", "max_seq_len"), "max_position_embeddings"),
    **dict.fromkeys(EXPERT_COUNTS, "experts"),
}
# These change the structure. A family that has no default for one does not model it.
_STRUCTURAL = {
    "add_cross_attention",
    "attention_chunk_size",
    "block_configs",
    "is_encoder_decoder",
    "kv_lora_rank",
    "kv_sharing_modes",
    "layer_types",
    "num_kv_shared_layers",
    "per_layer_config",
    "sliding_window",
    "text_config",
    "use_bidirectional_attention",
}


class Sizes(NamedTuple):
    """transformers' defaults for the keys in _SHAPE_KEYS. None where it derives the value."""

    vocab: int
    hidden: int
    mlp: int | None = None
    layers: int | None = None
    heads: int | None = None
    kv_heads: int | None = None
    head_dim: int | None = None


class Family(NamedTuple):
    reader: Reader
    defaults: Config
    spellings: Collection[str]


FAMILIES: dict[str, Family] = {}


def family(
    model_type: str,
    shape: tuple[int | None, ...] = (),
    spellings: str = "",
    *,
    also: str = "",
    **defaults: Any,
) -> Callable[[Reader], Reader]:
    """Registers a reader, with the values that transformers gives to omitted keys.

    `shape` is a `Sizes`. `spellings` lists the keys of _SPELLINGS that the family honours.
    `also` names a second model_type that is read in just the same way.
    """

    def register(reader: Reader) -> Reader:
        sizes = {key: size for key, size in zip(_SHAPE_KEYS, shape, strict=False) if size}
        for name in filter(None, (model_type, also)):
            FAMILIES[name] = Family(reader, sizes | defaults, spellings.split())
        return reader

    return register


def read_model(config: Config) -> Model:
    model_type = as_object("config", config).get("model_type")
    if not isinstance(model_type, str):
        raise BadInputError('the config must name its model_type, such as "llama"')
    if model_type not in FAMILIES:
        raise NoReaderError(f"model_type {show(model_type)} is not among the families covered")
    reader, defaults, spellings = FAMILIES[model_type]
    fields = Fields(config, defaults)
    if "text_config" in defaults:  # its keys are checked when its language model is read
        return with_its_head(reader(fields), config)
    for key in sorted(_STRUCTURAL.intersection(config).difference(defaults)):
        if _is_in_effect(config, key):
            raise NotCoveredError(f"{key} is not covered for {model_type} models")
    for key in sorted(
        _SPELLINGS.keys() & config.keys(), key=lambda key: (key not in spellings, key)
    ):
        fields = _respelled(fields, key, honoured=key in spellings)
    model = with_its_head(reader(fields), config)._replace(config=config)
    if omitted := [key for key in _SHAPE_KEYS[:5] if key in defaults and key not in fields.given]:
        note = (
            f"The config omits {', '.join(omitted)}, so transformers' {model_type} defaults apply."
        )
        return model._replace(assumptions=(*model.assumptions, note))
    return model


def _is_in_effect(config: Config, key: str) -> bool:
    value = config[key]
    if key == "layer_types" and isinstance(value, list):
        return any(kind != "full_attention" for kind in value) or bool(config.get("sliding_window"))
    return bool(value)


def _respelled(fields: Fields, key: str, honoured: bool) -> Fields:
    usual, value = _SPELLINGS[key], fields.get(key)
    if value is None or (value == fields.get(usual) and not honoured):
        return fields
    if honoured and key == "num_kv_heads":  # Falcon's own; it saves the usual key as well, derived
        return fields
    if honoured and fields.given.get(usual) in (None, value):
        return fields.changed(**{usual: fields.size(key, minimum=0 if usual == "experts" else 1)})
    if honoured:
        raise BadInputError(f"{key} ({show(value)}) contradicts another spelling of it; keep one")
    if usual == "max_position_embeddings" or not value:
        return fields
    raise NotCoveredError(
        f"{key} is not covered for {fields.get('model_type')} models: transformers would ignore it"
    )

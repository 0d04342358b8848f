"""A multimodal model is sized as its language model."""

from enum import Enum, auto

from roofproof.impl.families.fields import Fields, as_object
from roofproof.impl.families.registry import family, read_model
from roofproof.impl.model import Model
from roofproof.spec.errors import NotCoveredError

NOTE = "Only the language model is counted: no vision or audio encoder, and no image tokens."


class Tying(Enum):
    """Which config's tie_word_embeddings ties the head."""

    OUTER = auto()
    OUTER_TRUE_IF_OMITTED = auto()
    INNER = auto()
    EITHER = auto()
    NEITHER = auto()


def _wrapper(
    model_type: str, text_type: str, tying: Tying, *, any_text: bool = False, flat: bool = False
) -> None:
    """`any_text`: text_config may name another family. `flat`: older files have no text_config."""

    @family(model_type, text_config=None, tie_word_embeddings=tying is Tying.OUTER_TRUE_IF_OMITTED)
    def read(config: Fields) -> Model:
        text = config.get("text_config")
        if text is None and not flat:
            raise NotCoveredError(f"a {model_type} config is covered only with its text_config")
        text = dict(as_object("text_config", config.given if text is None else text))
        text["model_type"] = text.get("model_type", text_type) if any_text else text_type
        inner = read_model(text | {"architectures": None})  # the outer config names the head
        if inner.family != text["model_type"]:
            raise NotCoveredError(f"the text_config of a {model_type} model must be a text model's")
        reads_outer = tying not in (Tying.INNER, Tying.NEITHER)
        tied = reads_outer and config.optional_flag("tie_word_embeddings")
        tied |= tying in (Tying.INNER, Tying.EITHER) and inner.tied
        by_default = tied and not inner.tied and "tie_word_embeddings" not in config.given
        return inner._replace(
            after=(*inner.after[:-1], inner.after[-1]._replace(copies=0 if tied else 1)),
            assumptions=(NOTE, *inner.assumptions),
            tied_by_default=by_default and model_type == "mistral3",
        )


_wrapper("llava", "llama", Tying.EITHER, any_text=True)
_wrapper("mistral3", "mistral", Tying.OUTER_TRUE_IF_OMITTED, any_text=True)
_wrapper("gemma3", "gemma3_text", Tying.OUTER_TRUE_IF_OMITTED)
_wrapper("gemma4", "gemma4_text", Tying.OUTER_TRUE_IF_OMITTED)
_wrapper("llama4", "llama4_text", Tying.INNER)
_wrapper("mllama", "mllama_text_model", Tying.INNER)
_wrapper("muse_spark", "muse_spark_text", Tying.NEITHER)
_wrapper("qwen2_vl", "qwen2_vl_text", Tying.EITHER, flat=True)
_wrapper("qwen2_5_vl", "qwen2_5_vl_text", Tying.EITHER, flat=True)
_wrapper("qwen3_vl", "qwen3_vl_text", Tying.OUTER)
_wrapper("qwen3_vl_moe", "qwen3_vl_moe_text", Tying.OUTER)
_wrapper("qwen3_5", "qwen3_5_text", Tying.OUTER)
_wrapper("qwen3_5_moe", "qwen3_5_moe_text", Tying.OUTER)

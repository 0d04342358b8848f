"""A multimodal model is sized as its language model."""

from typing import Literal

from roofproof.impl.families.registry import family, read_model
from roofproof.impl.fields import Fields, as_object
from roofproof.impl.model import Model
from roofproof.spec.calculator import NotCoveredError

NOTE = "Only the language model is counted: no vision or audio tower, and no image tokens."
TIED_BY_DEFAULT = (
    "transformers ties the head because tie_word_embeddings is omitted, but the language model's "
    "own config does not, and checkpoints of this family often hold a separate head."
)
# Whose tie_word_embeddings counts: the outer config's (and its default), the inner's, or either.
Tying = Literal["outer", "outer, or tied", "inner", "either", "never"]


def _wrapper(model_type: str, text_type: str, tying: Tying, *, any_text: bool = False) -> None:
    @family(model_type, text_config=None, tie_word_embeddings=tying == "outer, or tied")
    def read(config: Fields) -> Model:
        text = config.get("text_config")
        if text is None and model_type in ("qwen2_vl", "qwen2_5_vl"):  # their older files are flat
            text = config.given
        if text is None:
            raise NotCoveredError(f"a {model_type} config is covered only with its text_config")
        text = dict(as_object("text_config", text))
        text["model_type"] = text.get("model_type", text_type) if any_text else text_type
        inner = read_model(text)
        if inner.family != text["model_type"]:
            raise NotCoveredError(f"the text_config of a {model_type} model must be a text model's")
        tied = tying not in ("inner", "never") and config.optional_flag("tie_word_embeddings")
        tied |= tying in ("inner", "either") and inner.tied
        notes = [NOTE]
        by_default = tied and not inner.tied and "tie_word_embeddings" not in config.given
        if by_default and model_type == "mistral3":
            notes.append(TIED_BY_DEFAULT)
        head = inner.after[-1]._replace(copies=0 if tied else 1)
        return inner._replace(after=(*inner.after[:-1], head), notes=(*notes, *inner.notes))


_wrapper("llava", "llama", "either", any_text=True)
_wrapper("mistral3", "mistral", "outer, or tied", any_text=True)
_wrapper("gemma3", "gemma3_text", "outer, or tied")
_wrapper("gemma4", "gemma4_text", "outer, or tied")
_wrapper("llama4", "llama4_text", "inner")
_wrapper("mllama", "mllama_text_model", "inner")
_wrapper("muse_spark", "muse_spark_text", "never")
_wrapper("qwen2_vl", "qwen2_vl_text", "either")
_wrapper("qwen2_5_vl", "qwen2_5_vl_text", "either")
_wrapper("qwen3_vl", "qwen3_vl_text", "outer")
_wrapper("qwen3_vl_moe", "qwen3_vl_moe_text", "outer")
_wrapper("qwen3_5", "qwen3_5_text", "outer")
_wrapper("qwen3_5_moe", "qwen3_5_moe_text", "outer")

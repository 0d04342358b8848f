"""Language models that transformers offers with a head only inside a multimodal model."""

import copy
from typing import Any

import torch

from roofproof.harness.errors import require
from roofproof.properties.oracles.models import read_config, read_text_config
from roofproof.properties.oracles.shapes import NoInitialValues
from roofproof.spec.questions import Config

_MAPPINGS = ("MODEL_FOR_IMAGE_TEXT_TO_TEXT_MAPPING", "MODEL_FOR_MULTIMODAL_LM_MAPPING")


def is_only_multimodal(config: Config) -> bool:
    import transformers

    text = read_text_config(config)
    has_a_head = type(text) in transformers.MODEL_FOR_CAUSAL_LM_MAPPING
    is_whole = type(text) is type(read_config(config))
    return not (has_a_head or is_whole or text.model_type == "mllama_text_model")


def without_encoders(config: Config, dtype: torch.dtype) -> Any:
    """Its own decoder and head, joined by the forward pass and the loss of a plain causal model."""
    import transformers

    class CausalModel(transformers.LlamaForCausalLM):
        def __init__(self, decoder: Any, head: Any) -> None:
            transformers.PreTrainedModel.__init__(self, transformers.LlamaConfig())
            self.config, self.model, self.lm_head = decoder.config, decoder, head
            self.loss_type = "ForCausalLM"
            self._supports_sdpa = decoder._supports_sdpa
            self._no_split_modules = decoder._no_split_modules

    whole = copy.deepcopy(read_config(config))
    if share := config.get("partial_rotary_factor"):  # a flat multimodal file loses it
        whole.get_text_config(decoder=True).rope_parameters["partial_rotary_factor"] = share
    mappings = (getattr(transformers, name, {}) for name in _MAPPINGS)
    kinds = [mapping[type(whole)] for mapping in mappings if type(whole) in mapping]
    require(kinds, "transformers offers this model no loss of its own")
    with torch.device("meta"), NoInitialValues():
        model = kinds[0]._from_config(whole, attn_implementation="eager", dtype=dtype)
    model = getattr(model, "thinker", model)  # an omni model's speech output is not trained
    return CausalModel(model.get_decoder(), model.get_output_embeddings())

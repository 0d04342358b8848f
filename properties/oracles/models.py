"""A config.json as transformers reads it, and the model that it builds on the meta device."""

import contextlib
import copy
import functools
import json
import tempfile
from pathlib import Path
from typing import Any, NamedTuple

import torch

from roofproof.compat.transformers_tracing import configs_are_not_printed
from roofproof.harness.errors import NoOracleError, require
from roofproof.properties.oracles.asking import oracle, remembered
from roofproof.properties.oracles.shapes import NoInitialValues
from roofproof.spec.questions import Config

_BUILT_AS = {"kimi_k2": "deepseek_v3"}
_GATED_ACTIVATIONS = ("silu", "gelu_pytorch_tanh")


@remembered
@oracle
def read_config(config: Config) -> Any:
    import transformers

    model_type = _BUILT_AS.get(str(config.get("model_type")), str(config.get("model_type")))
    if model_type not in transformers.CONFIG_MAPPING:
        raise NoOracleError(
            f"this version of transformers has no class for model_type {model_type!r}"
        )
    # Remote code never runs, and quantization changes how tensors are stored but not which.
    kept = {k: v for k, v in config.items() if k not in ("auto_map", "quantization_config")}
    with tempfile.TemporaryDirectory() as folder:  # as a file: loading applies rules of its own
        text = json.dumps(kept | {"model_type": model_type})
        Path(folder, "config.json").write_text(text, encoding="utf-8")
        with configs_are_not_printed.applied():
            return transformers.AutoConfig.from_pretrained(folder, trust_remote_code=False)


def build(
    config: Config, attention: str = "eager", dtype: torch.dtype = torch.bfloat16, **options: str
) -> Any:
    """A fresh language model with its head, and with no storage behind its tensors."""
    import transformers

    whole = copy.deepcopy(read_config(config))
    text = whole.get_text_config(decoder=True)
    settings = {"dtype": dtype, "attn_implementation": attention, **options}
    with torch.device("meta"), NoInitialValues():
        if text is not whole:
            text.tie_word_embeddings = _ties_its_head(whole)
        if text.model_type == "mllama_text_model":
            return transformers.MllamaForCausalLM._from_config(text, **settings)
        if type(text) in transformers.MODEL_FOR_CAUSAL_LM_MAPPING:
            return transformers.AutoModelForCausalLM.from_config(text, **settings)
        return _WithHead(transformers.AutoModel.from_config(text, **settings))


def shared_model(config: Config) -> Any:
    """As `build`, for those who change nothing. The last few are kept, for the next question."""
    return _shared_model(json.dumps(config, sort_keys=True))


@functools.lru_cache(maxsize=4)
def _shared_model(text: str) -> Any:
    # On the meta device, experts can run only as one batched product over the routed tokens.
    return build_with_experts_as("batched_mm", json.loads(text)).eval()


def build_with_experts_as(form: str, config: Config, dtype: torch.dtype = torch.bfloat16) -> Any:
    if has_experts(config):
        with contextlib.suppress(ValueError):  # a family whose experts have only the one form
            return build(config, dtype=dtype, experts_implementation=form)
    return build(config, dtype=dtype)


def _ties_its_head(multimodal: Any) -> bool:
    """Builds the whole model to see, with its encoders cut to one layer."""
    from transformers import AutoModelForImageTextToText

    small = copy.deepcopy(multimodal)
    for encoder in (getattr(small, name) for name in small.sub_configs if name != "text_config"):
        for depth in ("num_hidden_layers", "depth", "num_global_layers"):
            if getattr(encoder, depth, None):
                setattr(encoder, depth, 1)
    model = AutoModelForImageTextToText.from_config(small)
    return bool(model.get_input_embeddings().weight is model.get_output_embeddings().weight)


class _WithHead(torch.nn.Module):
    """For the text models that transformers offers only without a head."""

    def __init__(self, decoder: Any) -> None:
        super().__init__()
        self.model, self.config, embedding = decoder, decoder.config, decoder.get_input_embeddings()
        # Not a Linear, which peft would adapt here: it spares only a transformers model's head.
        self.lm_head = torch.nn.Embedding.from_pretrained(embedding.weight.clone(), freeze=False)
        if getattr(self.config, "tie_word_embeddings", False):
            self.lm_head.weight = embedding.weight

    def get_input_embeddings(self) -> Any:
        return self.model.get_input_embeddings()

    def get_output_embeddings(self) -> Any:
        return self.lm_head

    def forward(self, logits_to_keep: int, **inputs: Any) -> Any:
        output = self.model(**inputs)
        kept = output.last_hidden_state[:, -logits_to_keep:]
        return {**output, "logits": torch.nn.functional.linear(kept, self.lm_head.weight)}


class Dimensions(NamedTuple):
    hidden: int
    layers: int
    vocabulary: int
    mlp_width: int | None  # None unless every layer has one gated MLP
    heads: int
    kv_heads: int
    head_dim: int


@remembered
@oracle
def text_config(config: Config) -> Any:
    """With transformers' defaults filled in."""
    return read_config(config).get_text_config(decoder=True)


def setting(config: Config, *names: str) -> Any:
    """The first of these that the language model's config sets to something true, or None."""
    values = vars(text_config(config))
    return next(filter(None, map(values.get, names)), None)


def layer_types(config: Config) -> set[str]:
    return set(getattr(text_config(config), "layer_types", None) or ["full_attention"])


def is_recurrent(config: Config) -> bool:
    return "linear_attention" in layer_types(config) or "hybrid" in layer_types(config)


def has_experts(config: Config) -> bool:
    return bool(setting(config, "num_experts", "num_local_experts", "n_routed_experts"))


def has_feed_forward(config: Config) -> bool:
    """Mamba has none, and a Nemotron-H need not."""
    kinds = setting(config, "layers_block_type") if setting(config, "mamba_num_heads") else None
    if kinds is not None:
        return bool({"mlp", "moe"} & set(kinds))
    return not setting(config, "time_step_rank")


def window(config: Config) -> int | None:
    """The most tokens that some layer's cache holds, if any layer has such a limit."""
    listed = getattr(text_config(config), "layer_types", None)
    if listed and not layer_types(config) & {"sliding_attention", "chunked_attention"}:
        return None
    size: int | None = setting(config, "sliding_window", "attention_chunk_size")
    return size


def cache_stops_growing(config: Config) -> bool:
    listed = getattr(text_config(config), "layer_types", None)
    if not listed:
        return bool(window(config))
    return set(listed) <= {
        "sliding_attention",
        "chunked_attention",
        "linear_attention",
        "mlp",
        "moe",
    }


def dimensions(config: Config) -> Dimensions:
    """For a model whose layers all have the same ordinary attention."""
    read = text_config(config)
    alike = layer_types(config) <= {"full_attention", "sliding_attention", "chunked_attention"}
    alike &= not getattr(read, "is_heterogeneous", False) and hasattr(read, "num_key_value_heads")
    unusual = setting(config, "kv_lora_rank", "cross_attention_layers", "global_head_dim")
    require(
        alike and not unusual,
        "it applies only to models whose layers all have the same plain attention",
    )
    gated = setting(config, "hidden_act", "hidden_activation") in _GATED_ACTIVATIONS
    gated &= read.model_type != "starcoder2" and not has_experts(config)
    return Dimensions(
        read.hidden_size,
        read.num_hidden_layers,
        read.vocab_size,
        read.intermediate_size if gated else None,
        read.num_attention_heads,
        read.num_key_value_heads,
        getattr(read, "head_dim", None) or read.hidden_size // read.num_attention_heads,
    )

"""A config.json as transformers reads it, and the model that it builds on the meta device."""

import contextlib
import copy
import json
import tempfile
import warnings
from pathlib import Path
from typing import Any, NamedTuple

import torch

from roofproof.compat.transformers_tracing import configs_are_not_printed
from roofproof.harness.errors import NoOracleError, require
from roofproof.properties.oracles import cache
from roofproof.properties.oracles.asking import cached_oracle, kept_in_memory, oracle
from roofproof.properties.oracles.shapes import NoInitialValues
from roofproof.spec.questions import Config

_BUILT_AS = {"kimi_k2": "deepseek_v3"}
_GATED_ACTIVATIONS = ("silu", "gelu_pytorch_tanh")


@kept_in_memory(4096)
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
            loaded = transformers.AutoConfig.from_pretrained(folder, trust_remote_code=False)
    loaded.name_or_path = ""  # not the temporary folder's, which differs from run to run
    return loaded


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


@kept_in_memory(4)
def shared_model(config: Config) -> Any:
    """As `build`, for those who change nothing. The last few are kept, for the next question."""
    # On the meta device, experts can run only as one batched product over the routed tokens.
    return build_with_experts_as("batched_mm", config).eval()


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
    heads: int
    kv_heads: int
    head_dim: int


@oracle
def read_text_config(config: Config) -> Any:
    """transformers' own config object for the language model. `text_config` is quicker."""
    return read_config(config).get_text_config(decoder=True)


class _Attributes(NamedTuple):
    stored: dict[str, Any]  # those that the config object itself holds
    derived: dict[str, Any]  # its aliases, its properties and those of its class
    others: list[str]  # the names of those that are not plain data, or that raise when read


@cached_oracle
def _attributes(config: Config) -> _Attributes:
    text = read_text_config(config)
    stored = {name: value for name, value in vars(text).items() if cache.is_plain(value)}
    derived, others = {}, []
    for name in sorted({*dir(text), *text.attribute_map}):
        if name.startswith("_"):
            continue
        try:
            with warnings.catch_warnings(action="ignore"):  # some names are deprecated
                value = getattr(text, name)
        except AttributeError:
            continue
        except Exception:  # such as a size that differs from layer to layer
            others.append(name)
            continue
        if not cache.is_plain(value):
            others.append(name)
        elif name not in stored or stored[name] is not value:
            derived[name] = value
    return _Attributes(stored, derived, others)


class _TextConfig:
    """Reads like transformers' config object, which it loads only for what is not plain data."""

    def __init__(self, config: Config) -> None:
        self._config, self._attributes = config, _attributes(config)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__"):  # `copy` asks for these before there are any attributes
            raise AttributeError(name)
        stored, derived, others = self._attributes
        if name in others:
            return getattr(read_text_config(self._config), name)
        if name in derived:
            return derived[name]
        if name in stored:
            return stored[name]
        raise AttributeError(f"a {self.model_type} config has no attribute {name!r}")


def text_config(config: Config) -> Any:
    """The language model's config, with transformers' defaults filled in."""
    return _TextConfig(config)


def setting(config: Config, *names: str) -> Any:
    """The first of these that the language model's config sets to something true, or None."""
    stored, _, others = _attributes(config)
    if any(name in others and name not in stored for name in names):
        stored = vars(read_text_config(config))
    return next(filter(None, map(stored.get, names)), None)


def layer_types(config: Config) -> set[str]:
    return set(getattr(text_config(config), "layer_types", None) or ["full_attention"])


def attention_heads(config: Config) -> int:
    """0 for a model with no attention."""
    return int(setting(config, "num_attention_heads", "n_head", "n_heads") or 0)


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


def has_plain_attention(config: Config) -> bool:
    """Every layer has the same ordinary attention, and the config gives its KV heads."""
    read = text_config(config)
    alike = layer_types(config) <= {"full_attention", "sliding_attention", "chunked_attention"}
    alike &= not getattr(read, "is_heterogeneous", False) and hasattr(read, "num_key_value_heads")
    unusual = setting(config, "kv_lora_rank", "cross_attention_layers", "global_head_dim")
    return alike and not unusual


def gated_mlp_width(config: Config) -> int | None:
    """None unless every layer has one gated MLP of the same width."""
    read = text_config(config)
    is_gated = setting(config, "hidden_act", "hidden_activation") in _GATED_ACTIVATIONS
    is_gated &= read.model_type != "starcoder2" and not has_experts(config)
    return read.intermediate_size if is_gated and has_plain_attention(config) else None


def dimensions(config: Config) -> Dimensions:
    require(
        has_plain_attention(config),
        "it applies only to models whose layers all have the same plain attention",
    )
    read = text_config(config)
    return Dimensions(
        read.hidden_size,
        read.num_hidden_layers,
        read.vocab_size,
        read.num_attention_heads,
        read.num_key_value_heads,
        getattr(read, "head_dim", None) or read.hidden_size // read.num_attention_heads,
    )


def unquantized(config: Config) -> dict[str, Any]:
    """The same model at 16 bits."""
    formats = ("quantization_config", "compression_config")
    kept = {key: value for key, value in config.items() if key not in formats}
    if kept.get("text_config"):
        kept["text_config"] = unquantized(kept["text_config"])
    return kept

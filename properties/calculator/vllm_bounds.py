"""How far vLLM's sizes may lie from transformers', on any config.

The bounds are wide, as they must hold for shapes that vLLM cannot run. Its own rows hold a follower
to 1%.
"""

import itertools
import math
import re

from roofproof.contracts.calculator import Band
from roofproof.properties import oracles
from roofproof.spec.questions import Config

_BATCHED_TOKENS = 8192  # vLLM's default on an H100
_SCALE_BYTES, _VALUES_PER_SCALE = 4, 128


def weight_bytes(config: Config, parameter_count: int) -> tuple[float, float]:
    """Of the language model at 16 bits. vLLM keeps a few small tensors in fp32, hence the 1%."""
    parameters = 2 * parameter_count
    hidden = oracles.text_config(config).hidden_size
    head = 2 * oracles.text_config(config).vocab_size * hidden
    per_layer_inputs = _setting(config, "hidden_size_per_layer_input") * _layers(config)
    embedding_width = max(hidden, _setting(config, "word_embed_proj_dim"))
    padded_vocabulary = 2 * 64 * (2 * embedding_width + per_layer_inputs)
    per_token = 4 * _setting(config, "index_topk") + 2 * per_layer_inputs
    buffers = _rope_table_bytes(config) + per_token * _BATCHED_TOKENS + 2**16
    # On an H100 it pads each expert's width to a multiple of 32, even on one GPU.
    width = oracles.setting(config, "moe_intermediate_size", "intermediate_size") or 0
    padding = padded_vocabulary + _bytes_of_wider_experts(config, -width % 32)
    # It loads a head wherever the checkpoint has one, and a nested config may not say.
    may_be_untied = "text_config" in config and "tie_word_embeddings" not in config
    possible_head = head if may_be_untied else 0
    return (
        parameters - (0 if _generates(config) else head),
        1.01 * parameters + padding + buffers + possible_head,
    )


def growths_of_split_experts(config: Config, ranks: int) -> set[float]:
    """The factors by which a rank's part of an expert may grow. vLLM's kernels pad its width."""
    width = oracles.setting(config, "moe_intermediate_size", "intermediate_size") or 0
    if not (part := width // ranks):
        return {1.0}
    return {1 + -part % multiple / part for multiple in (1, 32, 64, 128)}


def caches(config: Config, tokens: int, held: Band) -> list[Band]:
    """One sequence's bytes under each layout, from what transformers holds at 16 bits."""
    bands = [held]
    if is_sparse_latent(config):  # the indexer's keys may be 8-bit, with scales
        width = _setting(config, "index_head_dim")
        latent = 2 * (_setting(config, "kv_lora_rank") + _setting(config, "qk_rope_head_dim"))
        for indexers, keys in itertools.product(
            {_indexers(config), _layers(config)}, (width, 2 * width)
        ):
            least = _layers(config) * latent + indexers * keys
            bands.append(Band(least, least + indexers * _scale_bytes(width)).times(tokens))
    if not _names_a_cache_format(config):
        return bands
    if is_sparse_latent(config):
        bands.append(Band(*sparse_latent_fp8_bytes(config, tokens)))
    state = sum(layer.state_bytes for layer in oracles.cached_layers(config))  # it stays as it is
    return [*bands, Band((held.least + state) // 2, (held.most + state) / 2)]


def is_sparse_latent(config: Config) -> bool:
    return bool(_setting(config, "index_topk") and _setting(config, "kv_lora_rank"))


def sparse_latent_fp8_bytes(config: Config, tokens: int) -> tuple[int, int]:
    """For DeepSeek-V3.2, 784 to 788 bytes per token and layer. vLLM takes 788."""
    rank, width = _setting(config, "kv_lora_rank"), _setting(config, "index_head_dim")
    latent = rank + 2 * _setting(config, "qk_rope_head_dim")
    whole_scales = _SCALE_BYTES * (rank // _VALUES_PER_SCALE)
    least = _layers(config) * (latent + whole_scales) + _indexers(config) * width
    most = _layers(config) * (latent + _scale_bytes(rank) + width + _scale_bytes(width))
    return tokens * least, tokens * most


def _bytes_of_wider_experts(config: Config, more_width: int) -> int:
    experts = oracles.setting(config, "num_experts", "num_local_experts", "n_routed_experts") or 0
    # Some families project to another size before their experts.
    inputs = max(_setting(config, n) for n in ("hidden_size", "moe_latent_size", "moe_hidden_size"))
    return int(2 * _layers(config) * experts * 3 * more_width * inputs)


def _rope_table_bytes(config: Config) -> float:
    """At most two tables, each of fp32 values or with four times the positions for videos."""
    text = oracles.text_config(config)
    ropes = getattr(text, "rope_parameters", None) or {}
    positions = limit = _setting(config, "max_position_embeddings")
    for rope in (each for each in (ropes, *ropes.values()) if isinstance(each, dict)):
        unscaled = rope.get("original_max_position_embeddings") or limit
        positions = max(positions, unscaled * (rope.get("factor") or 1))
    widths = [_setting(config, name) for name in ("head_dim", "qk_rope_head_dim")]
    widths.append(text.hidden_size // getattr(text, "num_attention_heads", text.hidden_size))
    if text.model_type.startswith("gemma4"):  # its full layers have wider heads
        widths.append((config.get("text_config") or config).get("global_head_dim") or 512)
    return float(2 * 8 * positions * max(widths))


def _generates(config: Config) -> bool:
    names = config.get("architectures") or ["ForCausalLM"]
    return bool(re.search("CausalLM|ConditionalGeneration|LMHead", names[0]))


def _names_a_cache_format(config: Config) -> bool:
    sources = (config, config.get("text_config") or {})
    described = [source.get("quantization_config") or {} for source in sources]
    return any(d.get("kv_cache_scheme") or d.get("kv_cache_quant_algo") for d in described)


def _indexers(config: Config) -> int:
    kinds = oracles.setting(config, "indexer_types")
    return int(kinds.count("full")) if kinds else _layers(config)


def _scale_bytes(values: int) -> int:
    return _SCALE_BYTES * math.ceil(values / _VALUES_PER_SCALE)


def _layers(config: Config) -> int:
    return int(oracles.text_config(config).num_hidden_layers)


def _setting(config: Config, name: str) -> int:
    return int(oracles.setting(config, name) or 0)

"""What vLLM 0.35 allocates with a model besides its parameters, and counts as weights."""

import re

from roofproof.impl.families.fields import Fields, as_object
from roofproof.impl.model import Attention, LatentAttention, Model
from roofproof.spec.arguments import amount
from roofproof.spec.questions import Config

# vLLM runs these families through transformers, which computes its rotations as it goes.
_WITHOUT_ROPE_TABLES = re.compile(
    r"llama|qwen2(_moe)?|gemma|phi3?|olmo.?|flex_olmo|starcoder2|gpt_neox|gptj|smollm3|stablelm"
    r"|seed_oss|ernie4_5|hunyuan_v1_.*|glm|ministral|arcee|cwm|jais2|vaultgemma|youtu"
    r"|gpt2|gpt_bigcode|opt|bloom|mpt|nemotron_h|mamba2?|kimi_linear"  # and these have no RoPE
)
# Per position and dimension. Videos get four times the positions, and some tables are fp32.
_ROPE_BYTES = {f"{name}_text": 8 for name in ("qwen2_vl", "qwen2_5_vl", "qwen2_5_omni", "glm4v")}
_ROPE_BYTES |= {"gpt_oss": 4, "deepseek_v32": 8}


def buffer_bytes(model: Model, batch_tokens: int, is_multimodal: bool) -> int:
    """RoPE's tables, and a batch's chosen tokens or its embeddings for each layer."""
    chosen = max((getattr(mixer, "chosen", 0) or 0 for mixer, _ in model.mixers()), default=0)
    per_layer = sum(t.shape[1] for t in model.before if t.short_name == "embed_tokens_per_layer")
    per_token = 4 * chosen + 2 * per_layer * is_multimodal
    return _rope_table_bytes(model, is_multimodal) + per_token * batch_tokens


def _rope_table_bytes(model: Model, is_multimodal: bool) -> int:
    """A cosine and a sine for each position that the model supports, for each kind of layer."""
    if _WITHOUT_ROPE_TABLES.fullmatch(model.family) and not is_multimodal:
        return 0
    config, tables = model.config, set()
    rope = as_object(
        "rope_parameters", config.get("rope_scaling") or config.get("rope_parameters") or {}
    )
    for mixer, _ in model.mixers():
        if isinstance(mixer, LatentAttention):
            tables.add((False, _positions(model, rope), mixer.rotary_dim))
        elif isinstance(mixer, Attention):
            is_local = bool(mixer.window) and model.family.startswith(("gemma3", "gemma4", "mimo"))
            own = rope.get("sliding_attention" if is_local else "full_attention")
            own = own if isinstance(own, dict) else {} if is_local else rope
            share = own.get("partial_rotary_factor") or config.get("partial_rotary_factor") or 1
            share = 1 if own.get("rope_type") == "proportional" else share
            width = int(mixer.head_dim * amount("partial_rotary_factor", share, maximum=1))
            width = Fields(config, {}).optional_size("rotary_dim") or width
            tables.add((is_local, _positions(model, own), width))
    return sum(positions * width for _, positions, width in tables) * _ROPE_BYTES.get(
        model.family, 2
    )


def _positions(model: Model, rope: Config) -> int:
    kind, positions = rope.get("rope_type") or rope.get("type"), model.longest_context or 0
    if kind == "yarn":
        positions = Fields(rope, {}).optional_size("original_max_position_embeddings") or positions
    is_scaled = kind in ("yarn", "linear", "dynamic")
    return int(positions * (amount("factor", rope.get("factor") or 1) if is_scaled else 1))

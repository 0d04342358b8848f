"""What vLLM allocates with a model besides its parameters, and counts as weights."""

import re
from collections.abc import Iterable

from roofproof.impl.families.fields import Fields, as_object
from roofproof.impl.model import Attention, LatentAttention, Mixer, Model
from roofproof.spec.arguments import amount
from roofproof.spec.questions import Config

# vLLM runs these families through transformers, which computes its rotations as it goes.
_WITHOUT_ROPE_TABLES = re.compile(
    r"llama|qwen2(_moe)?|gemma|phi3?|olmo.?|flex_olmo|starcoder2|gpt_neox|gptj|smollm3|stablelm"
    r"|seed_oss|ernie4_5|hunyuan_v1_.*|glm|ministral|arcee|cwm|jais2|vaultgemma|youtu"
    r"|gpt2|gpt_bigcode|opt|bloom|mpt|nemotron_h|mamba2?|kimi_linear"  # and these have no RoPE
)
_PARTLY_ROTATED = {"qwen3_next": 0.25, "qwen3_5": 0.25, "glm4_moe": 0.5}  # by default
# Per position and dimension. Videos get four times the positions, and some tables are fp32.
_ROPE_BYTES = {f"{name}_text": 8 for name in ("qwen2_vl", "qwen2_5_vl", "qwen2_5_omni", "glm4v")}
_ROPE_BYTES |= {"gpt_oss": 4, "deepseek_v32": 4}  # whose indexer has a table of its own


class Buffers:
    """RoPE's tables, and a batch's chosen tokens or its embeddings for each layer."""

    def __init__(self, model: Model, batch_tokens: int, is_multimodal: bool) -> None:
        mixers = {mixer for mixer, _ in model.mixers()}
        chosen = max((getattr(mixer, "chosen", 0) or 0 for mixer in mixers), default=0)
        own = sum(t.shape[1] for t in model.before if t.short_name == "embed_tokens_per_layer")
        self._for_a_batch = batch_tokens * (4 * chosen + (2 * own if is_multimodal else 0))
        has_tables = is_multimodal or not _WITHOUT_ROPE_TABLES.fullmatch(model.family)
        self._tables = {mixer: _rope_table(model, mixer) for mixer in mixers if has_tables}

    def bytes(self, mixers: Iterable[Mixer]) -> int:
        """On a stage with these mixers. Those that rotate alike share one table."""
        tables = {self._tables[mixer] for mixer in mixers if self._tables}
        return self._for_a_batch + sum(size for _, size in tables)


def _rope_table(model: Model, mixer: Mixer) -> tuple[bool, int]:
    """Whether it is the sliding layers' own, and its bytes."""
    config, family = Fields(model.config, {}), model.family
    given = config.get("rope_scaling") or config.get("rope_parameters")
    rope = as_object("rope_scaling", given or {})
    is_local, width = False, mixer.rotary_dim if isinstance(mixer, LatentAttention) else 0
    if isinstance(mixer, Attention):
        is_local = bool(mixer.window) and family.startswith(("gemma3", "gemma4", "mimo"))
        own = rope.get("sliding_attention" if is_local else "full_attention")
        rope = own if isinstance(own, dict) else {} if is_local else rope
        usual = next((n for name, n in _PARTLY_ROTATED.items() if family.startswith(name)), 1)
        share = rope.get("partial_rotary_factor") or config.get("partial_rotary_factor") or usual
        share = 1 if rope.get("rope_type") == "proportional" else amount("RoPE's share", share)
        width = config.optional_size("rotary_dim") or int(mixer.head_dim * share)
    if family == "deepseek_v32" and "yarn" in (rope.get("rope_type"), rope.get("type")):
        width *= 2  # fp32
    return is_local, _positions(model, rope) * width * _ROPE_BYTES.get(family, 2)


def _positions(model: Model, rope: Config) -> int:
    kind, positions = rope.get("rope_type") or rope.get("type"), model.longest_context or 0
    if kind == "yarn":
        positions = Fields(rope, {}).optional_size("original_max_position_embeddings") or positions
    is_scaled = kind in ("yarn", "linear", "dynamic")
    return int(positions * (amount("factor", rope.get("factor") or 1) if is_scaled else 1))

"""What a family's forward pass does that its tensors do not show."""

from typing import NamedTuple

from roofproof.impl.fields import Fields
from roofproof.impl.model import Model
from roofproof.spec.arguments import amount, show
from roofproof.spec.calculator import Config, NotCoveredError


class Design(NamedTuple):
    gemma_norms: bool = False  # they multiply by their weight in fp32, and the embedding is scaled
    norms_after: bool = False  # attention's and the MLP's outputs are normalized too
    scales_branches: bool = False  # and the embedding and the logits
    caps_scores: bool = False
    caps_logits: bool = False
    rotated_share: float | None = None  # of a head, where RoPE may turn only a part
    rope_tables: int = 1
    mask_window: int | None = None  # if a sliding mask is made, whether or not any layer slides
    fp32_routing: bool = False


_GEMMA2 = Design(gemma_norms=True, norms_after=True, mask_window=4096)
DESIGNS = {
    **dict.fromkeys(("llama", "mistral", "ministral", "qwen2", "qwen3", "qwen3_moe"), Design()),
    "granite": Design(scales_branches=True),
    "phi3": Design(rotated_share=1.0),
    "gemma": Design(gemma_norms=True),
    "gemma2": _GEMMA2._replace(caps_scores=True, caps_logits=True),
    "gemma3_text": _GEMMA2._replace(rope_tables=2),
    "mixtral": Design(fp32_routing=True),
    "qwen2_moe": Design(mask_window=4096),
}
_SINGLE_OPERATORS = (None, "silu", "swish", "gelu", "gelu_pytorch_tanh")
_MORE_OPERATORS = (
    "attention_dropout",
    "resid_pdrop",
    "router_jitter_noise",
    "output_router_logits",
)
_TRACE = "`train --trace` runs the real step"


def read_design(config: Config, model: Model) -> Design:
    if model.family not in DESIGNS:
        raise NotCoveredError(f"the training step of {model.family} is not verified; {_TRACE}")
    design, text = DESIGNS[model.family], Fields(config.get("text_config") or config, {})
    for key in _MORE_OPERATORS:
        if text.get(key):
            raise NotCoveredError(f"training with {key} is not covered; {_TRACE}")
    for key in ("hidden_act", "hidden_activation"):
        if text.get(key) not in _SINGLE_OPERATORS:
            raise NotCoveredError(f"{key} {show(text.get(key))} is not covered; {_TRACE}")
    if design.norms_after:
        capped = text.given.get("attn_logit_softcapping", True) is not None
        design = design._replace(
            caps_scores=design.caps_scores and capped,
            caps_logits=bool(text.given.get("final_logit_softcapping", design.caps_logits)),
        )
    if design.mask_window:
        off = model.family == "qwen2_moe" and not text.get("use_sliding_window")  # it then takes 0
        window = text.optional_size("sliding_window") or design.mask_window
        design = design._replace(mask_window=0 if off else window)
    rope = text.get("rope_parameters")
    share = text.get("partial_rotary_factor") or (
        isinstance(rope, dict) and rope.get("partial_rotary_factor")
    )
    if design.rotated_share and share:
        return design._replace(rotated_share=amount("partial_rotary_factor", share, maximum=1))
    return design

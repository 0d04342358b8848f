"""What a family's forward pass does that its tensors do not show."""

from typing import NamedTuple

from roofproof.impl.families.fields import Fields
from roofproof.impl.model import Model
from roofproof.spec.arguments import amount, show
from roofproof.spec.errors import NotCoveredError
from roofproof.spec.questions import Config


class Design(NamedTuple):
    gemma_norms: bool = False  # norms apply their weight in fp32, and the embedding is scaled
    norms_after: bool = False  # attention's and the MLP's outputs are normalized too
    scales_branches: bool = False  # each branch, the embedding and the logits get a multiplier
    caps_scores: bool = False
    caps_logits: bool = False
    rotated_share: float | None = None  # the part of a head that RoPE turns, if not all
    rope_tables: int = 1
    mask_window: int | None = None  # a sliding mask is made even if no layer slides
    fp32_routing: bool = False
    rope_concatenates: bool = False  # RoPE cuts each head in two, and joins the parts again
    reads_softcapping: bool = False  # the config may switch the two caps on or off
    window_has_a_switch: bool = False  # without use_sliding_window, the mask's window is 0

    def rotated(self, head_dim: int) -> int:
        return int(head_dim * (self.rotated_share or 1))


_GEMMA2 = Design(gemma_norms=True, norms_after=True, mask_window=4096, reads_softcapping=True)
DESIGNS = {
    **dict.fromkeys(("llama", "mistral", "qwen2", "qwen3", "qwen3_moe"), Design()),
    "ministral": Design(mask_window=4096),
    "granite": Design(scales_branches=True),
    "phi3": Design(rope_concatenates=True),
    "gemma": Design(gemma_norms=True),
    "gemma2": _GEMMA2._replace(caps_scores=True, caps_logits=True),
    "gemma3_text": _GEMMA2._replace(rope_tables=2),
    "mixtral": Design(fp32_routing=True),
    "qwen2_moe": Design(mask_window=4096, window_has_a_switch=True),
}
_SINGLE_OPERATORS = (None, "silu", "swish", "gelu", "gelu_pytorch_tanh")
_MORE_OPERATORS = (
    "attention_dropout",
    "resid_pdrop",
    "router_jitter_noise",
    "output_router_logits",
)
TRACE_HINT = "`roofproof train` traces such a step"


def read_design(config: Config, model: Model) -> Design:
    if model.family not in DESIGNS:
        raise NotCoveredError(f"the training step of {model.family} is not verified; {TRACE_HINT}")
    design, text = DESIGNS[model.family], Fields(config.get("text_config") or config, {})
    if config.get("model_type") == "mistral" and config.get("layer_types"):
        design = DESIGNS["ministral"]  # which transformers loads it as
    for key in _MORE_OPERATORS:
        if text.get(key):
            raise NotCoveredError(f"training with {key} is not covered; {TRACE_HINT}")
    for key in ("hidden_act", "hidden_activation"):
        if text.get(key) not in _SINGLE_OPERATORS:
            raise NotCoveredError(f"{key} {show(text.get(key))} is not covered; {TRACE_HINT}")
    if design.reads_softcapping:
        capped = text.given.get("attn_logit_softcapping", True) is not None
        design = design._replace(
            caps_scores=design.caps_scores and capped,
            caps_logits=bool(text.given.get("final_logit_softcapping", design.caps_logits)),
        )
    if design.mask_window:
        off = design.window_has_a_switch and not text.get("use_sliding_window")
        window = text.optional_size("sliding_window") or design.mask_window
        design = design._replace(mask_window=0 if off else window)
    rope = text.get("rope_parameters")
    share = text.get("partial_rotary_factor") or (
        isinstance(rope, dict) and rope.get("partial_rotary_factor")
    )
    if design.rope_concatenates and share:
        return design._replace(rotated_share=amount("partial_rotary_factor", share, maximum=1))
    return design

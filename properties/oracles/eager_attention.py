"""Attention with a soft cap or with sinks, as transformers computes it for Gemma 2 and gpt-oss."""

from types import SimpleNamespace
from typing import TYPE_CHECKING, Any

import torch

from roofproof.properties.oracles.asking import oracle

if TYPE_CHECKING:
    from roofproof.properties.strategies.problems import Contents, Dense


@oracle
def eager_attention(contents: "Contents", request: "Dense") -> torch.Tensor:
    """One request's output. No model has both a cap and sinks, so `contents` must not."""
    from transformers.masking_utils import causal_mask_function, sliding_window_causal_mask_function
    from transformers.models.gemma2 import modeling_gemma2
    from transformers.models.gpt_oss import modeling_gpt_oss

    w, keys = contents.workload, torch.arange(len(request.keys))
    sees: Any = sliding_window_causal_mask_function(w.window) if w.window else causal_mask_function
    queries = keys[-len(request.q) :, None]
    mask = torch.where(sees(0, 0, queries, keys), 0.0, -torch.inf)[None, None]
    if contents.alibi_slopes is not None:
        mask = mask + contents.alibi_slopes[:, None, None] * (keys - queries)
    layer = SimpleNamespace(num_key_value_groups=w.group, sinks=contents.sinks, training=False)
    model: Any = modeling_gpt_oss if w.sinks else modeling_gemma2
    by_head = (each.transpose(0, 1)[None] for each in request)
    options = {"scaling": w.sm_scale, "softcap": w.softcap or None}
    output: torch.Tensor = model.eager_attention_forward(layer, *by_head, mask, **options)[0][0]
    return output

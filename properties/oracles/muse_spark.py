"""The fused step, as computed by transformers' own attention layer for Muse Spark."""

import importlib.util
from types import SimpleNamespace
from typing import Any

import torch

from roofproof.harness.errors import require
from roofproof.properties.oracles.asking import oracle
from roofproof.spec.attention.step import Step, pool_rows, projections, read_rows, shape_of


@oracle
def muse_spark_step(step: Step, request: int) -> tuple[torch.Tensor, torch.Tensor]:
    """One request's output, and its new keys before they are stored. `step` is already stored."""
    found = importlib.util.find_spec("transformers.models.muse_spark")
    require(found, "this version of transformers has no MuseSparkTextAttention")
    from transformers.models.muse_spark import MuseSparkTextConfig
    from transformers.models.muse_spark import modeling_muse_spark as modeling

    shape, cached = shape_of(step), int(step["seq_lens"][request])
    config = MuseSparkTextConfig(
        hidden_size=shape.num_q_heads,
        num_attention_heads=shape.num_q_heads,
        num_key_value_heads=shape.num_kv_heads,
        head_dim=shape.head_dim,
        rope_parameters={"rope_type": "default", "rope_theta": shape.rope_theta or 1.0},
    )
    config._attn_implementation = "eager"
    # transformers rotates element i with element i + half, where the step rotates neighbours.
    halves = torch.arange(shape.head_dim).view(-1, 2).T.flatten()

    layer = modeling.MuseSparkTextAttention(config, 0).eval()
    for name, heads in zip(("q", "k", "v", "gate"), projections(step), strict=True):
        setattr(layer, f"{name}_proj", _Constant(heads[request, ..., halves].float().flatten(1)))
    layer.add_module("o_proj", torch.nn.Identity())

    rows, new_keys = pool_rows(step, request, 0, cached + shape.q_len), []
    stored = [
        (read_rows(step[f"{x}_cache"], rows) * step[f"{x}_scale"])[None, ..., halves].transpose(
            1, 2
        )
        for x in "kv"
    ]

    def update(keys: torch.Tensor, *_: object, **__: object) -> list[torch.Tensor]:
        new_keys.append(keys[0].transpose(0, 1))
        return stored

    hidden, positions = torch.zeros(1, shape.q_len, 1), torch.arange(cached, len(rows))
    angles = modeling.MuseSparkTextRotaryEmbedding(config)(hidden, positions[None])
    mask = _mask(positions, len(rows), shape.window)
    with torch.no_grad():
        output, _ = layer(
            hidden, angles if shape.rope_theta else None, mask, SimpleNamespace(update=update)
        )
    neighbours = halves.argsort()
    output = output[0].unflatten(-1, (-1, shape.head_dim))[..., neighbours].flatten(1)
    return output, new_keys[0][..., neighbours]


def _mask(queries: torch.Tensor, tokens: int, window: int) -> torch.Tensor:
    from transformers import masking_utils as masks

    rule: Any = (
        masks.sliding_window_causal_mask_function(window) if window else masks.causal_mask_function
    )
    allowed = rule(0, 0, queries[:, None], torch.arange(tokens))
    return torch.where(allowed, 0.0, -torch.inf)[None, None]


class _Constant(torch.nn.Module):
    def __init__(self, value: torch.Tensor) -> None:
        super().__init__()
        self.value = value

    def forward(self, _: torch.Tensor) -> torch.Tensor:
        return self.value[None]

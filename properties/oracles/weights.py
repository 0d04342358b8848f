"""The weights of the model that transformers builds, counted in several ways."""

import math
import re
from typing import NamedTuple

from roofproof.harness.errors import require
from roofproof.properties.oracles.asking import cached_oracle
from roofproof.properties.oracles.models import (
    build,
    dimensions,
    has_experts,
    setting,
    shared_model,
)
from roofproof.spec.questions import Config

_POSITIONS = "wpe|positions"
_KEPT_WHOLE = rf"bias|router|\.gate\.|{_POSITIONS}"  # by tensor parallelism


class Inventory(NamedTuple):
    shapes: dict[str, tuple[int, ...]]  # by name; a tied weight stands once
    in_tables: int


@cached_oracle
def inventory(config: Config) -> Inventory:
    model = shared_model(config)
    tables = {model.get_input_embeddings().weight, model.get_output_embeddings().weight}
    shapes = {name: tuple(weight.shape) for name, weight in model.named_parameters()}
    return Inventory(shapes, sum(weight.numel() for weight in tables))


def parameters(config: Config) -> int:
    return sum(map(math.prod, inventory(config).shapes.values()))


def table_parameters(config: Config) -> int:
    """The embedding and the output head; once if they are tied."""
    return inventory(config).in_tables


def position_parameters(config: Config) -> int:
    """Those of learned position embeddings."""
    shapes = inventory(config).shapes.items()
    return sum(math.prod(shape) for name, shape in shapes if re.search(_POSITIONS, name))


def module_names(config: Config) -> set[str]:
    return {part for name in inventory(config).shapes for part in name.split(".")[:-1]}


def evenest_split(config: Config) -> int:
    """The most ranks that divide the heads, the KV heads and both sides of every matrix."""
    model, shapes = dimensions(config), inventory(config).shapes.items()
    split = (shape for name, shape in shapes if len(shape) > 1 and not re.search(_KEPT_WHOLE, name))
    return math.gcd(model.heads, model.kv_heads, *(n for shape in split for n in shape[-2:]))


def active_parameters(config: Config) -> int:
    """Less the experts that one token does not visit. A tensor's first dimension counts them."""
    if not has_experts(config):
        return parameters(config)
    chosen, shapes = (
        setting(config, "num_experts_per_tok", "top_k_experts"),
        inventory(config).shapes,
    )
    routed = [shape for name, shape in shapes.items() if ".experts." in name and len(shape) > 1]
    require(chosen or not routed, "its config does not say how many experts a token visits")
    return parameters(config) - sum((shape[0] - chosen) * math.prod(shape[1:]) for shape in routed)


@cached_oracle
def image_only_parameters(config: Config) -> tuple[int, int]:
    """Of the layers that text skips: their matrices, and all their parameters."""
    if not setting(config, "cross_attention_layers"):
        return 0, 0
    layers = (m for m in build(config).modules() if "CrossAttentionDecoder" in type(m).__name__)
    weights = [weight for layer in layers for weight in layer.parameters()]
    return sum(w.numel() for w in weights if w.dim() > 1), sum(w.numel() for w in weights)

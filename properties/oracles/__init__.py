"""Ground truth from the real frameworks, on a CPU. Nothing here shares code with a subject.

Mark a new oracle with `@cached_oracle`, or with `@oracle` if it takes or gives tensors. Import
transformers and peft inside it, since they take seconds to load.
"""

from roofproof.properties.oracles.adapters import adapter_parameters, adapter_sites
from roofproof.properties.oracles.cache_layers import cached_layers
from roofproof.properties.oracles.forward import prefill, whole_pass
from roofproof.properties.oracles.models import (
    attention_heads,
    cache_stops_growing,
    dimensions,
    gated_mlp_width,
    has_experts,
    has_feed_forward,
    has_plain_attention,
    is_recurrent,
    layer_types,
    setting,
    text_config,
    window,
)
from roofproof.properties.oracles.weights import (
    active_parameters,
    evenest_split,
    image_only_parameters,
    module_names,
    parameters,
    position_parameters,
    table_parameters,
)

__all__ = [
    "active_parameters",
    "adapter_parameters",
    "adapter_sites",
    "attention_heads",
    "cache_stops_growing",
    "cached_layers",
    "dimensions",
    "evenest_split",
    "gated_mlp_width",
    "has_experts",
    "has_feed_forward",
    "has_plain_attention",
    "image_only_parameters",
    "is_recurrent",
    "layer_types",
    "module_names",
    "parameters",
    "position_parameters",
    "prefill",
    "setting",
    "table_parameters",
    "text_config",
    "whole_pass",
    "window",
]

"""Ground truth from the real frameworks, on a CPU. Nothing here shares code with a subject.

Mark a new oracle with `@oracle`, and with `@remembered` above that if it is slow. Import
transformers and peft inside it, since they take seconds to load.
"""

from roofproof.properties.oracles.adapters import adapter_parameters
from roofproof.properties.oracles.forward import prefill
from roofproof.properties.oracles.models import (
    dimensions,
    has_experts,
    is_recurrent,
    layer_types,
    module_names,
    parameters,
    parameters_by_split,
    setting,
    table_parameters,
    text_config,
)

__all__ = [
    "adapter_parameters",
    "dimensions",
    "has_experts",
    "is_recurrent",
    "layer_types",
    "module_names",
    "parameters",
    "parameters_by_split",
    "prefill",
    "setting",
    "table_parameters",
    "text_config",
]

"""The exact calculator. `config` is a Hugging Face config.json as a plain dict.

Invalid input raises ValueError. A valid model that is not covered raises NotCoveredError, which is
both a ValueError and a NotImplementedError.
"""

from roofproof.impl.adapters import lora_parameters
from roofproof.impl.cache import kv_cache_bytes
from roofproof.impl.context import (
    context_notes,
    max_ulysses_degree,
    ring_bytes,
    sequence_bytes,
    ulysses_bytes,
)
from roofproof.impl.latency import pass_times, prefill_flops
from roofproof.impl.serving import serving_memory
from roofproof.impl.training import training_memory
from roofproof.impl.weights import active_parameters, parameters, weight_bytes

__all__ = [
    "active_parameters",
    "context_notes",
    "kv_cache_bytes",
    "lora_parameters",
    "max_ulysses_degree",
    "parameters",
    "pass_times",
    "prefill_flops",
    "ring_bytes",
    "sequence_bytes",
    "serving_memory",
    "training_memory",
    "ulysses_bytes",
    "weight_bytes",
]

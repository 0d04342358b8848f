"""The exact calculator. `config` is a Hugging Face config.json as a plain dict.

Invalid input raises BadInputError, a ValueError. A valid model that is not covered raises
NotCoveredError, which is also a NotImplementedError. To read the code, start in `formulas/`.
"""

from roofproof.impl.formulas.adapters import lora_parameters
from roofproof.impl.formulas.cache import kv_cache_bytes
from roofproof.impl.formulas.context import (
    context_notes,
    max_ulysses_degree,
    ring_bytes,
    sequence_bytes,
    ulysses_bytes,
)
from roofproof.impl.formulas.flops import decode_flops, peak_flops, prefill_flops, training_flops
from roofproof.impl.formulas.latency import pass_times
from roofproof.impl.formulas.weights import active_parameters, parameters, weight_bytes
from roofproof.impl.serving import serving_memory
from roofproof.impl.training import training_memory

__all__ = [
    "active_parameters",
    "context_notes",
    "decode_flops",
    "kv_cache_bytes",
    "lora_parameters",
    "max_ulysses_degree",
    "parameters",
    "pass_times",
    "peak_flops",
    "prefill_flops",
    "ring_bytes",
    "sequence_bytes",
    "serving_memory",
    "training_flops",
    "training_memory",
    "ulysses_bytes",
    "weight_bytes",
]

"""The exact calculator. `config` is a Hugging Face config.json as a plain dict.

Invalid input raises ValueError. A valid model that is not covered raises NotCoveredError, which is
both a ValueError and a NotImplementedError.
"""

from roofproof.impl.cache import kv_cache_bytes
from roofproof.impl.context import ring_bytes, ulysses_bytes
from roofproof.impl.latency import prefill_flops
from roofproof.impl.weights import active_parameters, lora_parameters, parameters, weight_bytes

__all__ = [
    "active_parameters",
    "kv_cache_bytes",
    "lora_parameters",
    "parameters",
    "prefill_flops",
    "ring_bytes",
    "ulysses_bytes",
    "weight_bytes",
]

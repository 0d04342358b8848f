"""Four back-of-the-envelope calculators from a course on LLM systems, shortcuts included.

known_failures.toml lists where they differ from the real frameworks.
"""

from roofproof.impl.course.context import (
    context_notes,
    max_ulysses_degree,
    ring_bytes,
    sequence_bytes,
    ulysses_bytes,
)
from roofproof.impl.course.latency import pass_times, prefill_flops
from roofproof.impl.course.serving import kv_cache_bytes, serving_memory, weight_bytes
from roofproof.impl.course.training import lora_parameters, parameters, training_memory

__all__ = [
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

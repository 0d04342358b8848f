"""The KV cache. Each kind of mixer, in `model/mixers.py`, says what one layer holds."""

from roofproof.impl.families import read_model
from roofproof.spec.arguments import count
from roofproof.spec.questions import Config


def kv_cache_bytes(config: Config, tokens: int) -> int:
    """One sequence's cache at 16 bits. A sliding layer holds at most its window."""
    return read_model(config).cache_bytes(count("tokens", tokens, minimum=0))

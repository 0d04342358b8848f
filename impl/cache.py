"""What a sequence keeps between steps."""

from roofproof.impl.families import read_model
from roofproof.spec.arguments import count
from roofproof.spec.calculator import Config


def kv_cache_bytes(config: Config, tokens: int) -> int:
    """One sequence's cache at 16 bits. A sliding layer holds at most its window."""
    tokens = count("tokens", tokens, minimum=0)
    return sum(
        mixer.cache_bytes(tokens) * repeats for mixer, repeats in read_model(config).mixers()
    )

"""The KV cache."""

from roofproof.harness.declaring.law import law
from roofproof.properties import oracles
from roofproof.properties.strategies.configs import configs
from roofproof.properties.strategies.edges import EDGE_LENGTHS, on_edge_configs, small
from roofproof.properties.strategies.workloads import any_lengths, lengths


@law(
    authority="framework",
    oracle="transformers",
    measures_error=True,
    needs="kv_cache_bytes",
    config=configs(),
    tokens=lengths,
    pinned=EDGE_LENGTHS,
    examples=25,
    effort="every key",
)
def test_cache_matches_transformers(calculator, config, tokens):
    """The cache size equals what transformers holds after the same number of tokens."""
    got = calculator.kv_cache_bytes(config, tokens)
    real = oracles.prefill(config, tokens)
    calculator.assert_agrees(
        got, real.cache_bytes, "transformers holds", up_to=real.cache_bytes_with_whole_windows
    )


@law(
    authority="mathematics",
    needs="kv_cache_bytes",
    config=configs(),
    tokens=any_lengths,
    more=any_lengths,
    pinned=[
        *on_edge_configs(tokens=3, more=2**20),
        {"config": small("mistral", sliding_window=4), "tokens": 3, "more": 1},
    ],
    examples=25,
)
def test_cache_never_shrinks(calculator, config, tokens, more):
    """Cache size is monotonic and subadditive in length: f(a) ≤ f(a + b) ≤ f(a) + f(b)."""
    first, second, whole = (
        calculator.kv_cache_bytes(config, n) for n in (tokens, more, tokens + more)
    )
    assert first > 0, f"{tokens:,} tokens take no cache"
    calculator.assert_agrees(
        whole, max(first, second), "its two parts bound it at", up_to=first + second
    )

"""The KV cache."""

from roofproof.harness.declaring.law import law
from roofproof.harness.errors import require
from roofproof.properties import oracles
from roofproof.properties.calculator.serving import ONE_SEQUENCE, serve, unless_it_raises
from roofproof.properties.strategies.configs import configs
from roofproof.properties.strategies.edges import EDGE_LENGTHS, on_edge_configs, small
from roofproof.properties.strategies.shapes import PRODUCTION
from roofproof.properties.strategies.workloads import any_lengths, lengths
from roofproof.spec.presets import preset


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


PAST_THE_LIMIT = {
    "authority": "mathematics",
    "config": configs(shapes=PRODUCTION),
    "pinned": [{"config": preset("qwen3-8b")}, {"config": preset("llama-3.1-8b")}],
    "examples": 1,
}


@law(needs="kv_cache_bytes", repeats="cache_matches_transformers", **PAST_THE_LIMIT)
def test_the_cache_grows_past_the_limit(calculator, config):
    """RoPE scaling lets a model run past `max_position_embeddings`. There the cache goes on growing
    as before, unless the calculator raises."""
    _assert_goes_on_growing(calculator, config, lambda n: calculator.kv_cache_bytes(config, n))


@law(needs="serving_memory", repeats="serving_holds_the_real_cache", **PAST_THE_LIMIT)
def test_a_served_cache_grows_past_the_limit(calculator, config):
    """The same holds for the cache of a served sequence."""

    def cache(tokens):
        return serve(calculator, config, **ONE_SEQUENCE | {"context": tokens})["bytes"]["kv_cache"]

    _assert_goes_on_growing(calculator, config, cache)


def _assert_goes_on_growing(calculator, config, cache):
    limit = oracles.setting(config, "max_position_embeddings")
    require(limit and oracles.setting(config, "rope_parameters"), "it has no RoPE, or no limit")
    require(2 * (oracles.window(config) or 512) <= limit, "its limit is too near its window")
    at_half, at_the_limit = cache(limit // 2), cache(limit)
    if beyond := unless_it_raises(cache, 4 * limit):
        want = at_the_limit + 6 * (at_the_limit - at_half)
        calculator.assert_agrees(
            beyond,
            want,
            "its growth up to the limit gives",
            within=want / 20,  # for whole blocks
            of=f"the cache at {4 * limit:,} tokens",
        )

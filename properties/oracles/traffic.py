"""The bytes that one rank sends, counted while `split_attention.py` runs Ulysses or Ring."""

from roofproof.harness.errors import require
from roofproof.properties.oracles.asking import cached_oracle
from roofproof.properties.oracles.cache_layers import cached_layers
from roofproof.properties.oracles.models import (
    attention_heads,
    dimensions,
    has_plain_attention,
    setting,
    text_config,
)
from roofproof.properties.oracles.process_group import fake_group, on_gloo_ranks
from roofproof.properties.oracles.split_attention import Heads, run_on_this_rank
from roofproof.spec.questions import Config


def why_layers_differ(config: Config) -> str | None:
    """None if every layer has the same heads, so that one layer's traffic has a meaning."""
    if has_plain_attention(config):
        return None
    if setting(config, "kv_lora_rank"):
        return "a latent cache may be sent expanded or not"
    layers = cached_layers(config)
    shapes = {(layer.kv_heads, layer.head_dim, layer.state_bytes) for layer in layers}
    (kv_heads, _, state), *others = shapes
    is_every_layer = len(layers) == text_config(config).num_hidden_layers
    if others or state or not kv_heads or not is_every_layer:
        return "its layers do not all have the same attention"
    return None


def heads_of(config: Config) -> Heads:
    if has_plain_attention(config):
        model = dimensions(config)
        return Heads(model.heads, model.kv_heads, model.head_dim)
    why = why_layers_differ(config)
    require(not why, str(why))
    layer = cached_layers(config)[0]  # an older family's config has no count of KV heads
    return Heads(attention_heads(config), layer.kv_heads, layer.head_dim)


@cached_oracle
def sent_on_the_fake_group(scheme: str, heads: Heads, tokens: int, degree: int) -> int:
    """For any length and degree: nothing is allocated."""
    with fake_group(degree):
        return run_on_this_rank(scheme, heads, tokens, "meta")


@cached_oracle
def sent_over_gloo(heads: Heads, tokens: int, degree: int) -> list[dict[str, int]]:
    """By each rank under each scheme. Every rank also checks its output."""
    return on_gloo_ranks(
        lambda: {
            name: run_on_this_rank(name, heads, tokens, "cpu") for name in ("ulysses", "ring")
        },
        degree,
    )

"""The bytes that one rank sends, counted while `split_attention.py` runs Ulysses or Ring."""

from roofproof.properties.oracles.asking import cached_oracle
from roofproof.properties.oracles.models import dimensions
from roofproof.properties.oracles.process_group import fake_group, on_gloo_ranks
from roofproof.properties.oracles.split_attention import Heads, run_on_this_rank
from roofproof.spec.questions import Config


def heads_of(config: Config) -> Heads:
    model = dimensions(config)
    return Heads(model.heads, model.kv_heads, model.head_dim)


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

"""Lengths, ranks, degrees and GPUs."""

from hypothesis import strategies as st

from roofproof.properties import oracles
from roofproof.properties.oracles.forward import LONGEST_RECURRENT
from roofproof.spec.questions import Config

Integers = st.SearchStrategy[int]

ranks = st.integers(1, 256)
batches = st.integers(1, 64)
bit_widths = st.sampled_from([16, 8, 4])
gpus = st.sampled_from(["h100", "rtx-4090", "rtx-5090", "l40s", "a100-80gb", "h200", "b200"])
any_lengths = st.integers(1, 64) | st.integers(65, 2**20)


def lengths(config: Config) -> Integers:
    """Often at the model's window."""
    if oracles.is_recurrent(config):
        return st.integers(1, LONGEST_RECURRENT)
    usual = st.integers(1, 64) | st.integers(65, 2**17)
    window = oracles.setting(config, "sliding_window", "attention_chunk_size", "index_topk")
    return usual | st.integers(max(1, window - 1), window + 1) if window else usual


def head_degrees(config: Config) -> Integers:
    """The degrees at which Ulysses can run."""
    return st.sampled_from(divisors(oracles.dimensions(config).heads))


def kv_head_degrees(config: Config) -> Integers:
    """The degrees above 1 that need no KV head replicated."""
    return st.sampled_from(divisors(oracles.dimensions(config).kv_heads)[1:] or [1])


def split_lengths(degree: int) -> Integers:
    return st.integers(1, 2**14).map(lambda per_rank: per_rank * degree)


def divisors(number: int) -> list[int]:
    return [divisor for divisor in range(1, number + 1) if number % divisor == 0]

"""Lengths, ranks, degrees, GPUs and options."""

from typing import Any

from roofproof.harness.sampling.cases import Choose, by_cases, cases, ranked, singly
from roofproof.properties import oracles
from roofproof.properties.oracles import traffic
from roofproof.spec.questions import Config

FORMAT_BITS = {
    **dict.fromkeys(("fp8", "fp8-block", "int8"), 8),
    **dict.fromkeys(("awq", "gptq", "nf4", "mxfp4", "nvfp4"), 4),
}
SCALE_BITS = 0.6  # the most that a format's scales add to each value
# A calculator may raise anything for these, but must not answer wrongly.
UNUSUAL_BITS, UNUSUAL_KV_BITS = (3, 6), 4
_LONGEST = 2**20  # the oracle's time grows with the length

ranks = cases(range(1, 17), range(17, 65), range(65, 1025))
batches = cases([1], range(2, 9), range(9, 65), range(65, 4097))
bit_widths = cases([16], [8], [4])
degrees = ranked(range(2, 129), [2, 4, 8], [1])  # at 1 nothing is sent, which shows little
gpus = cases(*singly(["h100", "rtx-4090", "rtx-5090", "l40s", "a100-80gb", "h200", "b200"]))
any_lengths = cases(range(1, 65), range(65, 2**13), range(2**13, 2**17), range(2**17, _LONGEST + 1))


def _length(choose: Choose, config: Config) -> Any:
    """Past the model's window, short, at its limit, and at its window."""
    window = oracles.setting(config, "sliding_window", "attention_chunk_size", "index_topk")
    limit = min(oracles.setting(config, "max_position_embeddings") or _LONGEST, _LONGEST)
    if not window and "max_position_embeddings" in (config.get("text_config") or config):
        return choose.ranked([limit], range(1, 65), [limit], range(1, limit + 1))
    if not window:
        return choose.ranked(range(65, 2**17), range(1, 65), [limit], [limit])
    past = range(window + 2, 2 * window + 2**13)
    return choose.ranked(past, range(1, 65), [limit], range(max(1, window - 1), window + 2))


@by_cases
def lengths(choose: Choose, config: Config) -> Any:
    return _length(choose, config)


@by_cases
def cached_lengths(choose: Choose, config: Config) -> Any:
    """One less than `lengths`, so that a law about the next token shares its traces."""
    return max(1, _length(choose, config) - 1)


@by_cases
def head_degrees(choose: Choose, config: Config) -> Any:
    """The degrees at which Ulysses can run: any, a usual one, or one above the KV heads."""
    if traffic.why_layers_differ(config):
        return 1
    heads = traffic.heads_of(config)
    every = divisors(heads.queries)
    usual = [n for n in every if n in (2, 4, 8)]
    replicating = [n for n in every if n > heads.keys]
    return choose.ranked(every[1:] or every, usual or every, replicating or every, every)


@by_cases
def tensor_degrees(choose: Choose, config: Config) -> Any:
    """Degrees that divide the heads: first one above the KV heads, then a usual one, then any."""
    heads = oracles.attention_heads(config) or 8
    kv_heads = max(layer.kv_heads for layer in oracles.cached_layers(config))
    every = divisors(heads)
    usual = [n for n in every if n in (2, 4, 8)]
    replicating = [n for n in every if n > kv_heads]
    return choose.ranked(replicating[:2] or every, usual or every, every)


@by_cases
def kv_head_degrees(choose: Choose, config: Config) -> Any:
    """The degrees above 1 that need no KV head replicated."""
    return choose(divisors(oracles.dimensions(config).kv_heads)[1:] or [1])


@by_cases
def split_lengths(choose: Choose, degree: int) -> Any:
    return degree * choose(range(1, 65), range(65, 2**14 + 1))


@by_cases
def serving_options(choose: Choose) -> dict[str, Any]:
    """Any of them together. The first example of each family has them all."""
    options = _format_and_split(choose) | {
        **choose([{}], [{}], [{"pp": 2}]),
        **choose([{}], [{"utilization": percent / 100} for percent in range(50, 100)]),
    }
    return _or_all_of(choose, options, {"pp": 2, "utilization": 0.8})


@by_cases
def pass_options(choose: Choose) -> dict[str, Any]:
    options = {**_format_and_split(choose), **choose([{}], [{"batch": n} for n in range(2, 257)])}
    return _or_all_of(choose, options, {"batch": 3})


def _or_all_of(choose: Choose, drawn: dict[str, Any], own: dict[str, Any]) -> dict[str, Any]:
    if not choose.ranked([True], [False], [False], [False]):
        return drawn
    stored = {} if drawn.keys() & {"bits", "quant"} else {"bits": 8}
    return {**stored, "kv_bits": 8, "tp": 2, **own, **drawn}


def _format_and_split(choose: Choose) -> dict[str, Any]:
    return {
        **choose([{}], [{"bits": 8}], [{"bits": 4}], [{"quant": name} for name in FORMAT_BITS]),
        **choose([{}], [{"kv_bits": 8}]),
        **choose([{}], [{"tp": 2}], [{"tp": 4}, {"tp": 8}]),
    }


def divisors(number: int) -> list[int]:
    return [divisor for divisor in range(1, number + 1) if number % divisor == 0]

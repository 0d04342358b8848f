"""The oracles in the form of a calculator, for `oracle.parameters` and the like in a claim.

Where the contract allows several conventions, each answer here is the framework's own.
"""

from typing import Any

from roofproof.harness.errors import require
from roofproof.properties import oracles
from roofproof.properties.oracles import peaks, traffic
from roofproof.spec.arguments import amount, bit_width, count, flag
from roofproof.spec.errors import SplitError
from roofproof.spec.questions import Config
from roofproof.spec.recipe import Recipe, read_recipe

_LONGEST = 2**20 + 1  # a trace's time grows with the length


def parameters(config: Config) -> int:
    return oracles.parameters(config)


def active_parameters(config: Config) -> int:
    return oracles.active_parameters(config) - oracles.image_only_parameters(config)[1]


def weight_bytes(config: Config, bits: int) -> int:
    embeddings = oracles.table_parameters(config)
    return 2 * embeddings + bit_width("bits", bits) * (parameters(config) - embeddings) // 8


def kv_cache_bytes(config: Config, tokens: int) -> int:
    return oracles.prefill(config, _traceable(tokens)).cache_bytes


def lora_parameters(config: Config, rank: int) -> int:
    return oracles.adapter_parameters(config, count("rank", rank))


def prefill_flops(config: Config, tokens: int) -> int:
    require(not oracles.is_recurrent(config), "the FLOPs of recurrent layers are not judged")
    return oracles.prefill(config, _traceable(tokens)).flops


def training_flops(config: Config, tokens: int, *, causal: bool = True) -> int:
    traced = oracles.training(config, _traceable(tokens))
    return (traced.masked if flag("causal", causal) else traced.unmasked).with_backward


def decode_flops(config: Config, tokens: int) -> int:
    return oracles.training(config, _traceable(tokens) + 1).last_token.flops


def ulysses_bytes(config: Config, tokens: int, degree: int) -> int:
    if (heads := traffic.heads_of(config).queries) % count("degree", degree):
        raise SplitError(f"Ulysses cannot run: degree {degree} must divide the {heads} heads")
    return _sent("ulysses", config, tokens, degree)


def ring_bytes(config: Config, tokens: int, degree: int) -> int:
    return _sent("ring", config, tokens, degree)


def training_memory(config: Config, *, overhead: float = 1.5e9, **options: Any) -> dict[str, Any]:
    """Only the total: the traced peak, and the overhead that the contract adds to it."""
    require("gpu" not in options, "the oracle gives no verdict for a gpu: compare .bytes.total")
    for unknown in options.keys() - {*Recipe._fields}:
        raise TypeError(f"oracle.training_memory takes no {unknown}")
    recipe, overhead = read_recipe(**options), round(amount("overhead", overhead))
    require(recipe.degree == 1, "a step with a degree above 1 cannot be traced")
    _traceable(recipe.seq_len)
    peak = peaks.traced_peak(config, recipe).bytes
    return {"bytes": {"overhead": overhead, "total": peak + overhead}}


def _traceable(tokens: int) -> int:
    tokens = count("tokens", tokens)
    require(tokens <= _LONGEST, f"the oracle traces at most {_LONGEST:,} tokens")
    return tokens


def _sent(scheme: str, config: Config, tokens: int, degree: int) -> int:
    degree = count("degree", degree, maximum=1024)
    padded = -(-count("tokens", tokens) // degree) * degree
    return traffic.sent_on_the_fake_group(scheme, traffic.heads_of(config), padded, degree)

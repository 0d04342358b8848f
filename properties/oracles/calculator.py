"""The oracles in the form of a calculator, for `oracle.parameters` and the like in a claim.

Where the contract allows several conventions, each answer here is the framework's own. FLOPs
are those of matrix products, so they leave out a recurrent layer's recurrence.
"""

from typing import Any

from roofproof.harness.errors import require
from roofproof.properties import oracles
from roofproof.properties.oracles import peaks, traffic
from roofproof.properties.oracles.work import INDEXER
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
    return oracles.prefill(config, _traceable(tokens)).flops


def training_flops(config: Config, tokens: int, *, causal: bool = True) -> int:
    """Each product's backward pass is two more of its size. A sparse model's indexer has none."""
    work = oracles.whole_pass(config, _traceable(tokens)).work
    is_causal = flag("causal", causal)
    flops = 3 * (work.matrix_flops + 2 * work.weights.head * work.tokens)
    flops -= 2 * (2 * work.weights.indexer * work.tokens)
    for each in work.pairings:
        pairs = each.mask.pairs if is_causal else work.tokens * each.mask.most_keys
        flops += each.flops_per_pair * pairs * (1 if each.kind == INDEXER else 3)
    return flops


def decode_flops(config: Config, tokens: int) -> int:
    work = oracles.whole_pass(config, _traceable(tokens) + 1).work
    attention = sum(each.flops_per_pair * each.mask.last_keys for each in work.pairings)
    return work.matrix_flops_per_token + 2 * work.weights.head + attention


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

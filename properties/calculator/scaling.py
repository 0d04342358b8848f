"""How one option of `pass_times` scales the work of a pass, from a calculator's plain answer."""

from collections.abc import Iterator
from typing import Any

from roofproof.contracts.calculator import Band
from roofproof.properties import oracles
from roofproof.properties.calculator import tensors, vllm_bounds
from roofproof.properties.calculator.described import savings
from roofproof.properties.strategies.workloads import FORMAT_BITS, SCALE_BITS
from roofproof.spec.questions import Config

_ROUNDING = Band(0.995, 1.005)  # norms, biases, and the activations of a token or two


def flops(config: Config, option: str, value: Any, plain: float, queries: int, keys: int) -> Band:
    if option == "batch":
        return Band(value * plain, value * plain)
    if option != "tp":
        return Band(plain, plain)
    repeated = 2 * queries * tensors.replicated_at_most(config, value)
    if vllm_bounds.is_sparse_latent(config):  # every rank may run the whole indexer
        text = oracles.text_config(config)
        per_pair = 2 * text.num_hidden_layers * text.index_n_heads * (text.index_head_dim + 1)
        repeated += per_pair * queries * keys
    return _ROUNDING.times(plain / value).widened_by(repeated)


def bytes_of_one_token(config: Config, option: str, value: Any, plain: float) -> Iterator[Band]:
    """Such a pass moves the weights that it uses, a recurrent state, and little else."""
    state = sum(layer.state_bytes for layer in oracles.cached_layers(config))
    if option == "kv_bits":
        yield _ROUNDING.times(plain)
    elif option == "tp":
        replicated = 2 * tensors.replicated_at_most(config, value)
        yield _ROUNDING.times(plain / value).widened_by(replicated + state)
    elif option == "batch":
        each_request = 2 * state + plain / 100  # with its activations and one token's cache
        for more in _bytes_of_more_experts(config, value):
            yield _ROUNDING.times(plain + more).widened_by((value - 1) * each_request)
    else:
        yield _quantized(config, FORMAT_BITS.get(value, value), option == "quant", plain)
    if value == "mxfp4":  # which may be for the experts alone, of which a prefill may read all
        for of_one_token in (True, False):
            saved = savings(config, {"quant_method": value}, of_one_token=of_one_token)
            yield from (Band(plain - most, plain - least) for least, most in saved)


def cache_traffic(config: Config, option: str, value: Any) -> Band:
    """The factor on the bytes that a long prompt adds to a decode step."""
    if option == "batch":
        return Band(value, value)
    if option == "kv_bits":
        return cache_format(config, value)
    if option == "tp":
        layers = [layer for layer in oracles.cached_layers(config) if layer.kv_heads]
        shares = [layer.share_of_heads(value) for layer in layers] or [1]
        return Band(min(shares), max(shares))
    return Band(1, 1)


def cache_format(config: Config, bits: int) -> Band:
    """The factor on a 16-bit cache's keys and values."""
    most = bits + SCALE_BITS if bits < 8 else bits
    if vllm_bounds.is_sparse_latent(config):  # it may keep its rotary part and its scales wider
        most = bits + (16 - bits) / 2
    return Band(bits / 16, most / 16)


def _bytes_of_more_experts(config: Config, batch: int) -> set[float]:
    """A batch may read one token's experts, those that it touches on average, or all it could."""
    skipped = 2 * (oracles.parameters(config) - oracles.active_parameters(config))
    if not skipped:
        return {0}
    total = oracles.setting(config, "num_experts", "num_local_experts", "n_routed_experts")
    picks = oracles.setting(config, "num_experts_per_tok", "top_k_experts")
    on_average = 1 - (1 - picks / total) ** (batch - 1)
    at_most = min(1, (batch - 1) * picks / (total - picks))
    return {0, skipped * on_average, skipped * at_most, skipped}


def _quantized(config: Config, bits: int, has_scales: bool, plain: float) -> Band:
    """What is not the head, the embedding or a state is a layer's weights."""
    state = sum(layer.state_bytes for layer in oracles.cached_layers(config))
    wide = tensors.unquantized_at_most(config) - oracles.position_parameters(config)
    stored_bits = bits + SCALE_BITS if has_scales else bits
    head, tables = tensors.head(config), oracles.table_parameters(config)
    reads_the_embedding = plain > 2 * oracles.active_parameters(config) - (tables - head)
    layers = plain - 2 * (tables if reads_the_embedding else head)
    surely = layers - 2 * wide - 2 * state
    return Band(
        _ROUNDING.least * (plain - layers * (1 - bits / 16)),
        _ROUNDING.most * (plain - surely * (1 - stored_bits / 16)),
    )

"""A real forward pass on the meta device: the cache that it leaves and the FLOPs that it does."""

from typing import Any, NamedTuple

import torch

from roofproof.compat.versions import installed
from roofproof.harness.errors import NotApplicableError, OracleError, require
from roofproof.properties.oracles.asking import cached_oracle
from roofproof.properties.oracles.flops import NeededFlops
from roofproof.properties.oracles.models import setting, shared_model
from roofproof.properties.oracles.recurrent import recurrent_mixers
from roofproof.properties.oracles.weights import inventory
from roofproof.properties.oracles.work import Work, pairings_of, tensors_in, weights_by_kind
from roofproof.spec.questions import Config


class ForwardPass(NamedTuple):
    cache_bytes: int  # a sliding layer keeps its window less one token
    cache_bytes_with_whole_windows: int
    work: Work

    @property
    def flops(self) -> int:
        """Of its matrix products, with the attended pairs only and the head on the last token."""
        return self.work.matrix_flops + self.work.attention_flops + 2 * self.work.weights.head


def prefill(config: Config, tokens: int) -> ForwardPass:
    """A pass that gives only the last token's logits."""
    if setting(config, "num_kv_shared_layers"):  # then only that token goes through these layers
        return _traced(config, tokens, logits=1)
    return whole_pass(config, tokens)


def whole_pass(config: Config, tokens: int) -> ForwardPass:
    """A pass that takes every token through every layer."""
    return _traced(config, tokens, logits=tokens)


@cached_oracle
def _traced(config: Config, tokens: int, logits: int) -> ForwardPass:
    model = runnable(config, tokens)
    mixers = recurrent_mixers(model)
    flops = NeededFlops(model, tokens, mixers)
    with flops.counting(), torch.no_grad():
        output = model(input_ids=token_ids(tokens), use_cache=True, logits_to_keep=logits)
    (cache,) = (value for value in output.values() if hasattr(value, "layers"))
    # MiniMax keeps its recurrent states beside the cache's layers.
    apart = tensors_in(dict(enumerate(getattr(cache, "linear_cache", []))))
    held = sum(_bytes_in(vars(layer)) for layer in cache.layers) + sum(s.nbytes for s in apart)
    one_more_token = sum(_bytes_of_the_dropped_token(layer, tokens) for layer in cache.layers)

    experts_per_token = setting(config, "num_experts_per_tok", "top_k_experts")
    weights = weights_by_kind(
        model, mixers, experts_per_token if isinstance(experts_per_token, int) else 1
    )
    states = _tensors_named("recurrent_states", cache) + apart
    convolved = _tensors_named("conv_states", cache)
    work = Work(
        tokens=tokens,
        layers=len(cache.layers),
        matrix_flops=flops.with_weights() - 2 * weights.head * logits,
        weights=weights,
        pairings=pairings_of(flops.paired, cache),
        state_entries=sum(state.numel() for state in states),
        state_bytes=sum(state.nbytes for state in states + convolved),
    )
    return ForwardPass(held, held + one_more_token, work)


def why_it_cannot_run(config: Config) -> str | None:
    """transformers' own error, for a config of a model type that it has."""
    try:
        prefill(config, 2)
    except OracleError as error:
        return str(error)
    except NotApplicableError:
        pass
    return None


def can_run(config: Config) -> bool:
    try:
        return prefill(config, 2).cache_bytes > 0
    except (NotApplicableError, OracleError):
        return False


def token_ids(tokens: int) -> torch.Tensor:
    return torch.zeros((1, tokens), dtype=torch.long, device="meta")


def runnable(config: Config, tokens: int) -> Any:
    """A model that can take that many tokens on the meta device. Other callers share it."""
    if setting(config, "new_decoder_architecture", "index_topk", "num_kv_shared_layers"):
        is_recent = installed("transformers") >= (5, 27)
        require(is_recent, "before 5.27, transformers overstates this family's cache or FLOPs")
    if config.get("model_type") == "mpt":  # it makes its position biases for that length only
        config = {**config, "max_seq_len": tokens}
    if (fixed := with_fixed_rope(config)) is config:
        inventory(config)  # while the model is at hand, so that no later law need build it again
    return shared_model(fixed)


def with_fixed_rope(config: Config) -> Config:
    """Some kinds of RoPE read the positions' values. None of them changes a size."""
    reads_values = any(kind in str(config.get("rope_scaling")) for kind in ("longrope", "dynamic"))
    return {**config, "rope_scaling": None} if reads_values else config


def _tensors_named(name: str, cache: Any) -> list[torch.Tensor]:
    return [tensor for layer in cache.layers for tensor in tensors_in(vars(layer).get(name))]


def _bytes_in(value: object) -> int:
    return sum(tensor.nbytes for tensor in tensors_in(value))


def _bytes_of_the_dropped_token(layer: Any, tokens: int) -> int:
    slides = getattr(layer, "is_sliding", False) and layer.keys is not None
    if not slides or layer.keys.shape[-2] == tokens:
        return 0
    return _bytes_in(layer.keys[..., :1, :]) + _bytes_in(layer.values[..., :1, :])

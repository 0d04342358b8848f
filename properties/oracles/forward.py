"""A real forward pass on the meta device: the cache that it leaves and the FLOPs that it does."""

from typing import Any, NamedTuple

import torch

from roofproof.compat.versions import installed
from roofproof.harness.errors import NotApplicableError, OracleError, require
from roofproof.properties.oracles.asking import cached_oracle
from roofproof.properties.oracles.flops import NeededFlops
from roofproof.properties.oracles.models import is_recurrent, setting, shared_model
from roofproof.properties.oracles.weights import inventory
from roofproof.spec.questions import Config

LONGEST_RECURRENT = 20  # such layers are traced token by token


class Prefill(NamedTuple):
    cache_bytes: int  # a sliding layer keeps its window less one token
    cache_bytes_with_whole_windows: int
    flops: int


@cached_oracle
def prefill(config: Config, tokens: int) -> Prefill:
    require(tokens <= LONGEST_RECURRENT or not is_recurrent(config), "it is too long to trace")
    model = runnable(config, tokens)
    flops = NeededFlops(model, tokens)
    with flops.counting(), torch.no_grad():
        output = model(input_ids=token_ids(tokens), use_cache=True, logits_to_keep=1)
    (cache,) = (value for value in output.values() if hasattr(value, "layers"))
    held = sum(_bytes_in(vars(layer)) for layer in cache.layers)
    one_more_token = sum(_bytes_of_the_dropped_token(layer, tokens) for layer in cache.layers)
    return Prefill(held, held + one_more_token, flops.counted() - flops.discarded())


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


def _bytes_in(value: object) -> int:
    if isinstance(value, dict):
        return sum(map(_bytes_in, value.values()))
    return value.nbytes if isinstance(value, torch.Tensor) and value.is_floating_point() else 0


def _bytes_of_the_dropped_token(layer: Any, tokens: int) -> int:
    slides = getattr(layer, "is_sliding", False) and layer.keys is not None
    if not slides or layer.keys.shape[-2] == tokens:
        return 0
    return _bytes_in(layer.keys[..., :1, :]) + _bytes_in(layer.values[..., :1, :])

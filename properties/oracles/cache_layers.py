"""The cache that transformers keeps, layer by layer, for the laws that split a model."""

from typing import Any, NamedTuple

import torch

from roofproof.properties.oracles.asking import cached_oracle
from roofproof.properties.oracles.forward import runnable, token_ids
from roofproof.properties.oracles.shapes import ShapesOnly
from roofproof.spec.questions import Config


class CachedLayer(NamedTuple):
    bytes_per_token: int
    kv_heads: int  # 1 for a latent cache, and 0 for a layer with no keys
    head_dim: int
    window: int | None
    state_bytes: int  # of a recurrent or a convolutional layer

    def token_bytes(self, tokens: int) -> int:
        return self.bytes_per_token * min(tokens, self.window or tokens)

    def bytes(self, tokens: int) -> int:
        return self.token_bytes(tokens) + self.state_bytes

    def share_of_heads(self, tp: int) -> float:
        """On one tensor-parallel rank, which holds at least one whole head."""
        return -(-self.kv_heads // tp) / self.kv_heads if self.kv_heads else 0


@cached_oracle
def cached_layers(config: Config) -> list[CachedLayer]:
    """The last layers are missing if they share an earlier one's cache."""
    with ShapesOnly(), torch.no_grad():
        output = runnable(config, 1)(input_ids=token_ids(1), use_cache=True, logits_to_keep=1)
    (cache,) = (value for value in output.values() if hasattr(value, "layers"))
    return [_after_one_token(layer) for layer in cache.layers]


def _after_one_token(layer: Any) -> CachedLayer:
    held = {name: _bytes_in(value) for name, value in vars(layer).items()}
    state = held.get("conv_states", 0) + held.get("recurrent_states", 0)
    kv_heads = head_dim = 0
    if held.get("keys"):
        _, kv_heads, _, head_dim = layer.keys.shape
    window = layer.sliding_window if getattr(layer, "is_sliding", False) else None
    return CachedLayer(sum(held.values()) - state, kv_heads, head_dim, window, state)


def _bytes_in(value: object) -> int:
    if isinstance(value, dict):
        return sum(map(_bytes_in, value.values()))
    return value.nbytes if isinstance(value, torch.Tensor) and value.is_floating_point() else 0

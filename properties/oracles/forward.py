"""A real forward pass on the meta device: the cache that it leaves and the FLOPs that it does."""

from collections.abc import Callable
from typing import Any, NamedTuple
from unittest import mock

import torch
from torch.utils.flop_counter import FlopCounterMode

from roofproof.properties.oracles.models import build, remembered
from roofproof.spec.calculator import Config

_BATCHED_PRODUCTS = (torch.ops.aten.bmm, torch.ops.aten.baddbmm)


class Prefill(NamedTuple):
    cache_bytes: int  # a sliding layer keeps its window less one token
    cache_bytes_with_whole_windows: int
    flops: int


@remembered
def prefill(config: Config, tokens: int) -> Prefill:
    from transformers.masking_utils import ALL_MASK_ATTENTION_FUNCTIONS as MASKS

    model = build(config).eval()
    flops = _Flops(model, tokens)
    ids = torch.zeros((1, tokens), dtype=torch.long, device="meta")
    noting_masks = mock.patch.dict(MASKS._global_mapping, eager=flops.noting(MASKS["eager"]))
    with noting_masks, flops.counter, torch.no_grad():
        output = model(input_ids=ids, use_cache=True, logits_to_keep=1)
    cache = output["cache" if "cache" in output else "past_key_values"]
    held = sum(layer.keys.nbytes + layer.values.nbytes for layer in cache.layers)
    one_more_token = sum(
        layer.keys[..., :1, :].nbytes + layer.values[..., :1, :].nbytes
        for layer in cache.layers
        if layer.is_sliding and layer.keys.shape[-2] < tokens
    )
    return Prefill(held, held + one_more_token, flops.total())


class _Flops:
    """torch's counter charges attention for the whole square. This takes off what is masked."""

    def __init__(self, model: torch.nn.Module, tokens: int) -> None:
        self.counter = FlopCounterMode(display=False)
        self._tokens, self._left_out = tokens, 0
        self._masks: list[tuple[torch.Tensor, int]] = []
        for module in model.modules():
            if type(module).__name__.endswith("Attention"):
                self._watch(module, self._attended_pairs)
            elif type(module).__name__.endswith("RotaryEmbedding"):
                self._watch(module, lambda _: 0)  # its outer product of angles is no layer's work

    def total(self) -> int:
        return self.counter.get_total_flops() - self._left_out

    def noting(self, make_mask: Callable[..., torch.Tensor]) -> Callable[..., torch.Tensor]:
        """A meta mask has no values, so note how many pairs its rule allows."""

        def made(**options: Any) -> torch.Tensor:
            pairs = _allowed_pairs(options["mask_function"], self._tokens)
            self._masks.append((make_mask(**options), pairs))
            return self._masks[-1][0]

        return made

    def _attended_pairs(self, given: list[Any]) -> int:
        (pairs,) = [pairs for mask, pairs in self._masks if any(mask is x for x in given)]
        return pairs

    def _watch(self, module: torch.nn.Module, needed_pairs: Callable[[list[Any]], int]) -> None:
        before = 0

        def enter(*_: object) -> None:
            nonlocal before
            before = self._batched_flops()

        def leave(
            _: object, arguments: tuple[Any, ...], options: dict[str, Any], __: object
        ) -> None:
            square = self._batched_flops() - before
            pairs = needed_pairs([*arguments, *options.values()])
            self._left_out += square - square * pairs // self._tokens**2

        module.register_forward_pre_hook(enter)
        module.register_forward_hook(leave, with_kwargs=True)

    def _batched_flops(self) -> int:
        counts = self.counter.get_flop_counts().get("Global", {})
        return sum(counts.get(product, 0) for product in _BATCHED_PRODUCTS)


def _allowed_pairs(allows: Callable[..., torch.Tensor], tokens: int) -> int:
    """Each query attends a run of keys that ends at itself. Bisect for where each run starts."""
    queries, zero = torch.arange(tokens), torch.tensor(0)
    hidden, seen = torch.full_like(queries, -1), queries
    for _ in range(tokens.bit_length()):
        middle = (hidden + seen + 1) // 2
        allowed = allows(zero, zero, queries, middle)
        hidden, seen = hidden.where(allowed, middle), middle.where(allowed, seen)
    return int((queries - seen + 1).sum())

"""torch counts the FLOPs that transformers does. This subtracts those that it then discards."""

import contextlib
import functools
from collections.abc import Callable, Iterator
from fractions import Fraction
from typing import Any

import torch

from roofproof.compat.transformers_tracing import MetaMask, noting_masks

_BATCHED_PRODUCTS = (torch.ops.aten.bmm, torch.ops.aten.baddbmm)
Share = Callable[[Any, list[Any]], Fraction]
"""Given a module and its arguments, the share of its batched products that is needed."""


class NeededFlops:
    def __init__(self, model: Any, tokens: int) -> None:
        # It imports Triton, which listing the laws must not do to a user's process.
        from torch.utils.flop_counter import FlopCounterMode

        self._counter = FlopCounterMode(display=False)
        self._tokens, self._left_out, self._judged = tokens, 0, 0
        self._masks: list[MetaMask] = []
        self._keys_allowed = functools.cache(lambda allows: _allowed_keys(allows, tokens))
        shares: dict[str, Share] = {
            "Attention": self._attended_share,
            "Indexer": lambda *_: self._share_within(tokens),
            "RotaryEmbedding": lambda *_: Fraction(0),  # its outer product is no layer's work
            # Llama 4 runs every expert on every token, and zeroes most of the inputs.
            "Llama4TextExperts": lambda m, _: Fraction(
                model.config.num_experts_per_tok, m.num_experts
            ),
        }
        for module in model.modules():
            for ending, share in shares.items():
                if type(module).__name__.endswith(ending):
                    self._watch(module, share)

    @contextlib.contextmanager
    def counting(self) -> Iterator[None]:
        with noting_masks() as self._masks, self._counter:
            yield

    def total(self) -> int:
        return self._counter.get_total_flops() - self._left_out

    def _attended_share(self, module: Any, given: list[Any]) -> Fraction:
        if hasattr(module, "indexer"):  # its mask depends on values: it is each query's top k
            return self._share_within(module.config.index_topk)
        tensors = (value for value in given if isinstance(value, torch.Tensor))
        for tensor in tensors:
            for mask, allows in self._masks:
                if tensor is mask or tensor._base is mask:  # a view holds the last queries' rows
                    return self._share(self._keys_allowed(allows)[-tensor.shape[-2] :])
        (only,) = self._masks  # some families convert their only mask before they pass it on
        return self._share(self._keys_allowed(only.allows))

    def _share_within(self, most_keys: int) -> Fraction:
        return self._share(torch.arange(1, self._tokens + 1).clamp(max=most_keys))

    def _share(self, keys: torch.Tensor) -> Fraction:
        return Fraction(int(keys.sum()), len(keys) * self._tokens)

    def _watch(self, module: torch.nn.Module, share: Share) -> None:
        before = 0

        def enter(*_: object) -> None:
            nonlocal before
            before = self._unjudged_flops()

        def leave(
            _: object, arguments: tuple[Any, ...], options: dict[str, Any], __: object
        ) -> None:
            own = self._unjudged_flops() - before  # so not those of a watched module within it
            self._judged += own
            self._left_out += own - int(own * share(module, [*arguments, *options.values()]))

        module.register_forward_pre_hook(enter)
        module.register_forward_hook(leave, with_kwargs=True)

    def _unjudged_flops(self) -> int:
        counts = self._counter.get_flop_counts().get("Global", {})
        return sum(counts.get(product, 0) for product in _BATCHED_PRODUCTS) - self._judged


def _allowed_keys(allows: Callable[..., torch.Tensor], tokens: int) -> torch.Tensor:
    """Each query attends a run of keys that ends at itself. Bisect for where each run starts."""
    queries, zero = torch.arange(tokens), torch.tensor(0)
    hidden, seen = torch.full_like(queries, -1), queries
    for _ in range(tokens.bit_length()):
        middle = (hidden + seen + 1) // 2
        allowed = allows(zero, zero, queries, middle)
        hidden, seen = hidden.where(allowed, middle), middle.where(allowed, seen)
    return queries - seen + 1

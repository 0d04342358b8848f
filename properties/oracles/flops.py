"""torch counts the FLOPs that transformers does. This subtracts those that it then discards."""

import contextlib
import functools
from collections.abc import Callable, Iterator
from fractions import Fraction
from typing import Any, NamedTuple

import torch

from roofproof.compat.transformers_tracing import MetaMask, noting_masks
from roofproof.properties.oracles.shapes import ShapesOnly

_BATCHED_PRODUCTS = (torch.ops.aten.bmm, torch.ops.aten.baddbmm)


class Needed(NamedTuple):
    """The shares of a module's batched products that are not thrown away."""

    masked: Fraction
    unmasked: Fraction = Fraction(1)
    by_the_last_token: Fraction | None = None  # None if each token needs the same


class Products(NamedTuple):
    """The batched products of one module's forward pass."""

    kind: str  # the end of its class's name
    flops: int
    needed: Needed
    is_trained: bool


class NeededFlops:
    def __init__(self, model: Any, tokens: int) -> None:
        self.products: list[Products] = []
        self._model, self._tokens, self._counter, self._judged = model, tokens, ShapesOnly(), 0
        self._masks: list[MetaMask] = []
        self._attended = functools.cache(self._attended_under)

    @contextlib.contextmanager
    def counting(self) -> Iterator[None]:
        rules: dict[str, Callable[[Any, list[Any]], Needed]] = {
            "Attention": self._of_attention,
            "Indexer": lambda *_: self._within(self._tokens),
            "RotaryEmbedding": lambda *_: Needed(Fraction(0), Fraction(0)),  # no layer's work
            "Llama4TextExperts": self._of_every_expert,
        }
        with contextlib.ExitStack() as hooks, noting_masks() as self._masks, self._counter:
            for module in self._model.modules():
                for kind in filter(type(module).__name__.endswith, rules):
                    self._watch(module, kind, rules[kind], hooks)
            yield

    def counted(self) -> int:
        return self._counter.flops.total()

    def discarded(self, *, masked: bool = True, backward: bool = False) -> int:
        """With `backward`, a product that is trained is done three times, and discarded alike."""
        return sum(
            int(each.flops * (1 - (each.needed.masked if masked else each.needed.unmasked)))
            * (3 if backward and each.is_trained else 1)
            for each in self.products
        )

    def _of_every_expert(self, module: Any, _: list[Any]) -> Needed:
        """Llama 4 runs every expert on every token, and zeroes most of the inputs."""
        routed = Fraction(self._model.config.num_experts_per_tok, module.num_experts)
        return Needed(routed, routed)

    def _of_attention(self, module: Any, given: list[Any]) -> Needed:
        if hasattr(module, "indexer"):  # its mask depends on values: it is each query's top k
            return self._within(module.config.index_topk)
        tensors = (value for value in given if isinstance(value, torch.Tensor))
        for tensor in tensors:
            for mask, allows in self._masks:
                if tensor is mask or tensor._base is mask:  # a view holds the last queries' rows
                    return self._attended(allows, tensor.shape[-2])
        (only,) = self._masks  # some families convert their only mask before they pass it on
        return self._attended(only.allows, self._tokens)

    def _attended_under(self, allows: Callable[..., torch.Tensor], queries: int) -> Needed:
        with torch._C._DisableTorchDispatch():  # these tensors are real, and none of the model's
            keys = _allowed_keys(allows, self._tokens)[-queries:]
            return self._shares(int(keys.sum()), int(keys[-1]), queries)

    def _within(self, most_keys: int) -> Needed:
        last = min(most_keys, self._tokens)
        return self._shares(last * self._tokens - last * (last - 1) // 2, last, self._tokens)

    def _shares(self, pairs: int, last_keys: int, queries: int) -> Needed:
        square = queries * self._tokens
        return Needed(Fraction(pairs, square), by_the_last_token=Fraction(last_keys, square))

    def _watch(
        self, module: Any, kind: str, rule: Callable[..., Needed], hooks: contextlib.ExitStack
    ) -> None:
        before = 0

        def enter(*_: object) -> None:
            nonlocal before
            before = self._unjudged_flops()

        def leave(_: object, arguments: Any, options: dict[str, Any], output: Any) -> None:
            own = self._unjudged_flops() - before  # so not those of a watched module within it
            self._judged += own
            first = output[0] if isinstance(output, tuple) else output
            needed = rule(module, [*arguments, *options.values()])
            self.products.append(Products(kind, own, needed, first.requires_grad))

        hooks.enter_context(module.register_forward_pre_hook(enter))
        hooks.enter_context(module.register_forward_hook(leave, with_kwargs=True))

    def _unjudged_flops(self) -> int:
        return sum(self._counter.flops[product] for product in _BATCHED_PRODUCTS) - self._judged


def _allowed_keys(allows: Callable[..., torch.Tensor], tokens: int) -> torch.Tensor:
    """Each query attends a run of keys that ends at itself. Bisect for where each run starts."""
    queries, zero = torch.arange(tokens), torch.tensor(0)
    if allows(zero, zero, queries, torch.zeros_like(queries)).all():
        return queries + 1
    hidden, seen = torch.full_like(queries, -1), queries
    for _ in range(tokens.bit_length()):
        middle = (hidden + seen + 1) // 2
        allowed = allows(zero, zero, queries, middle)
        hidden, seen = hidden.where(allowed, middle), middle.where(allowed, seen)
    return queries - seen + 1

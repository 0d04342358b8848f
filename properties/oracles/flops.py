"""torch counts the FLOPs that transformers does. This sorts them, and drops those that are wasted.

Eager attention multiplies every query with every key, and then masks the result. So each attention
module is watched: its batched products give the FLOPs of one pair, and its mask gives the pairs.
"""

import contextlib
import functools
from collections.abc import Callable, Iterator
from fractions import Fraction
from typing import Any, NamedTuple

import torch

from roofproof.compat.transformers_tracing import MetaMask, noting_masks
from roofproof.properties.oracles.recurrent import matrix_weights, on_a_few_tokens
from roofproof.properties.oracles.shapes import ShapesOnly

_BATCHED_PRODUCTS = (torch.ops.aten.bmm, torch.ops.aten.baddbmm)

_Judge = Callable[[Any, list[Any], int], None]
"""Is given a module that has just run, its arguments, and the FLOPs of its batched products."""


class Mask(NamedTuple):
    """How many keys the queries of one layer attend."""

    queries: int
    pairs: int
    most_keys: int  # of any one query
    last_keys: int  # of the last query
    previous_keys: int  # of the query before it
    is_chunked: bool  # the window does not slide, but starts afresh at each of its multiples


class Paired(NamedTuple):
    """A module that multiplies queries with keys."""

    module: Any
    flops_per_pair: int
    mask: Mask


class NeededFlops:
    def __init__(self, model: Any, tokens: int, recurrent_mixers: list[Any]) -> None:
        self.paired: list[Paired] = []
        self._model, self._tokens, self._mixers = model, tokens, recurrent_mixers
        self._counter = ShapesOnly()
        self._judged = 0  # of the batched products: those of the watched modules that have run
        self._correction = 0  # what torch's count needs, to be that of the weights' products
        self._masks: list[MetaMask] = []
        self._mask_of = functools.cache(self._mask_under)

    @contextlib.contextmanager
    def counting(self) -> Iterator[None]:
        judges: dict[str, _Judge] = {
            "Attention": self._judge_attention,
            "Indexer": self._judge_indexer,
            "RotaryEmbedding": self._discard,  # no layer's work
            "Llama4TextExperts": self._judge_every_expert,
        }
        with contextlib.ExitStack() as hooks, noting_masks() as self._masks, self._counter:
            for module in self._model.modules():
                if module in self._mixers:
                    hooks.enter_context(on_a_few_tokens(module, self._tokens))
                    self._watch_a_recurrent_mixer(module, hooks)
                    continue
                for kind in filter(type(module).__name__.endswith, judges):
                    self._watch(module, judges[kind], hooks)
            yield

    def with_weights(self) -> int:
        """The FLOPs of the products in which one side is a weight."""
        return self._all_products() + self._correction

    def _discard(self, module: Any, given: list[Any], flops: int) -> None:
        self._correction -= flops

    def _judge_every_expert(self, module: Any, given: list[Any], flops: int) -> None:
        """Llama 4 runs every expert on every token, and zeroes most of the inputs."""
        routed = Fraction(self._model.config.num_experts_per_tok, module.num_experts)
        self._correction -= int(flops * (1 - routed))

    def _judge_indexer(self, module: Any, given: list[Any], flops: int) -> None:
        self._add_pairs(module, flops, self._mask_within(self._tokens))

    def _judge_attention(self, module: Any, given: list[Any], flops: int) -> None:
        self._add_pairs(module, flops, self._mask_given_to(module, given))

    def _add_pairs(self, module: Any, flops: int, mask: Mask) -> None:
        self._correction -= flops
        self.paired.append(Paired(module, flops // (mask.queries * self._tokens), mask))

    def _mask_given_to(self, module: Any, given: list[Any]) -> Mask:
        if hasattr(module, "indexer"):  # its mask depends on values: it is each query's top k
            return self._mask_within(module.config.index_topk)
        tensors = (value for value in given if isinstance(value, torch.Tensor))
        for tensor in tensors:
            for mask, allows in self._masks:
                if tensor is mask or tensor._base is mask:  # a view holds the last queries' rows
                    return self._mask_of(allows, tensor.shape[-2])
        (only,) = self._masks  # some families convert their only mask before they pass it on
        return self._mask_of(only.allows, self._tokens)

    def _mask_under(self, allows: Callable[..., torch.Tensor], queries: int) -> Mask:
        with torch._C._DisableTorchDispatch():  # these tensors are real, and none of the model's
            keys = _allowed_keys(allows, self._tokens)[-queries:]
            return Mask(
                queries=queries,
                pairs=int(keys.sum()),
                most_keys=int(keys.max()),
                last_keys=int(keys[-1]),
                previous_keys=int(keys[-2]) if queries > 1 else 0,
                is_chunked=bool((keys[1:] < keys[:-1]).any()),
            )

    def _mask_within(self, reach: int) -> Mask:
        tokens, most = self._tokens, min(reach, self._tokens)
        pairs = most * tokens - most * (most - 1) // 2
        return Mask(tokens, pairs, most, most, min(reach, tokens - 1), is_chunked=False)

    def _watch(self, module: Any, judge: _Judge, hooks: contextlib.ExitStack) -> None:
        before = 0

        def enter(*_: object) -> None:
            nonlocal before
            before = self._unjudged_flops()

        def leave(_: object, arguments: Any, options: dict[str, Any], output: Any) -> None:
            own = self._unjudged_flops() - before  # so not those of a watched module within it
            self._judged += own
            judge(module, [*arguments, *options.values()], own)

        hooks.enter_context(module.register_forward_pre_hook(enter))
        hooks.enter_context(module.register_forward_hook(leave, with_kwargs=True))

    def _watch_a_recurrent_mixer(self, mixer: Any, hooks: contextlib.ExitStack) -> None:
        """Only its matrices count. What its recurrence takes depends on the algorithm."""
        before = 0

        def enter(*_: object) -> None:
            nonlocal before
            before = self._all_products()

        def leave(*_: object) -> None:
            self._correction -= self._all_products() - before
            self._correction += 2 * matrix_weights(mixer) * self._tokens

        hooks.enter_context(mixer.register_forward_pre_hook(enter))
        hooks.enter_context(mixer.register_forward_hook(leave))

    def _all_products(self) -> int:
        """A short convolution along the sequence is no product of matrices."""
        return self._counter.flops.total() - self._counter.flops[torch.ops.aten.convolution]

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

"""One description of a model, and the one inventory of tensors that every figure sums over."""

import math
from collections.abc import Iterator
from enum import Enum, auto
from typing import NamedTuple


class Role(Enum):
    EMBEDDING = auto()  # a table that is looked up
    HEAD = auto()  # the output projection; it has no copy of its own when tied
    LINEAR = auto()  # a matrix applied to every token
    OTHER = auto()  # norms, biases and the like


class Tensor(NamedTuple):
    name: str  # of the module that owns it, as transformers calls it
    shape: tuple[int, ...]  # a matrix is (outputs, inputs)
    role: Role = Role.OTHER
    copies: int = 1  # stored
    active: int = 1  # used for one token

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    def times(self, repeats: int) -> "Tensor":
        return self._replace(copies=self.copies * repeats, active=self.active * repeats)


def linear(name: str, inputs: int, outputs: int, bias: bool = False) -> Iterator[Tensor]:
    yield Tensor(name, (outputs, inputs), Role.LINEAR)
    if bias:
        yield Tensor(name, (outputs,))


class Attention(NamedTuple):
    heads: int
    kv_heads: int
    head_dim: int
    window: int | None = None
    qkv_bias: bool = False
    out_bias: bool = False
    head_norms: bool = False  # queries and keys are normalized head by head

    def tensors(self, hidden: int) -> Iterator[Tensor]:
        query_width, kv_width = self.heads * self.head_dim, self.kv_heads * self.head_dim
        yield from linear("q_proj", hidden, query_width, self.qkv_bias)
        yield from linear("k_proj", hidden, kv_width, self.qkv_bias)
        yield from linear("v_proj", hidden, kv_width, self.qkv_bias)
        yield from linear("o_proj", query_width, hidden, self.out_bias)
        if self.head_norms:
            yield Tensor("q_norm", (self.head_dim,))
            yield Tensor("k_norm", (self.head_dim,))

    def cached_values(self, tokens: int) -> int:
        return 2 * self.kv_heads * self.head_dim * min(tokens, self.window or tokens)

    def prefill_flops(self, tokens: int) -> int:
        """Scores and weighted values, for each pair of a query and a key that it attends."""
        reach = min(tokens, self.window or tokens)
        pairs = reach * (reach + 1) // 2 + (tokens - reach) * reach
        return 4 * self.heads * self.head_dim * pairs


class Mlp(NamedTuple):
    width: int
    bias: bool = False

    def tensors(self, hidden: int) -> Iterator[Tensor]:
        yield from linear("gate_proj", hidden, self.width, self.bias)
        yield from linear("up_proj", hidden, self.width, self.bias)
        yield from linear("down_proj", self.width, hidden, self.bias)


class Layer(NamedTuple):
    mixer: Attention
    feed_forward: Mlp

    def tensors(self, hidden: int) -> Iterator[Tensor]:
        yield from self.mixer.tensors(hidden)
        yield from self.feed_forward.tensors(hidden)
        yield Tensor("norm", (hidden,)).times(2)


class Model(NamedTuple):
    hidden: int
    vocabulary: int
    tied: bool
    runs: tuple[tuple[Layer, int], ...]  # each layer in order, with how often it repeats
    notes: tuple[str, ...] = ()

    def tensors(self) -> Iterator[Tensor]:
        table = (self.vocabulary, self.hidden)
        yield Tensor("embed_tokens", table, Role.EMBEDDING)
        for layer, repeats in self.runs:
            yield from (tensor.times(repeats) for tensor in layer.tensors(self.hidden))
        yield Tensor("norm", (self.hidden,))
        yield Tensor("lm_head", table, Role.HEAD, copies=0 if self.tied else 1)

"""The parts of a layer that mix tokens: their tensors, their cache and their own FLOPs.

`split(ranks)` gives the part that one rank holds under tensor parallelism. `bytes_read` and
`decode_flops` are for the step that brings a sequence to `tokens`.
"""

from collections.abc import Iterator
from enum import StrEnum
from typing import NamedTuple

from roofproof.impl.model.tensors import Tensor, linear, norms, share


def attended_pairs(tokens: int, reach: int | None = None) -> int:
    """Pairs of a query and a key, when each query attends at most `reach` keys up to its own."""
    reach = min(tokens, reach or tokens)
    return reach * (reach + 1) // 2 + (tokens - reach) * reach


class QkNorm(StrEnum):
    PER_HEAD = "head"
    PER_HEAD_WITH_BIAS = "head with bias"
    ALL_HEADS = "all heads"  # one norm over the whole projection


class OutputGate(StrEnum):
    IN_Q_PROJ = "in q_proj"  # the query projection is twice as wide
    OWN_PROJ = "gate_proj"


class KvSource(StrEnum):
    OWN = "own"
    KEYS_AS_VALUES = "keys as values"  # there is no v_proj
    EARLIER_LAYER = "an earlier layer's"  # it shares that cache, and has no k_proj or v_proj
    IMAGE = "an image's"  # cross-attention


class Attention(NamedTuple):
    heads: int
    kv_heads: int
    head_dim: int
    qkv_bias: bool = False
    out_bias: bool = False
    window: int | None = None
    chunked: bool = False  # the window does not slide, but starts afresh at each of its multiples
    qk_norm: QkNorm | None = None
    gate: OutputGate | None = None
    sinks: bool = False
    kv: KvSource = KvSource.OWN
    fused_qkv: str | None = None  # the name of the one matrix, where q, k and v are fused
    out_name: str = "o_proj"
    value_dim: int | None = None  # where it differs from head_dim, in a model that was built

    @property
    def query_width(self) -> int:
        return self.heads * self.head_dim

    @property
    def kv_width(self) -> int:
        return self.kv_heads * self.head_dim

    @property
    def pair_width(self) -> int:
        """Of one head's key and value together, and so of its query and output."""
        return self.head_dim + (self.value_dim or self.head_dim)

    def tensors(self, hidden: int) -> Iterator[Tensor]:
        widths = {"q_proj": self.query_width * (2 if self.gate == OutputGate.IN_Q_PROJ else 1)}
        if self.kv != KvSource.EARLIER_LAYER:
            widths["k_proj"] = self.kv_width
        if self.kv in (KvSource.OWN, KvSource.IMAGE):
            widths["v_proj"] = self.kv_width
        projections = {self.fused_qkv: sum(widths.values())} if self.fused_qkv else widths
        for name, width in projections.items():
            yield from linear(f"self_attn.{name}", hidden, width, self.qkv_bias)
        if self.gate == OutputGate.OWN_PROJ:
            yield from linear("self_attn.gate_proj", hidden, self.query_width)
        yield from linear(f"self_attn.{self.out_name}", self.query_width, hidden, self.out_bias)
        if self.qk_norm == QkNorm.ALL_HEADS:
            yield from norms(self.query_width) + norms(self.kv_width)
        elif self.qk_norm:
            bias = self.qk_norm == QkNorm.PER_HEAD_WITH_BIAS
            yield from norms(self.head_dim, 2 if "k_proj" in widths else 1, bias=bias)
        if self.sinks:
            yield Tensor("self_attn.sinks", (self.heads,))

    def cache_bytes(self, tokens: int, value_bytes: int = 2) -> int:
        if self.kv in (KvSource.EARLIER_LAYER, KvSource.IMAGE):
            return 0
        return self.kv_heads * self.pair_width * value_bytes * min(tokens, self.window or tokens)

    def bytes_read(self, tokens: int, value_bytes: int) -> int:
        return self.kv_heads * self.pair_width * value_bytes * self._reach(tokens)

    def prefill_flops(self, tokens: int, causal: bool = True) -> int:
        pairs = attended_pairs(tokens, self.window)
        if self.chunked and self.window:
            whole_chunks, rest = divmod(tokens, self.window)
            pairs = whole_chunks * attended_pairs(self.window) + attended_pairs(rest)
        if not causal:
            pairs = tokens * min(tokens, self.window or tokens)
        return 2 * self.heads * self.pair_width * pairs

    def decode_flops(self, tokens: int) -> int:
        return 2 * self.heads * self.pair_width * self._reach(tokens)

    def split(self, ranks: int) -> "Attention":
        heads = share(self.heads, ranks, "attention heads")
        replicated = ranks % self.kv_heads == 0
        kv_heads = (
            1 if replicated else share(self.kv_heads, ranks, "KV heads, or be a multiple of them")
        )
        return self._replace(heads=heads, kv_heads=kv_heads)

    def _reach(self, tokens: int) -> int:
        if self.chunked and self.window:
            return (tokens - 1) % self.window + 1
        return min(tokens, self.window or tokens)


class Indexer(NamedTuple):
    """Scores every earlier token cheaply, to choose the few that attention will see."""

    heads: int
    head_dim: int


class LatentAttention(NamedTuple):
    """One small vector per token is cached, and every head's keys and values are made from it."""

    heads: int
    query_rank: int | None
    latent_width: int
    plain_dim: int  # of a query or key: the part that is not rotated
    rotary_dim: int
    value_dim: int
    bias: bool = False
    chosen: int | None = None  # the most tokens that a query attends
    indexer: Indexer | None = None

    def tensors(self, hidden: int) -> Iterator[Tensor]:
        query_width = self.heads * (self.plain_dim + self.rotary_dim)
        if self.query_rank:
            yield from linear("self_attn.q_a_proj", hidden, self.query_rank, self.bias)
            yield from norms(self.query_rank)
            yield from linear("self_attn.q_b_proj", self.query_rank, query_width)
        else:
            yield from linear("self_attn.q_proj", hidden, query_width)
        expanded = self.heads * (self.plain_dim + self.value_dim)
        yield from linear("self_attn.kv_a_proj_with_mqa", hidden, self._cached_width, self.bias)
        yield from norms(self.latent_width)
        yield from linear("self_attn.kv_b_proj", self.latent_width, expanded)
        yield from linear("self_attn.o_proj", self.heads * self.value_dim, hidden, self.bias)
        if self.indexer and self.query_rank:
            heads, head_dim = self.indexer
            yield from linear("self_attn.indexer.wq_b", self.query_rank, heads * head_dim)
            yield from linear("self_attn.indexer.wk", hidden, head_dim)
            yield from norms(head_dim, bias=True)
            yield from linear("self_attn.indexer.weights_proj", hidden, heads)

    def cache_bytes(self, tokens: int, value_bytes: int = 2) -> int:
        return (self._cached_width + self._index_width) * value_bytes * tokens

    def bytes_read(self, tokens: int, value_bytes: int) -> int:
        attended = min(tokens, self.chosen or tokens)
        return (self._cached_width * attended + self._index_width * tokens) * value_bytes

    def prefill_flops(self, tokens: int, causal: bool = True) -> int:
        """With keys and values expanded, as transformers runs it."""
        per_pair = 2 * self.heads * (self.plain_dim + self.rotary_dim + self.value_dim)
        if not causal:
            attended = min(tokens, self.chosen or tokens)
            return (per_pair * attended + self._index_flops_per_pair * tokens) * tokens
        indexing = self._index_flops_per_pair * attended_pairs(tokens)
        return per_pair * attended_pairs(tokens, self.chosen) + indexing

    def decode_flops(self, tokens: int) -> int:
        """Against the latents themselves, as servers do: expanding the cache costs far more."""
        per_pair = 2 * self.heads * (self._cached_width + self.latent_width)
        return per_pair * min(tokens, self.chosen or tokens) + self._index_flops_per_pair * tokens

    def split(self, ranks: int) -> "LatentAttention":
        """Every head needs the whole latent, so the cache is not split."""
        return self._replace(heads=share(self.heads, ranks, "attention heads"))

    @property
    def _cached_width(self) -> int:
        return self.latent_width + self.rotary_dim

    @property
    def _index_width(self) -> int:
        return self.indexer.head_dim if self.indexer else 0

    @property
    def _index_flops_per_pair(self) -> int:
        return 2 * self.indexer.heads * (self.indexer.head_dim + 1) if self.indexer else 0


class Recurrent(NamedTuple):
    """A short convolution and a state of fixed size: Mamba, Mamba-2 or a gated delta net."""

    heads: int  # what tensor parallelism divides
    in_widths: tuple[tuple[str, int], ...]  # projections of the hidden state, by name
    conv_width: int
    conv_length: int
    state_size: int
    out_width: int
    small_parameters: int  # decay rates, skip weights, norms and the convolution's bias
    bias: bool = False
    inner: tuple[Tensor, ...] = ()
    groups: int = 0  # of Mamba-2's B and C, which are divided; a single one is replicated

    def tensors(self, hidden: int) -> Iterator[Tensor]:
        for name, width in self.in_widths:
            yield from linear(f"linear_attn.{name}", hidden, width, self.bias)
        yield Tensor("linear_attn.conv1d", (self.conv_width, self.conv_length))
        yield Tensor("linear_attn", (self.small_parameters,))
        yield from self.inner
        yield from linear("linear_attn.out_proj", self.out_width, hidden, self.bias)

    def cache_bytes(self, tokens: int, value_bytes: int = 2) -> int:
        """As transformers keeps it: the convolution's inputs at 16 bits, and the state at 32."""
        return 2 * self.conv_width * self.conv_length + 4 * self.state_size if tokens else 0

    def bytes_read(self, tokens: int, value_bytes: int) -> int:
        return self.cache_bytes(tokens)

    def prefill_flops(self, tokens: int, causal: bool = True) -> int:
        """A lower bound: each entry of the state is updated and read once per token."""
        return 4 * self.state_size * tokens

    def decode_flops(self, tokens: int) -> int:
        return self.prefill_flops(1)

    def split(self, ranks: int) -> "Recurrent":
        if self.groups > 1:
            share(self.groups, ranks, "recurrent layers' groups")
        copied = (self.conv_width - self.out_width) * (ranks - 1) if self.groups == 1 else 0
        return self._replace(
            heads=share(self.heads, ranks, "recurrent heads"),
            in_widths=tuple((name, (width + copied) // ranks) for name, width in self.in_widths),
            conv_width=(self.conv_width + copied) // ranks,
            state_size=self.state_size // ranks,
            out_width=self.out_width // ranks,
            small_parameters=self.small_parameters // ranks,
            inner=tuple(
                t._replace(shape=(t.size // ranks, 1)) if ranks > 1 else t for t in self.inner
            ),
        )


Mixer = Attention | LatentAttention | Recurrent

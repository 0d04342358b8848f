"""A decoder: an embedding, layers of a mixer and a feed-forward part, and an output head."""

import functools
from collections import defaultdict
from collections.abc import Iterator
from types import MappingProxyType
from typing import NamedTuple

from roofproof.impl.model.feed_forward import Experts, FeedForward
from roofproof.impl.model.mixers import Attention, Mixer
from roofproof.impl.model.tensors import Cut, Role, Tensor, rounded_up
from roofproof.spec.questions import Config

_TIED_BY_DEFAULT = (
    "transformers ties the head because tie_word_embeddings is omitted, but the language model's "
    "own config does not, and checkpoints of this family often hold a separate head."
)


class Layer(NamedTuple):
    mixer: Mixer | None
    feed_forward: FeedForward | None
    others: tuple[Tensor, ...]  # norms and the like, which every rank holds whole
    runs_on_text: bool = True  # a layer that attends an image is skipped without one
    built: tuple[Tensor, ...] = ()  # as transformers built them, in place of the parts' own
    second_mixer: Mixer | None = None  # a built layer may have both attention and a recurrence

    @property
    def mixers(self) -> list[Mixer]:
        return [mixer for mixer in (self.mixer, self.second_mixer) if mixer and self.runs_on_text]

    def tensors(self, hidden: int) -> Iterator[Tensor]:
        yield from self.built
        for part in () if self.built else (self.mixer, self.feed_forward):
            for tensor in part.tensors(hidden) if part else ():
                yield tensor if self.runs_on_text else tensor._replace(active=0)
        for tensor in self.others:
            yield tensor if self.runs_on_text else tensor._replace(active=0)

    def split(self, ranks: int, dp: int = 1, ep: bool = False) -> "Layer":
        mixer, part = self.mixer and self.mixer.split(ranks), self.feed_forward
        part = (
            part.split(ranks, dp, ep) if isinstance(part, Experts) else part and part.split(ranks)
        )
        kv_ranks = min(ranks, self.mixer.kv_heads) if isinstance(self.mixer, Attention) else ranks

        def shard(tensor: Tensor) -> Tensor:
            if tensor.role is Role.EXPERT and isinstance(part, Experts):
                return tensor._replace(copies=part.held) if part.held else tensor.part(ranks * dp)
            return tensor.part(kv_ranks if tensor.cut is Cut.KV_HEADS else ranks)

        return self._replace(
            mixer=mixer,
            feed_forward=part,
            built=tuple(map(shard, self.built)),
            second_mixer=self.second_mixer and self.second_mixer.split(ranks),
        )


class Model(NamedTuple):
    family: str
    hidden: int
    vocabulary: int
    before: tuple[Tensor, ...]  # the embedding first
    runs: tuple[tuple[Layer, int], ...]  # each layer in order, with how often it repeats
    after: tuple[Tensor, ...]  # the head last
    longest_context: int | None = None  # max_position_embeddings
    assumptions: tuple[str, ...] = ()  # made in reading the config
    tied_by_default: bool = False  # transformers ties the head, and vLLM does not
    config: Config = MappingProxyType({})  # the language model's own
    source: str = "formula"  # or "transformers", where no reader covers it
    unknown_cache: str = ""  # why the cache of a model that was built is not known

    @property
    def notes(self) -> tuple[str, ...]:
        if self.tied_by_default:
            return (*self.assumptions, _TIED_BY_DEFAULT)
        return self.assumptions

    @property
    def depth(self) -> int:
        return sum(repeats for _, repeats in self.runs)

    @property
    def layers(self) -> list[Layer]:
        return [layer for layer, repeats in self.runs for _ in range(repeats)]

    @property
    def parameters(self) -> int:
        return sum(tensor.size * tensor.copies for tensor in self.tensors())

    @property
    def active_parameters(self) -> int:
        return sum(tensor.size * min(tensor.active, tensor.copies) for tensor in self.tensors())

    @property
    def tied(self) -> bool:
        return self.after[-1].copies == 0

    @property
    def generates(self) -> bool:
        """A classifier or an embedding model has no logits over the vocabulary."""
        return self.after[-1].name == "lm_head"

    @property
    def has_experts(self) -> bool:
        return any(isinstance(layer.feed_forward, Experts) for layer, _ in self.runs)

    def untied(self) -> "Model":
        head = self.after[-1]._replace(copies=1)
        return self._replace(after=(*self.after[:-1], head), tied_by_default=False)

    def merged(self) -> "Model":
        """With equal layers in one run, wherever they lie. Sums are the same, and far quicker."""
        totals: dict[Layer, int] = defaultdict(int)
        for layer, repeats in self.runs:
            totals[layer] += repeats
        return self._replace(runs=tuple(totals.items()))

    def tensors(self) -> Iterator[Tensor]:
        yield from self.before
        for layer, repeats in self.runs:
            yield from (tensor.times(repeats) for tensor in layer.tensors(self.hidden))
        yield from self.after

    def mixers(self) -> list[tuple[Mixer, int]]:
        """The mixers that text passes through, with how often each repeats."""
        return [(mixer, n) for layer, n in self.runs for mixer in layer.mixers]

    def cache_bytes(self, tokens: int, value_bytes: int = 2) -> int:
        return sum(mixer.cache_bytes(tokens, value_bytes) * n for mixer, n in self.mixers())

    def length_notes(self, tokens: int) -> list[str]:
        too_long = self.longest_context and tokens > self.longest_context
        return [f"The model supports at most {self.longest_context:,} tokens."] if too_long else []

    def split(self, ranks: int, dp: int = 1, ep: bool = False, padding: int = 1) -> "Model":
        """One rank's part. The vocabulary is padded to a multiple of `padding`, and divided."""

        def shard(tensor: Tensor) -> Tensor:
            if tensor.name == "score" or not (tensor.is_embedding_or_head or tensor.cut):
                return tensor
            rows = rounded_up(tensor.shape[0], padding)
            return tensor._replace(shape=(-(-rows // ranks), tensor.shape[1]))

        split = functools.cache(lambda layer: layer.split(ranks, dp, ep))
        return self._replace(
            before=tuple(map(shard, self.before)),
            runs=tuple((split(layer), repeats) for layer, repeats in self.runs),
            after=tuple(map(shard, self.after)),
        )

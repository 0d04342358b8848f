"""One description of a model: layers of a mixer and a feed-forward part, between two tables."""

from collections.abc import Iterator
from typing import NamedTuple

from roofproof.impl.feed_forward import Experts, FeedForward
from roofproof.impl.mixers import Mixer
from roofproof.impl.tensors import Role, Tensor


class Layer(NamedTuple):
    mixer: Mixer | None
    feed_forward: FeedForward | None
    others: tuple[Tensor, ...]  # norms and the like, whole on every rank
    runs_on_text: bool = True  # a layer that attends an image is skipped without one

    def tensors(self, hidden: int) -> Iterator[Tensor]:
        for part in (self.mixer, self.feed_forward):
            for tensor in part.tensors(hidden) if part else ():
                yield tensor if self.runs_on_text else tensor._replace(active=0)
        yield from self.others

    def split(self, ranks: int) -> "Layer":
        return self._replace(
            mixer=self.mixer and self.mixer.split(ranks),
            feed_forward=self.feed_forward and self.feed_forward.split(ranks),
        )


class Model(NamedTuple):
    family: str
    hidden: int
    vocabulary: int
    before: tuple[Tensor, ...]  # the embedding first
    runs: tuple[tuple[Layer, int], ...]  # each layer in order, with how often it repeats
    after: tuple[Tensor, ...]  # the head last
    longest_context: int | None = None  # that it was made for
    notes: tuple[str, ...] = ()

    @property
    def depth(self) -> int:
        return sum(repeats for _, repeats in self.runs)

    @property
    def tied(self) -> bool:
        return self.after[-1].copies == 0

    @property
    def has_experts(self) -> bool:
        return any(isinstance(layer.feed_forward, Experts) for layer, _ in self.runs)

    def untied(self) -> "Model":
        return self._replace(after=(*self.after[:-1], self.after[-1]._replace(copies=1)))

    def tensors(self) -> Iterator[Tensor]:
        yield from self.before
        for layer, repeats in self.runs:
            yield from (tensor.times(repeats) for tensor in layer.tensors(self.hidden))
        yield from self.after

    def mixers(self) -> list[tuple[Mixer, int]]:
        """Those that text passes through, with how often each repeats."""
        return [(layer.mixer, n) for layer, n in self.runs if layer.mixer and layer.runs_on_text]

    def split(self, ranks: int) -> "Model":
        """What one rank holds under tensor parallelism. The tables are split by vocabulary."""

        def shard(tensor: Tensor) -> Tensor:
            if tensor.role not in (Role.EMBEDDING, Role.HEAD):
                return tensor
            return tensor._replace(shape=(-(-tensor.shape[0] // ranks), tensor.shape[1]))

        return self._replace(
            before=tuple(map(shard, self.before)),
            runs=tuple((layer.split(ranks), repeats) for layer, repeats in self.runs),
            after=tuple(map(shard, self.after)),
        )

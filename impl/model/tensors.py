"""One entry of the inventory."""

import math
from collections.abc import Iterator
from enum import Enum, auto
from typing import NamedTuple

from roofproof.spec.errors import SplitError


class Role(Enum):
    EMBEDDING = auto()  # the token embedding
    LOOKUP = auto()  # any other embedding, such as that of positions
    HEAD = auto()  # the output projection; it has no copy of its own when tied
    LINEAR = auto()  # a matrix applied to every token
    EXPERT = auto()  # a matrix applied to the tokens routed to it
    ROUTER = auto()
    OTHER = auto()  # norms, biases and the like


class Cut(Enum):
    """How tensor parallelism divides a matrix that no reader placed in a part."""

    OUTPUTS = auto()
    INPUTS = auto()
    KV_HEADS = auto()  # its outputs, but no finer than one head


class Tensor(NamedTuple):
    name: str  # of the module that owns it, as checkpoints call it
    shape: tuple[int, ...]  # a matrix is (outputs, inputs)
    role: Role = Role.OTHER
    copies: int = 1  # stored
    active: int = 1  # used for one token
    cut: Cut | None = None

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def short_name(self) -> str:
        return self.name.rpartition(".")[2]

    @property
    def is_embedding_or_head(self) -> bool:
        return self.role in (Role.EMBEDDING, Role.HEAD)

    def times(self, repeats: int) -> "Tensor":
        if repeats == 1:
            return self
        return self._replace(copies=self.copies * repeats, active=self.active * repeats)

    def part(self, ranks: int) -> "Tensor":
        if self.cut is None:
            return self
        sides, side = list(self.shape), int(self.cut is Cut.INPUTS)
        sides[side] = share(sides[side], ranks, f"width of {self.name}")
        return self._replace(shape=tuple(sides))


def linear(
    name: str, inputs: int, outputs: int, bias: bool = False, role: Role = Role.LINEAR
) -> Iterator[Tensor]:
    yield Tensor(name, (outputs, inputs), role)
    if bias:
        yield Tensor(name, (outputs,))


def norms(width: int, count: int = 1, *, bias: bool = False) -> tuple[Tensor, ...]:
    copies = count * (2 if bias else 1)
    return (Tensor("norm", (width,), Role.OTHER, copies, copies),)


def share(size: int, ranks: int, what: str) -> int:
    """One rank's part of something that tensor parallelism must split evenly."""
    if size % ranks:
        raise SplitError(f"tp {ranks} cannot run: it must divide the {what} ({size:,})")
    return size // ranks


def rounded_up(size: int, step: int) -> int:
    return size + -size % step

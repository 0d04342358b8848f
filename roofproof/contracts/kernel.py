"""What `cost` and `bench` ask of a kind of kernel.

They know no kind by name. They find a kind's contract class in `spec/kinds.py`, and that class
reads its shapes, makes the inputs for one, calls the kernel on them and judges the output.
"""

import abc
import hashlib
from collections.abc import Mapping, Sequence
from typing import Any, ClassVar, NamedTuple, Protocol

from torch import Tensor

from roofproof.contracts.device import DeviceSubject
from roofproof.spec.arguments import show
from roofproof.spec.attention.floor import Work
from roofproof.spec.attention.problem import Problem
from roofproof.spec.errors import BadInputError
from roofproof.spec.files import read_toml

RowsByRequest = Sequence[tuple[Tensor, Sequence[int]]]
"""Tensors whose rows divide by request, each with the row at which each request starts."""


class KernelShape(Protocol):
    """Sizes to time or count a kernel at. Only its own contract reads more than the name."""

    @property
    def name(self) -> str: ...


class Inputs(abc.ABC):
    """The tensors of one shape."""

    has_a_certain_floor: ClassVar[bool] = True  # so a time under it shows that work was skipped

    @abc.abstractmethod
    def work(self) -> Work:
        """The fewest bytes and FLOPs that any kernel could take."""

    @abc.abstractmethod
    def refresh(self) -> None:
        """Changes the contents in place, so that no earlier output is still right."""

    def attention_problem(self) -> Problem | None:
        """The attention in them, if there is any, for the peers to be timed on."""
        return None


class Miniature(NamedTuple):
    """A shape's inputs, made small enough to be interpreted whole."""

    inputs: Inputs
    description: str  # as in "with contexts of [37, 150]"


class SampledInputs(NamedTuple):
    """Inputs for `cost`. Requests of one size take the same work, so only one of them has contents
    and is run: the *twin* of the others. With no `twins`, every program runs."""

    inputs: Inputs
    twins: Sequence[int] = ()  # of each request
    rows: RowsByRequest = ()  # a program serves the request whose rows it reads

    @property
    def is_whole(self) -> bool:
        return len(set(self.twins)) == len(self.twins)


class KernelContract(DeviceSubject, abc.ABC):
    """A kernel as a subject. A subclass narrows each `Any` to its own shapes and inputs."""

    fingerprint_name: ClassVar[str]  # it is hashed into users' baselines, so it must never change
    is_scored: ClassVar[bool] = False  # on its default shapes, against the challenge's table

    @classmethod
    @abc.abstractmethod
    def shapes_to_time(cls, device: str) -> Sequence[KernelShape]:
        """Those of `bench`, if the user lists none."""

    @classmethod
    @abc.abstractmethod
    def shapes_to_count(cls) -> Sequence[KernelShape]:
        """Those of `cost`, if the user lists none."""

    @classmethod
    @abc.abstractmethod
    def read_shape(cls, name: str, keys: Mapping[str, Any]) -> KernelShape:
        """One table of a shapes file."""

    @abc.abstractmethod
    def fingerprint_sizes(self, shape: Any) -> Sequence[object]:
        """All that decides the work of this shape. Their order must never change."""

    @abc.abstractmethod
    def make_inputs(self, shape: Any) -> Inputs:
        """Raises DeclinedError for a shape that the kernel does not declare."""

    @abc.abstractmethod
    def call_on(self, inputs: Any) -> Any:
        """The bare function on these very tensors, with no guard and nothing else to time."""

    @abc.abstractmethod
    def judge_output(self, inputs: Any, output: Any) -> None:
        """Raises ViolationError unless `output` is right for the present contents."""

    def require_covers(self, inputs: Any) -> None:
        """Raises DeclinedError unless it declares inputs that were made for another kernel."""

    def miniature(self, shape: Any) -> Miniature | None:
        """What `cost` judges first, where a sample of the full shape could miss a fault."""
        return None

    def sampled_inputs(self, shape: Any) -> SampledInputs:
        return SampledInputs(self.make_inputs(shape))

    def judge_sample(self, sample: SampledInputs, output: Any) -> None:
        """Judges only the requests that were run."""
        self.judge_output(sample.inputs, output)

    def fingerprint(self, shape: KernelShape) -> str:
        """Two results are compared only if they have the same one."""
        text = repr((self.fingerprint_name, *self.fingerprint_sizes(shape)))
        return hashlib.sha256(text.encode()).hexdigest()[:12]

    @classmethod
    def read_shapes(cls, path: str) -> list[KernelShape]:
        """The TOML file in which a user lists shapes."""
        shapes = []
        for name, keys in read_toml(path).items():
            if not isinstance(keys, dict):
                raise BadInputError(
                    f"{path}: {show(name)} is no shape. Each is a table under its own name, "
                    "such as [my-decode] with batch = 8 and context = 4096"
                )
            try:
                if not name or not name.isprintable():
                    raise BadInputError("a name must be printable, and not empty")
                shapes.append(cls.read_shape(name, keys))
            except BadInputError as error:
                raise BadInputError(f"{path}, shape {show(name)}: {error}") from None
        if not shapes:
            raise BadInputError(f"{path} has no shapes")
        return shapes

"""The bodies of the laws that compare one call with a related one, under any contract.

Each contract declares these laws with its own strategy and statement, and implements `Variations`.
"""

import contextlib
from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import Any, ClassVar, Generic, TypeVar

from torch import Tensor

from roofproof.contracts.device import DeviceSubject
from roofproof.harness.errors import LimitError, ViolationError
from roofproof.properties.strategies.problems import PRODUCTION_POOL
from roofproof.sanitizer.torch_memory import allocating_at_most, is_out_of_memory
from roofproof.spec.attention.problem import as_bits

Inputs = TypeVar("Inputs")
Output = TypeVar("Output")

_POOL_ON_A_GPU = 2**31  # elements; there a pool takes memory even where it is never touched
_MOST_BYTES_BESIDE_A_POOL = 2**30


class Variations(ABC, Generic[Inputs, Output]):
    """One drawn example under one contract: its inputs, related ones, and how outputs compare."""

    kernel: DeviceSubject
    inputs_name: ClassVar[str]  # what messages call the inputs
    writable: ClassVar[tuple[str, ...]] = ()  # the arguments that the kernel may write to

    @abstractmethod
    def plain(self) -> Inputs:
        """The example's own inputs, newly made."""

    @abstractmethod
    def poisoned(self) -> Inputs:
        """The same, with NaN wherever the kernel should not look."""

    @abstractmethod
    def with_pages_shuffled(self) -> Inputs:
        """The same entries, in other pages of the pool."""

    @abstractmethod
    def with_pages_past(self, elements: int) -> Inputs:
        """The same entries, past that many elements of a pool that is otherwise untouched."""

    @abstractmethod
    def with_quiet_and_loud_neighbours(self) -> tuple[Inputs, Inputs, int]:
        """Two batches, and the number of the only request that is the same in both."""

    @abstractmethod
    def two_of_one_size(self) -> tuple[Inputs, Inputs]:
        """Their tensors have the same shapes, but other lengths, pages, scales and entries."""

    @abstractmethod
    def arguments(self, inputs: Inputs) -> Mapping[str, Any]:
        """By name, and not copied."""

    @abstractmethod
    def copy(self, inputs: Inputs) -> Inputs: ...

    @abstractmethod
    def run(self, inputs: Inputs) -> Output:
        """The kernel gets copies of all but the `writable` arguments."""

    @abstractmethod
    def run_in_place(self, inputs: Inputs) -> Output:
        """The kernel gets these very tensors."""

    @abstractmethod
    def assert_same(self, inputs: Inputs, got: Output, want: Output, how: str) -> None:
        """Up to the order of additions. `inputs` gave `want`, and `how` says what gave `got`."""

    @abstractmethod
    def assert_same_for_request(
        self, inputs: Inputs, request: int, got: Output, want: Output, how: str
    ) -> None:
        """Up to the error bound, since a kernel may scale its FP8 queries by the whole batch's."""

    def assert_same_writes(self, got: Inputs, want: Inputs, how: str) -> None:
        """For a contract with `writable` arguments: two calls wrote the same entries."""

    def assert_right(self, inputs: Inputs, output: Output, how: str) -> None:
        """For a contract whose law on state names the reference as its oracle."""


AnyVariations = Variations[Any, Any]


def assert_requests_are_independent(example: AnyVariations) -> None:
    quiet, loud, request = example.with_quiet_and_loud_neighbours()
    want = example.run(quiet)
    got = example.run(loud)
    example.assert_same_for_request(quiet, request, got, want, "beside other requests")


def assert_poison_changes_nothing(example: AnyVariations) -> None:
    plain = example.plain()
    want = example.run(plain)
    got = example.run(example.poisoned())
    example.assert_same(plain, got, want, "with NaN in unused rows")


def assert_paging_changes_nothing(example: AnyVariations) -> None:
    plain, moved = example.plain(), example.with_pages_shuffled()
    want = example.run(plain)
    got = example.run(moved)
    how = "with the pages moved"
    example.assert_same(plain, got, want, how)
    example.assert_same_writes(moved, plain, how)


def assert_paging_reaches_past_int32(example: AnyVariations) -> None:
    is_on_a_cpu = example.kernel.settings.device == "cpu"
    plain = example.plain()
    want = example.run(plain)
    far = example.with_pages_past(PRODUCTION_POOL if is_on_a_cpu else _POOL_ON_A_GPU)
    limit = allocating_at_most(_MOST_BYTES_BESIDE_A_POOL)
    try:
        with limit if is_on_a_cpu else contextlib.nullcontext():
            got = example.run_in_place(far)
    except ViolationError as error:
        if is_out_of_memory(error):
            name = example.kernel.name
            raise LimitError(f"{name} copies the pool, so no large one is tried") from None
        raise
    how = "with the pages at the end of a large pool"
    example.assert_same(plain, got, want, how)
    example.assert_same_writes(far, plain, how)


def assert_no_state_is_kept(example: AnyVariations) -> None:
    first, second = example.two_of_one_size()
    unseen, reused = example.copy(first), example.copy(first)
    _refill(example, unseen, second)
    want_second = example.run(unseen)
    want_first = example.run_in_place(reused)

    _refill(example, reused, second)
    got = example.run_in_place(reused)
    example.assert_right(reused, got, "on fresh contents")
    example.assert_same(second, got, want_second, "in tensors that it has seen before")

    _refill(example, reused, first)
    got = example.run_in_place(reused)
    example.assert_same(first, got, want_first, "run again")


def _refill(example: AnyVariations, inputs: object, contents: object) -> None:
    """Overwrites the tensors where they lie, as a server does between steps."""
    sources = example.arguments(contents)
    for name, value in example.arguments(inputs).items():
        if isinstance(value, Tensor):
            value.copy_(sources[name])


def assert_inputs_are_untouched(example: AnyVariations) -> None:
    inputs, whole = example.plain(), example.inputs_name
    given = dict(example.arguments(inputs))
    before = example.arguments(example.copy(inputs))
    example.run_in_place(inputs)
    after = example.arguments(inputs)
    for name, value in given.items():
        if name not in after:
            raise ViolationError(f"the kernel removed {name} from the {whole}")
        if not isinstance(value, Tensor) and after[name] != before[name]:
            raise ViolationError(f"the kernel changed the {whole}'s {name}")
        if after[name] is not value:
            raise ViolationError(f"the kernel replaced {name} in the {whole}")
        is_read_only = isinstance(value, Tensor) and name not in example.writable
        if is_read_only and not _have_the_same_bits(value, before[name]):
            raise ViolationError(f"the kernel wrote to {name}")


def _have_the_same_bits(one: Tensor, other: Tensor) -> bool:
    return as_bits(one).equal(as_bits(other)) if one.is_floating_point() else one.equal(other)

"""An operator, as a law calls it."""

import contextlib
import dataclasses
import difflib
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import field
from numbers import Number
from typing import Any

from torch import Tensor

from roofproof.contracts.device import DeviceSubject
from roofproof.contracts.operators.building import built, seeded
from roofproof.contracts.operators.calls import Call, copy_of, upstream_for
from roofproof.contracts.operators.nesting import Arguments, Tensors
from roofproof.harness.errors import NotApplicableError, ViolationError, require
from roofproof.harness.settings import Example
from roofproof.properties.strategies.operator_sizes import Plan, Planner
from roofproof.sanitizer.checks.atomics import AtomicsLog
from roofproof.sanitizer.metering import Meter, MeteredHost, TooMuchWork
from roofproof.sanitizer.schedules import NumberedConfig
from roofproof.sanitizer.tracer import checking
from roofproof.spec.arguments import show
from roofproof.spec.errors import BadInputError
from roofproof.spec.operators.declaration import (
    Declaration,
    Sizes,
    described,
    read_declaration,
    require_to_take,
)

TOO_LARGE = "it is too large to run in full"
# Amounts of work, as `sanitizer/budget.py` counts it.
_SMALL_EXAMPLE = 0.4
_PER_EXAMPLE, _PER_EXAMPLE_ON_A_GPU = 0.02, 0.1  # where a new size may have to be compiled
_UNPLANNED = 40


@dataclasses.dataclass
class Operator(DeviceSubject):
    declaration: Declaration = field(init=False)
    has_compared: bool = field(default=False, init=False)  # some result with the reference's
    given_sizes: list[Sizes] = field(default_factory=list, init=False)  # by --shapes
    harmless_lines: set[tuple[str, int]] = field(default_factory=set, init=False)  # that race
    _planner: Planner = field(init=False)
    _latest_work: float = field(default=0.0, init=False)
    _calls: int = field(default=0, init=False)
    _notes_for_the_report: list[str] = field(default_factory=list, init=False)

    def __post_init__(self) -> None:
        try:
            self.declaration = read_declaration(_supports_of(self.target))
        except BadInputError as error:
            raise BadInputError(f"{self.name}: {error}") from None
        self._planner = Planner(self.declaration)
        self.settings = dataclasses.replace(self.settings, planner=self._planner)

    # What the harness asks.

    def lacks(self, need: str) -> str | None:
        if need == "reference" and not self.declaration.reference:
            return f"{self.name} has no reference"
        if need == "strided" and need not in self.declaration.features:
            return f"{self.name} does not declare strided"
        return None

    def undeclared(self) -> list[str]:
        return [] if "strided" in self.declaration.features else ["strided"]

    def remarks(self) -> list[str]:
        if self.declaration.reference:
            return self._notes_for_the_report
        unjudged = f"The values of {self.name} were not judged: it has no reference."
        return [unjudged, *self._notes_for_the_report]

    def declared(self, examples: Iterable[Example]) -> dict[str, bool]:
        examples = list(examples)
        met = {each for example in examples for each in example.get("sizes", {}).items()}
        choices = self.declaration.choices
        declared = {f"{name} = {x}": (name, x) in met for name in choices for x in choices[name]}
        if self.declaration.reference:
            declared["reference"] = self.has_compared
        return declared

    def sizes_of(self, example: Example) -> dict[str, int]:
        return {name: x for name, x in example.get("sizes", {}).items() if type(x) is int}

    def work_of(self, example: Example) -> float:
        return max(1, self._latest_work / _SMALL_EXAMPLE)

    def declines_everything(self) -> bool:
        return False  # the run fails anyway if no example of any law held

    def start_a_search(self) -> None:
        self._planner.plan = None

    def has_had_enough(self) -> bool:
        return self._plan is not None and self._plan.is_finished

    def is_worth_trying(self, example: Example, failed: Example) -> bool:
        """Hypothesis also trades one size for another, or for the seed, in very many steps."""
        if "sizes" not in example or example.get("seed") not in (0, failed.get("seed")):
            return "sizes" not in example
        new, old = self.sizes_of(example), self.sizes_of(failed)
        return all(new[name] <= old[name] for name in new.keys() & old.keys())

    def in_each_variant(self, judge: Callable[[], None]) -> None:
        """An example's seed picks its autotune config, so each is judged once."""
        self._judge_under(NumberedConfig(self.example.get("seed", 0)), judge)

    # What the laws ask.

    @property
    def _plan(self) -> Plan | None:
        return self._planner.plan

    def allowance_for(self, sizes: Sizes) -> float:
        return self._plan.allowance_for(sizes) if self._plan else _UNPLANNED

    def record(self, sizes: Sizes, work: float, *, ran_in_full: bool) -> None:
        self._latest_work = work
        if self._plan:
            self._plan.record(sizes, work, ran_in_full=ran_in_full)

    @contextlib.contextmanager
    def metered(self, sizes: Sizes, calls: int = 1) -> Iterator[MeteredHost]:
        """Around all of an example. One that turns out too large to run in full is not judged."""
        # Several calls share it, and no one of them may come near its time limit.
        allowance = self.allowance_for(sizes)
        allowance = min(calls * allowance, max(allowance, _UNPLANNED))
        meter, ran_in_full = Meter(allowance), True
        atomics = AtomicsLog()
        on_a_gpu, earlier_calls = self.settings.device == "cuda", self._calls
        meter.spent = _PER_EXAMPLE_ON_A_GPU if on_a_gpu else _PER_EXAMPLE
        try:
            with self.surroundings(self.settings), checking(atomics, schedule=meter):
                yield MeteredHost(meter)
        except TooMuchWork:
            atomics.undo()  # or a counter that the operator keeps would be left half way
            ran_in_full = False
            if sizes in self.given_sizes:
                self.note(f"At {described(sizes)}, values were not judged: {TOO_LARGE}.")
            raise NotApplicableError(TOO_LARGE) from None
        finally:
            if self._calls > earlier_calls or not ran_in_full:  # or else its sizes were ruled out
                self.record(sizes, meter.spent, ran_in_full=ran_in_full)

    def inputs(self, sizes: Sizes, seed: int) -> Arguments:
        """A saved example may lie outside what the operator now declares."""
        why_not = self.declaration.why_undeclared(sizes)
        require(not why_not, str(why_not))
        arguments = built(self.declaration, sizes, seed)
        require_to_take(self.target, self.name, arguments, "what `inputs` gives")
        if reference := self.declaration.reference:
            require_to_take(reference, "the reference", arguments, "what `inputs` gives")
        return arguments

    def forward(self, arguments: Arguments) -> Call:
        """On these very tensors. If the operator draws random numbers, it gets the same ones."""
        call = Call(arguments, self.declaration.writes)
        self._calls += 1
        with seeded(0):
            self._guarded(self.name, lambda: call.forward(self.target))
        for name, value in call.returned.items():
            if not (value is None or isinstance(value, Tensor | Number)):
                raise ViolationError(f"{name} of {self.name} is {show(value)}, and no tensor")
        if call.leaves and not call.differentiable:
            self.note(f"No output of {self.name} has a gradient, so no backward pass was judged.")
        return call

    def backward(self, call: Call, upstream: Tensors) -> Tensors:
        gradients: Tensors = self._guarded(
            f"the backward pass of {self.name}", lambda: call.backward(upstream)
        )
        return gradients

    def results(self, arguments: Arguments, upstream: str, seed: int) -> Tensors:
        """The outputs and written arguments, copied before the backward pass, and the gradients."""
        call = self.forward(arguments)
        results = copy_of(call.outputs | call.written)
        return results | self.backward(call, upstream_for(call.differentiable, upstream, seed))

    def note(self, text: str) -> None:
        if text not in self._notes_for_the_report:
            self._notes_for_the_report.append(text)

    def _guarded(self, name: str, run: Callable[[], Any]) -> Any:
        try:
            result = self.call(name, run)
        except ViolationError as error:
            if isinstance(error.__cause__, TooMuchWork):
                raise error.__cause__ from None
            raise
        self.wait_for_the_device()
        return result


def _supports_of(function: Any) -> Any:
    if hasattr(function, "supports"):
        return function.supports
    attributes: Sequence[str] = list(getattr(function, "__dict__", ()))
    if near := difflib.get_close_matches("supports", attributes, 1, 0.8):
        raise BadInputError(f"it has the attribute {near[0]}; did you mean supports?")
    raise BadInputError(
        'it needs an attribute supports, as in {"inputs": inputs, "sizes": {"n": range(1, 4097)}}'
    )

"""An operator on the user's shapes. `cost` and `bench` count and time its forward pass."""

import contextlib
import dataclasses
import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from roofproof.contracts.kernel import Inputs, KernelContract
from roofproof.contracts.operators.building import copied
from roofproof.contracts.operators.calls import Call, outputs_in
from roofproof.contracts.operators.judging import Comparison
from roofproof.contracts.operators.nesting import Arguments, tensors_of, with_each_tensor
from roofproof.contracts.operators.subject import Operator
from roofproof.harness.errors import DeclinedError, LimitError, NotApplicableError
from roofproof.harness.settings import Example
from roofproof.sanitizer.metering import Meter, MeteredHost
from roofproof.sanitizer.products import noting_products
from roofproof.spec.arguments import show, suggestion
from roofproof.spec.attention.floor import Work
from roofproof.spec.errors import BadInputError
from roofproof.spec.operators.declaration import Label, Sizes

# Where a shape leaves sizes open, their product comes to about this.
_OPEN_ELEMENTS = {"cpu": 2**14, "cuda": 2**26}
_MOST_OF_AN_OPEN_SIZE = {"cpu": 2**7, "cuda": 2**26}


class OperatorShape(NamedTuple):
    name: str
    sizes: Sizes  # it may leave some out


class OperatorInputs(Inputs):
    # An operator may read only part of an input, as a gather does.
    has_a_certain_floor = False

    def __init__(self, op: "OperatorSubject", sizes: Sizes) -> None:
        self._op, self.sizes, self._seed = op, sizes, 0
        self.arguments = op.forward_inputs(sizes, self._seed)
        self.originals = copied(self.arguments)  # the operator may write to the others
        self.output_bytes: int | None = None

    def work(self) -> Work:
        """Of an argument that it writes, only the elements that change are counted."""
        if self.output_bytes is None:
            self._op.judge_a_fresh_call(self)
        writes = self._op.declaration.writes
        read = tensors_of({name: x for name, x in self.originals.items() if name not in writes})
        return Work(sum(map(_distinct_bytes, read.values())) + (self.output_bytes or 0), 0)

    def refresh(self) -> None:
        self._seed += 1
        fresh = tensors_of(self._op.forward_inputs(self.sizes, self._seed))
        old = tensors_of(self.arguments)
        # Indices and lengths stay, since other arguments may have been derived from them.
        for name, tensor in old.items():
            if (
                tensor.is_floating_point()
                and tensor.shape == fresh[name].shape
                and all(tensor.stride())
            ):
                tensor.copy_(fresh[name])
        self.originals = copied(self.arguments)


@dataclasses.dataclass
class OperatorSubject(Operator, KernelContract):
    fingerprint_name = "Operator"

    @classmethod
    def shapes_to_time(cls, device: str) -> Sequence[OperatorShape]:
        return [OperatorShape("default", {})]

    @classmethod
    def shapes_to_count(cls) -> Sequence[OperatorShape]:
        return [OperatorShape("default", {})]

    @classmethod
    def read_shape(cls, name: str, keys: Mapping[str, Any]) -> OperatorShape:
        for key, value in keys.items():
            if isinstance(value, dict):
                raise BadInputError('a name with a dot in it needs quotes, as in ["llama-3.1-8b"]')
            if not isinstance(value, Label | list):
                raise BadInputError(f"{key} is {show(value)}, and no size or choice")
        return OperatorShape(name, {key: _as_a_label(value) for key, value in keys.items()})

    def given_examples(self) -> list[Example]:
        """Those of `check --shapes`. One that it does not declare is a gap."""
        examples: list[Example] = []
        for _, shape in self.settings.shapes:
            if not isinstance(shape, OperatorShape):  # it is a model's, for an attention kernel
                continue
            sizes = self._sizes_of(shape)
            if why_not := self.declaration.why_undeclared(sizes):
                self.gaps[shape.name] = why_not
            else:
                examples.append({"sizes": sizes, "seed": 0, "upstream": "dense"})
                self.given_sizes.append(sizes)
        return examples

    def fingerprint_sizes(self, shape: OperatorShape) -> Sequence[object]:
        return sorted(self._sizes_of(shape).items())

    def make_inputs(self, shape: OperatorShape) -> OperatorInputs:
        sizes = self._sizes_of(shape)
        if why_not := self.declaration.why_undeclared(sizes):
            raise DeclinedError(why_not)
        return OperatorInputs(self, sizes)

    def require_covers(self, inputs: OperatorInputs) -> None:
        if why_not := self.declaration.why_undeclared(inputs.sizes):
            raise DeclinedError(why_not)

    def forward_inputs(self, sizes: Sizes, seed: int) -> Arguments:
        with self.surroundings(self.settings), _declining():
            return with_each_tensor(Tensor.detach, self.inputs(sizes, seed))

    def call_on(self, inputs: OperatorInputs) -> Any:
        return self.target(**inputs.arguments)

    def judge_output(self, inputs: OperatorInputs, output: Any) -> None:
        """An operator that writes may have been called many times, so it is called once more."""
        if self.declaration.writes:
            self.judge_a_fresh_call(inputs)
            return
        call = Call(inputs.arguments, ())
        call.returned = outputs_in(output)
        # The call was not watched, so its matrix products are allowed their usual precision.
        self._judge(
            inputs, call, ["narrow", "tf32"] if self.settings.device == "cuda" else ["narrow"]
        )

    def judge_a_fresh_call(self, inputs: OperatorInputs) -> None:
        with noting_products() as products:
            call = self.forward(copied(inputs.originals))
        self._judge(inputs, call, {"narrow", *products})

    def _judge(self, inputs: OperatorInputs, call: Call, products: Any) -> None:
        before = tensors_of({name: inputs.originals[name] for name in self.declaration.writes})
        pairs = zip(before.values(), call.written.values(), strict=True)
        changed = sum(
            int((_bits(old) != _bits(new)).any(-1).sum()) * old.itemsize for old, new in pairs
        )
        written = {each.untyped_storage().data_ptr() for each in call.written.values()}
        returned = [
            x for x in call.outputs.values() if x.untyped_storage().data_ptr() not in written
        ]
        inputs.output_bytes = changed + sum(map(_distinct_bytes, returned))
        if self.declaration.reference:
            comparison = Comparison(
                self, inputs.sizes, inputs.originals, MeteredHost(Meter(math.inf))
            )
            with self.surroundings(self.settings), _declining():
                comparison.of_a_forward_pass(call, products)

    def _sizes_of(self, shape: OperatorShape) -> Sizes:
        """What a shape leaves open takes a list's first choice, or its largest number."""
        declaration, device = self.declaration, self.settings.device
        for name in shape.sizes.keys() - set(declaration.names):
            hint = suggestion(name, declaration.names)
            raise BadInputError(f"shape {show(shape.name)}: {self.name} has no size {name}; {hint}")
        sizes = dict(shape.sizes)
        for name, choices in declaration.choices.items():
            labels = list(choices)
            sizes.setdefault(name, labels[-1 if declaration.is_a_list_of_sizes(name) else 0])
        open_ranges = {name: x for name, x in declaration.ranges.items() if name not in sizes}
        # The short ranges go first, and leave the rest of the product to the long ones.
        for place, name in enumerate(sorted(open_ranges, key=lambda each: open_ranges[each][-1])):
            taken = math.prod(x for x in sizes.values() if type(x) is int and x > 0)
            share = max(1.0, _OPEN_ELEMENTS[device] / taken) ** (1 / (len(open_ranges) - place))
            wanted = min(2 ** round(math.log2(share)), _MOST_OF_AN_OPEN_SIZE[device])
            values = open_ranges[name]
            sizes[name] = values[
                min(len(values) - 1, max(0, (wanted - values.start) // values.step))
            ]
        return {name: sizes[name] for name in declaration.names}


@contextlib.contextmanager
def _declining() -> Iterator[None]:
    try:
        yield
    except LimitError:
        raise
    except NotApplicableError as error:
        raise DeclinedError(str(error)) from None


def _as_a_label(value: Any) -> Label:
    """TOML has no tuples, and a type may be written with its module."""
    if isinstance(value, list):
        return str(tuple(value))
    label: Label = value.removeprefix("torch.") if isinstance(value, str) else value
    return label


def _distinct_bytes(tensor: torch.Tensor) -> int:
    return min(tensor.nbytes, tensor.untyped_storage().nbytes())


def _bits(tensor: torch.Tensor) -> torch.Tensor:
    return tensor.detach().contiguous().unsqueeze(-1).view(torch.uint8)

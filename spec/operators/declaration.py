"""An operator's `supports`: its inputs, its sizes, and what it is to be compared with."""

import inspect
import math
from collections.abc import Callable, Iterable, Mapping
from typing import Any, NamedTuple

from roofproof.spec.arguments import LARGEST_COUNT, choice, show, suggestion
from roofproof.spec.errors import BadInputError

FEATURES = ("strided",)
_KEYS = ("inputs", "sizes", "reference", "writes", "features")
_LONGEST_LABEL = 60

Label = int | float | str | bool
"""How a value is written in an example or a file. A number stands for itself."""
Sizes = Mapping[str, Label]


class DeclarationError(BadInputError):
    """The user's builder or reference is at fault, so nothing can be said of the operator."""


class Declaration(NamedTuple):
    inputs: Callable[..., Any]
    ranges: Mapping[str, range]
    choices: Mapping[str, Mapping[Label, Any]]
    names: tuple[str, ...]  # of both, in the user's order
    reference: Callable[..., Any] | None = None
    writes: tuple[str, ...] = ()
    features: tuple[str, ...] = ()

    def why_undeclared(self, sizes: Sizes) -> str | None:
        if sizes.keys() != set(self.names):
            return f"its sizes are {', '.join(self.names) or 'none'}"
        for name, label in sizes.items():
            if name in self.ranges:
                is_declared = type(label) is int and label in self.ranges[name]
            else:
                is_declared = isinstance(label, Label) and label in self.choices[name]
            if not is_declared:
                return f"it does not declare {name} = {show(label)}"
        return None

    def values_of(self, sizes: Sizes) -> dict[str, Any]:
        """The builder's keywords."""
        return {
            name: label if name in self.ranges else self.choices[name][label]
            for name, label in sizes.items()
        }

    def is_a_list_of_sizes(self, name: str) -> bool:
        """Such a list is kept in rising order."""
        return name in self.choices and all(type(each) is int for each in self.choices[name])


def described(sizes: Sizes) -> str:
    return ", ".join(f"{name}={label}" for name, label in sizes.items())


def read_declaration(declared: Any) -> Declaration:
    if not isinstance(declared, Mapping):
        raise BadInputError(f"supports must be a dict, not {show(declared)}")
    for key in declared.keys() - set(_KEYS):
        raise BadInputError(f"supports has no key {show(key)}; {suggestion(str(key), _KEYS)}")
    if not callable(declared.get("inputs")):
        raise BadInputError('supports needs "inputs": a function from the sizes to the arguments')
    if not (declared.get("reference") is None or callable(declared["reference"])):
        raise BadInputError(f"reference must be a function, not {show(declared['reference'])}")
    sizes = declared.get("sizes")
    if not (isinstance(sizes, Mapping) and all(isinstance(name, str) for name in sizes)):
        raise BadInputError('supports needs "sizes", such as {"rows": range(1, 4097)}')
    require_to_take(declared["inputs"], "inputs", sizes, "the sizes")

    ranges, choices = {}, {}
    for name, values in sizes.items():
        if isinstance(values, range):
            ranges[name] = _rising(name, values)
        else:
            choices[name] = _labelled(name, values)
    features = _names("features", declared.get("features", ()))
    return Declaration(
        declared["inputs"],
        ranges,
        choices,
        tuple(sizes),
        declared.get("reference"),
        _names("writes", declared.get("writes", ())),
        tuple(choice("feature", each, FEATURES) for each in features),
    )


def require_to_take(function: Any, name: str, keywords: Iterable[str], source: str) -> None:
    try:
        signature = inspect.signature(function, follow_wrapped=False)
    except ValueError:  # a C extension's function has none
        return
    try:
        signature.bind(**dict.fromkeys(keywords))
    except TypeError as error:
        given = ", ".join(f"{each}=..." for each in keywords)
        raise DeclarationError(f"{name} is called with {source} ({given}), but: {error}") from None


def _rising(name: str, values: range) -> range:
    if not values:
        raise BadInputError(f"the size {name} is {values}, which is empty")
    if max(abs(values[0]), abs(values[-1])) > LARGEST_COUNT:
        raise BadInputError(f"the size {name} must be at most {LARGEST_COUNT:,}")
    return values if values.step > 0 else values[::-1]


def _labelled(name: str, values: Any) -> dict[Label, Any]:
    if not (isinstance(values, list | tuple | set | frozenset) and values):
        raise BadInputError(
            f"the size {name} must be a range or a list of at least one choice, not {show(values)}"
        )
    if all(type(each) is int for each in values):
        return {each: each for each in sorted(values)}
    if isinstance(values, set | frozenset):  # whose order differs from one process to the next
        values = sorted(values, key=lambda each: str(_label_of(each)))
    labelled: dict[Label, Any] = {}
    for place, value in enumerate(values):
        label = _label_of(value)
        labelled[f"choice {place}" if label is None or label in labelled else label] = value
    return labelled


def _label_of(value: Any) -> Label | None:
    """None if it has no text that another process would give it too."""
    if type(value) in (int, str, bool) or (type(value) is float and math.isfinite(value)):
        plain: Label = value
        return plain
    text = str(getattr(value, "__name__", value)).replace("torch.", "")
    is_stable = text.isprintable() and " at 0x" not in text
    return text if is_stable and len(text) <= _LONGEST_LABEL else None


def _names(key: str, given: Any) -> tuple[str, ...]:
    is_a_list = isinstance(given, list | tuple | set | frozenset)
    if not (is_a_list and all(isinstance(each, str) for each in given)):
        raise BadInputError(f"{key} must be a list of names, not {show(given)}")
    return tuple(sorted(set(given)))

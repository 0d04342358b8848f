"""The `when` of a known failure: a claim about an example's arguments and its config.

A scope never asks the subject, or a new fault could widen it.
"""

import contextlib
import functools
import re
from collections.abc import Collection, Mapping
from typing import Any

from roofproof.harness.declaring.law import Law
from roofproof.harness.errors import NotApplicableError, OracleError
from roofproof.harness.settings import Example
from roofproof.properties import oracles
from roofproof.properties.strategies.configs import configs
from roofproof.spec.arguments import show, suggestion
from roofproof.spec.errors import BadInputError
from roofproof.spec.schema import QUESTIONS

_LENGTHS = ("context", "prompt", "seq_len")  # each is also `tokens`
_TESTS = ("given", "null")
_USUAL_NAMES = (
    "tokens",
    "model_type",
    "head_dim",
    "num_key_value_heads",
    "max_position_embeddings",
    "sliding_window",
    "attention_chunk_size",
    "text_config",
    "quantization_config",
)


class ScopeError(BadInputError):
    """A `when` that has no meaning for some example, such as one that adds text to a number."""


class _NoValue:
    """What an example lacks. It is false, equal only to None, and spreads through arithmetic."""

    def __bool__(self) -> bool:
        return False

    def __eq__(self, other: object) -> bool:
        return other is None

    def _false(self, _: object) -> bool:
        return False

    def _itself(self, _: object = None) -> "_NoValue":
        return self

    __ne__ = __lt__ = __le__ = __gt__ = __ge__ = __contains__ = _false
    __add__ = __sub__ = __mul__ = __truediv__ = __floordiv__ = __mod__ = __pow__ = _itself
    __radd__ = __rsub__ = __rmul__ = __rtruediv__ = __rfloordiv__ = __rmod__ = __neg__ = _itself


class Facts:
    """One example, as a scope sees it."""

    def __init__(self, example: Example) -> None:
        self._config = example.get("config") or {}
        nested = self._config.get("text_config")
        self.keys = {**self._config, **(nested if isinstance(nested, dict) else {})}
        self.keys["model_type"] = self._config.get("model_type")
        self.arguments = _flattened(
            {k: v for k, v in example.items() if k not in ("config", "row")}
        )
        lengths = [self.arguments[name] for name in _LENGTHS if name in self.arguments]
        if not lengths and isinstance(self.arguments.get("lengths"), list):
            lengths = self.arguments["lengths"]  # a kernel's requests
        if lengths:
            self.arguments.setdefault("tokens", max(lengths))

    def satisfy(self, when: str) -> bool:
        tests = {"given": self._is_given, "null": self._is_null}
        try:
            return bool(_claim(when).value(self.value_of, tests))
        except ZeroDivisionError:
            return False
        except BadInputError as error:
            raise ScopeError(f"in the known failure with when = {show(when)}: {error}") from None

    def _is_given(self, name: str) -> bool:
        return self.arguments.get(name, self.keys.get(name)) is not None

    def _is_null(self, name: str) -> bool:
        return name in self.keys and self.keys[name] is None

    def value_of(self, name: str) -> Any:
        if self._is_given(name):
            return self.arguments.get(name, self.keys.get(name))
        value = self._implied(name) if self._config else None
        return _NoValue() if value is None else value

    def _implied(self, name: str) -> Any:
        with contextlib.suppress(NotApplicableError, OracleError, AttributeError, RuntimeError):
            read = oracles.text_config(self._config)
            if (value := getattr(read, name, None)) is None and name == "head_dim":
                return read.hidden_size // read.num_attention_heads
            return value
        return None


def names_for(law: Law) -> set[str]:
    """All that a `when` for this law may name."""
    names = set(_USUAL_NAMES)
    for need in law.needs:
        if question := QUESTIONS.get(need.partition("(")[0]):
            names.update(argument.name for argument in question.arguments)
    for form in law.forms:
        names.update(form.domains)
        for facts in map(Facts, [*form.pinned, form.typical]):
            names.update(facts.arguments, facts.keys)
    if "config" in law.domains:
        names |= (law.configs or configs().source).key_names()
    return names


def names_in(when: str) -> set[str]:
    """With those that it passes to `given` or `null`."""
    return set(re.findall(r"\w+", when))


def check_when(when: str, names: Collection[str] | None) -> None:
    """With `names` as None, any name is allowed."""
    from roofproof.harness.claims.arithmetic import ARITHMETIC, UNITS

    claim = _claim(when)
    if questions := sorted((claim.names | claim.called) & QUESTIONS.keys()):
        raise BadInputError(
            f"it asks the subject for {questions[0]}; name only the example's own values"
        )
    functions = [*_TESTS, *ARITHMETIC]
    if unknown := sorted(claim.called.difference(functions)):
        raise BadInputError(f"no function {unknown[0]}; {suggestion(unknown[0], functions)}")
    if names is not None and (unknown := sorted(claim.names.difference(UNITS, names))):
        raise BadInputError(f"no example has {unknown[0]}; {suggestion(unknown[0], sorted(names))}")


@functools.cache
def _claim(when: str) -> Any:
    from roofproof.harness.claims.claim import Claim  # simpleeval is needed only for this

    return Claim(when)


def _flattened(values: Mapping[str, Any]) -> dict[str, Any]:
    flat: dict[str, Any] = {}
    for name, value in values.items():
        flat |= _flattened(value) if isinstance(value, dict) else {name: value}
    return flat

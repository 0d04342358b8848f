"""Checks an example that comes from a file: a saved counterexample, or a known failure's."""

from collections.abc import Iterator
from typing import Any

from roofproof.harness.declaring.law import Law
from roofproof.harness.settings import Example
from roofproof.spec.arguments import show

_MAY_BE_ZERO = ("window", "room", "seed", "shared_prefix")
# Format 1 may lack these arguments. The law then had the value of its first pinned example.
_OPTIONAL_IN_FILES = {"utilization_is_a_share_of_the_card": "config"}


def migrated(example: Any, law: Law) -> Any:
    name = _OPTIONAL_IN_FILES.get(law.name)
    if name and isinstance(example, dict):
        return {name: law.typical[name], **example}
    return example


def problem_with(example: Any, law: Law) -> str | None:
    """Why a stored example is none of this law's. Its values must be like the pinned ones."""
    if not isinstance(example, dict) or example.keys() != law.domains.keys():
        return f"must give {', '.join(law.domains)}"
    if not isinstance(example.get("config", {}), dict):
        return "must give config as a table"
    return next(_wrong_values(example, law.typical), None)


def _wrong_values(values: Example, typical: Example) -> Iterator[str]:
    for name in sorted((values.keys() & typical.keys()) - {"config"}):
        value, usual = values[name], typical[name]
        types = (int, float) if type(usual) is float else (type(usual),)
        is_a_count = type(usual) is int and name not in _MAY_BE_ZERO
        if type(value) not in types or (is_a_count and value < 1):
            yield f"has {name} = {show(value)}, where a value such as {show(usual)} is needed"
        elif isinstance(value, dict):
            yield from _wrong_values(value, usual)

"""How `explore --set` is written: a value, a list or a range."""

import contextlib
import json
from collections.abc import Iterable
from typing import Any

from roofproof.commands.options import list_items, number, without_separators
from roofproof.exploring.fields import FIELDS, USUAL_FIELDS
from roofproof.exploring.query import Override, hint_for_an_argument
from roofproof.spec.arguments import LARGEST_COUNT, bit_width, count, show, suggestion
from roofproof.spec.cards import find_card
from roofproof.spec.errors import BadInputError
from roofproof.spec.schema import VARIABLES

# Larger values would be slow: generating a model lists every divisor of the heads, and every layer.
_MAX_VALUES = {"num_attention_heads": 2**16, "num_hidden_layers": 100_000}


def read_overrides(texts: Iterable[str]) -> dict[str, Override]:
    overrides: dict[str, Override] = {}
    for text in texts:
        name, equals, value = (part.strip() for part in text.partition("="))
        if not equals or not value:
            raise BadInputError(f"--set takes NAME=VALUE, such as degree=8, not {show(text)}")
        if name not in (*VARIABLES, *FIELDS):
            hint = hint_for_an_argument(name) or suggestion(name, (*VARIABLES, *USUAL_FIELDS))
            raise BadInputError(f"--set: unknown name {show(name)}; {hint}")
        if name in overrides:
            raise BadInputError(f"--set {name} is given twice; give one list, as in {name}=A,B")
        try:
            overrides[name] = _read_values(name, value)
        except BadInputError as error:
            raise BadInputError(f"--set {name}: {error}") from None
    return overrides


def _read_values(name: str, text: str) -> Override:
    if text.startswith(("[", "{", '"')):  # JSON, whose commas are its own
        return Override([_read_value(name, text)])
    if ".." not in text or name in ("gpu", "model_type"):
        values = [_read_value(name, item) for item in list_items(text)]
        distinct = {repr(value): value for value in values}  # by repr, since 1 == True
        return Override(list(distinct.values()))
    low, high = (_read_value(name, without_separators(end.strip())) for end in text.split("..", 1))
    if not (type(low) is type(high) is int and low <= high):
        raise BadInputError(f"{show(text)} is not a range from low to high, such as 1k..128k")
    if name == "bits":
        return Override([n for n in VARIABLES[name].values if low <= n <= high], is_range=True)
    return Override(range(low, high + 1), is_range=True)


def _read_value(name: str, text: str) -> Any:
    if not text:
        raise BadInputError("a value is missing")
    if name == "gpu":
        card = find_card(text)
        return text if text.lower().endswith(".toml") else card.name
    if name == "bits":
        return bit_width("it", number(text))
    if name in VARIABLES:
        return number(text)

    # A config's field takes JSON, a number such as 8k, or else plain text.
    value: Any = text
    with contextlib.suppress(ValueError, RecursionError):
        value = json.loads(text.lower() if text in ("True", "False") else text)
    if name == "model_type":
        return str(value)
    if value is text and text[0].isdigit():
        value = number(text)
    if name in _MAX_VALUES:
        return count("it", value, maximum=_MAX_VALUES[name])
    if type(value) is int:
        return count("it", value, minimum=-LARGEST_COUNT)
    return value

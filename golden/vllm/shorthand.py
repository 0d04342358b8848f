"""The long lists in real configs are kept short, in two forms.

    {"length": 5, "first": [0], "cycle": [1, 2]}      [0, 1, 2, 1, 2]
    {"names": ["layers.{0-1,5}.mlp"]}                 ["layers.0.mlp", "layers.1.mlp", ...]

`names` may also be a table, whose keys are then expanded.
"""

import itertools
import re
from typing import Any

_NUMBERS = re.compile(r"\{([\d,-]+)\}")


def expanded(value: Any) -> Any:
    if not isinstance(value, dict):
        return value
    if "cycle" in value:
        items = itertools.chain(value.get("first", ()), itertools.cycle(value["cycle"]))
        return list(itertools.islice(items, value["length"]))
    if isinstance(names := value.get("names"), dict):
        return {name: each for short, each in names.items() for name in _names(short)}
    if names:
        return [name for short in names for name in _names(short)]
    return {key: expanded(each) for key, each in value.items()}


def _names(short: str) -> list[str]:
    if not (found := _NUMBERS.search(short)):
        return [short]
    spans = [[int(end) for end in span.split("-")] for span in found[1].split(",")]
    numbers = [number for span in spans for number in range(span[0], span[-1] + 1)]
    return [short.replace(found[0], str(number)) for number in numbers]

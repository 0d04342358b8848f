"""Users' JSON and TOML files, read with one clear error for anything that is wrong with them."""

import json
from collections.abc import Iterable, Sequence
from os import PathLike
from typing import Any

from roofproof.spec.errors import BadInputError

LARGEST_FILE_BYTES = 10_000_000
DEEPEST_NESTING = 100


def read_json(path: str | PathLike[str]) -> dict[str, Any]:
    text = read_text(path)
    try:
        document = json.loads(text)
    except json.JSONDecodeError as error:
        raise BadInputError(
            f"{path} is not JSON: {error.msg} at line {error.lineno}, column {error.colno}"
        ) from None
    except ValueError:  # Python refuses integers of over 4,300 digits
        raise BadInputError(f"{path} holds a number that is too long") from None
    except RecursionError:
        raise _too_deep(path) from None
    if not isinstance(document, dict):
        raise BadInputError(f"{path} must hold one JSON object, not a {type(document).__name__}")
    level: list[Any] = [document]
    for _ in range(DEEPEST_NESTING):
        children = (c for node in level for c in (node.values() if type(node) is dict else node))
        level = [child for child in children if isinstance(child, dict | list)]
    if level:
        raise _too_deep(path)
    return document


def read_toml(path: str | PathLike[str]) -> dict[str, Any]:
    import tomllib

    text = read_text(path)
    try:
        return tomllib.loads(text)
    except ValueError as error:  # TOMLDecodeError, or an integer of over 4,300 digits
        raise BadInputError(f"{path} is not TOML: {error}") from None
    except RecursionError:
        raise _too_deep(path) from None


def spanned_bytes(spans: Iterable[Sequence[int]]) -> int:
    """The bytes of one safetensors file's tensors, from each one's `data_offsets`."""
    ordered = sorted(map(tuple, spans))
    offsets = [0, *(offset for start, end in ordered for offset in (start, end)), 2**63]
    if any(type(offset) is not int for offset in offsets) or offsets != sorted(offsets):
        raise BadInputError("its offsets are reversed, overlapping or out of range")
    return sum(end - start for start, end in ordered)


def read_text(path: str | PathLike[str]) -> str:
    try:
        with open(path, "rb") as file:  # noqa: PTH123 - importing pathlib slows every command
            data = file.read(LARGEST_FILE_BYTES + 1)
    except OSError as error:
        raise BadInputError(f"cannot read {path}: {error.strerror}") from None
    except ValueError:  # such as a NUL, which only a name read from another file can hold
        raise BadInputError(f"cannot read {path!r}: that is not a valid file name") from None
    if len(data) > LARGEST_FILE_BYTES:
        raise BadInputError(f"{path} is over 10 MB, which is too large for a config")
    try:
        return data.decode(json.detect_encoding(data))
    except UnicodeDecodeError:
        raise BadInputError(f"{path} is not UTF-8 or UTF-16 text; save it as UTF-8") from None


def _too_deep(path: str | PathLike[str]) -> BadInputError:
    return BadInputError(f"{path} nests more than {DEEPEST_NESTING} levels deep")

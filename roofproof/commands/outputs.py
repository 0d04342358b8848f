"""What happens to a command's output files before its work starts."""

import contextlib
import os
import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

from roofproof.spec.errors import BadInputError
from roofproof.spec.kinds import KINDS
from roofproof.spec.writing import is_a_stream

_INPUT_SUFFIXES = (".json", ".toml", ".py", ".safetensors")
_START_BYTES = 2**16


class _Output(NamedTuple):
    what: str
    pattern: bytes  # which the start of every such file matches
    updates: str | None = None  # the option whose file it may replace


_REPORTS = {
    "junit": _Output("a JUnit report", rb'\A<\?xml[^>]*><testsuites><testsuite name="roofproof"'),
    "summary": _Output("a summary", rb"\A## roofproof[ a-z]*: [a-z]+\r?\n"),
    "html": _Output("a page", rb"\A<!doctype html>[^\0]{0,999}<title>[^<]* roofproof \w+</title>"),
}
_SAVED = {
    "check": {"write_known": _Output("known failures", rb"", updates="known_failures")},
    "sanitize": {"write_known": _Output("known failures", rb"", updates="known_failures")},
    "cost": {"save": _Output("counts", rb'"format"[^\0]*"shapes"', updates="compare")},
    "explore": {"save": _Output("a config", rb'"model_type"')},
}
_GIVE_A_VERDICT = ("check", "sanitize", "cost", "bench", "explore")
_NAME_INPUTS = (
    "model",
    "models",
    "gpu",
    "settings",
    "shapes",
    "compare",
    "history",
    "known_failures",
    *KINDS,
    "versus",
    "extra_laws",
)


def prepare_outputs(command: str, options: Mapping[str, Any]) -> None:
    """Removes an earlier run's reports, so that however this run ends, they do not speak for it.
    Then refuses any output that would replace something else."""
    kinds = _REPORTS | _SAVED.get(command, {})
    files = {name: options[name] for name in kinds if isinstance(options.get(name), str)}
    files = {name: file for name, file in files.items() if not is_a_stream(file)}
    if command in _GIVE_A_VERDICT:
        for name in files.keys() & _REPORTS:
            if _holds(files[name], kinds[name]):
                with contextlib.suppress(OSError):  # then it cannot be written either
                    Path(files[name]).resolve().unlink()
    for name, file in files.items():
        if what := _what_it_would_replace(name, kinds[name], files, options):
            raise BadInputError(f"{_flag(name)} {file} would overwrite {what}; name another file")


def _what_it_would_replace(
    name: str, kind: _Output, outputs: Mapping[str, str], options: Mapping[str, Any]
) -> str | None:
    file = outputs[name]
    for other, others_file in outputs.items():
        if other != name and is_the_same_file(file, others_file):
            return f"the output of {_flag(other)}"
    for option in _NAME_INPUTS:
        named = () if option == kind.updates else _files_named_by(options.get(option))
        if any(is_the_same_file(file, each) for each in named):
            return "an input of this run"
    # An input may also be imported, found in a parent folder, or read only by other runs.
    is_like_an_input = os.path.realpath(file).lower().endswith(_INPUT_SUFFIXES)
    if is_like_an_input and _start_of(file).strip() and not _holds(file, kind):
        return f"a file that does not hold {kind.what}"
    return None


def _files_named_by(value: Any) -> Iterator[str | Path]:
    """From a path, a model's folder, `file.py:name`, `a.toml,b.toml` or `gpu=a.toml`."""
    for text in value if isinstance(value, list | tuple) else [value]:
        if not isinstance(text, str):
            continue
        for part in filter(None, {text, *re.split("[:,=]", text)}):
            path = os.path.expanduser(part.strip())  # noqa: PTH111 - Path's raises for an unknown user
            yield path
            if os.path.isdir(path):  # noqa: PTH112 - Path's raises for an overlong name
                yield from Path(path).glob("*.json")
                yield from Path(path).glob("*/config.json")


def is_the_same_file(file: str, other: str | Path) -> bool:
    """Through any link, and whether or not it exists yet."""
    try:
        return Path(file).samefile(other)
    except OSError:
        return os.path.realpath(file) == os.path.realpath(other)


def _holds(file: str, kind: _Output) -> bool:
    return bool(re.search(kind.pattern, _start_of(file)))


def _start_of(file: str) -> bytes:
    try:
        with Path(file).open("rb") as stream:
            return stream.read(_START_BYTES)
    except OSError:
        return b""


def _flag(name: str) -> str:
    return f"--{name.replace('_', '-')}"

"""Keeps the oracles' answers on disk, for other workers and for later runs.

Each answer is a JSON file. Its name is a hash of the question and of all else that the answer
depends on: the installed libraries' versions and the oracles' source. So an answer is never out
of date; after an upgrade or an edit it is just no longer asked for. Each file holds a checksum of
its name and its answer. Whatever cannot be read, checked or written counts as a miss.

The files are spread over 256 folders by the start of their names. A write trims its own folder,
least recently used first, which bounds the whole cache without anyone having to list it.
"""

import contextlib
import functools
import hashlib
import importlib.metadata
import json
import os
import platform
import re
import sys
from pathlib import Path
from typing import Any

import roofproof

VARIABLE = "ROOFPROOF_ORACLE_CACHE"  # a folder, or "off"

# The first four give the answers. transformers and peft take other paths if the rest are there.
LIBRARIES = (
    "torch",
    "transformers",
    "peft",
    "bitsandbytes",
    "accelerate",
    "causal-conv1d",
    "flash-linear-attention",
    "kernels",
    "mamba-ssm",
    "torchao",
)
SOURCES = ("properties/oracles/*.py", "compat/*.py", "spec/recipe.py")

_MOST_BYTES_PER_FOLDER = 2**20
_BLOCK_BYTES = 4096  # the least that a file takes on most disks
_OUR_FILES = re.compile(r"[0-9a-f]{64}\.(json|[0-9a-f]+\.partial)")


def folder() -> Path | None:
    """None if the cache is turned off."""
    chosen = os.environ.get(VARIABLE)
    if chosen == "off":
        return None
    if chosen:
        return Path(os.path.expanduser(chosen))  # noqa: PTH111 - pathlib's raises with no home
    home = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")  # noqa: PTH111
    return Path(home, "roofproof", "oracles")


def read(question: str) -> Any:
    """Raises KeyError unless a sound answer is stored."""
    if path := _path_of(question):
        with contextlib.suppress(OSError, ValueError, LookupError, TypeError, RecursionError):
            entry = json.loads(path.read_bytes())
            if entry["checksum"] == _checksum(path, entry["answer"]):
                with contextlib.suppress(OSError):
                    os.utime(path)  # marks it as recently used
                return _decoded(entry["answer"])
    raise KeyError(question)


def write(question: str, answer: Any) -> None:
    """Does nothing if the disk refuses, or if the answer is not plain data."""
    path = _path_of(question)
    if path is None or not is_plain(answer):
        return
    encoded = _encoded(answer)
    entry = {"checksum": _checksum(path, encoded), "answer": encoded}
    # Renaming is atomic, so a reader sees a whole file or none, however many processes write it.
    partial = path.with_suffix(f".{os.urandom(4).hex()}.partial")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        partial.write_text(json.dumps(entry), encoding="ascii")
        partial.replace(path)
        _trim(path.parent)
    except OSError:
        with contextlib.suppress(OSError):
            partial.unlink()


def is_plain(value: Any) -> bool:
    """Whether it would come back from the cache with the same types and values."""
    if value is None or type(value) in (bool, int, float, str):
        return True
    if type(value) is dict:
        return all(type(key) is str and is_plain(each) for key, each in value.items())
    if type(value) in (list, tuple) or _is_a_named_tuple(type(value)):
        return all(map(is_plain, value))
    return False


def hash_of_files(paths: list[Path]) -> str:
    digest = hashlib.sha256()
    for path in paths:
        with contextlib.suppress(OSError):  # such as an editor's lock, which is a dangling link
            digest.update(hashlib.sha256(path.read_bytes()).digest())
    return digest.hexdigest()


def source_files() -> list[Path]:
    package = Path(roofproof.__file__).parent
    return [path for pattern in SOURCES for path in sorted(package.glob(pattern))]


# Read at import, so that a file edited during a run cannot lend its hash to the old code's answers.
_SOURCE_HASH = hash_of_files(source_files())


@functools.cache
def _versions() -> str:
    """From the packages' metadata, since importing them takes seconds."""
    versions = {"python": platform.python_version(), "system": sys.platform + platform.machine()}
    for library in LIBRARIES:
        with contextlib.suppress(importlib.metadata.PackageNotFoundError):
            versions[library] = importlib.metadata.version(library)
    return json.dumps(versions)


def _path_of(question: str) -> Path | None:
    root = folder()
    if root is None:
        return None
    name = hashlib.sha256(f"{_SOURCE_HASH} {_versions()} {question}".encode()).hexdigest()
    return root / name[:2] / f"{name}.json"


def _checksum(path: Path, encoded: Any) -> str:
    return hashlib.sha256(f"{path.name} {json.dumps(encoded)}".encode()).hexdigest()


def _trim(subfolder: Path) -> None:
    ours = [each for each in os.scandir(subfolder) if _OUR_FILES.fullmatch(each.name)]
    total = 0
    for file in sorted(ours, key=lambda each: each.stat().st_mtime_ns, reverse=True):
        total += max(file.stat().st_size, _BLOCK_BYTES)
        if total > _MOST_BYTES_PER_FOLDER:
            Path(file).unlink(missing_ok=True)


def _encoded(value: Any) -> Any:
    """JSON has no tuples, so each sequence becomes a list that starts with its type's name."""
    if isinstance(value, dict):
        return {key: _encoded(each) for key, each in value.items()}
    if isinstance(value, list | tuple):
        return [_name_of(type(value)), *map(_encoded, value)]
    return value


def _decoded(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _decoded(each) for key, each in value.items()}
    if not isinstance(value, list):
        return value
    name, *items = map(_decoded, value)
    if name == "list":
        return items
    if name == "tuple":
        return tuple(items)
    module, _, attribute = name.rpartition(".")
    kind = vars(sys.modules[module])[attribute]  # a file never makes us import anything
    if not _is_a_named_tuple(kind):
        raise TypeError(f"{name} is not a named tuple")
    return kind._make(items)


def _name_of(kind: type) -> str:
    return kind.__name__ if kind in (list, tuple) else f"{kind.__module__}.{kind.__qualname__}"


def _is_a_named_tuple(kind: Any) -> bool:
    return isinstance(kind, type) and issubclass(kind, tuple) and hasattr(kind, "_make")

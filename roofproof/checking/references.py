"""Finds what `module`, `module:name`, `file.py` or `file.py:name` refers to."""

import importlib
import importlib.util
import sys
from pathlib import Path
from types import ModuleType
from typing import Any
from unittest import mock

from roofproof.properties.harness.guard import describe
from roofproof.spec.errors import BadInputError

EXACT, COURSE, TRITON = "exact", "course", "triton"
BUILT_IN = {
    EXACT: "roofproof.impl",
    COURSE: "roofproof.impl.course",
    TRITON: "roofproof.impl.attention:step",
}


def resolve(reference: str) -> Any:
    reference = BUILT_IN.get(reference, reference)
    source, colon, attribute = reference.rpartition(":")
    if not colon or reference.endswith(".py"):
        source, attribute = reference, ""
    if source.endswith(".py") and not Path(source).is_file():
        raise BadInputError(f"cannot load {reference}: there is no file {source}")
    try:
        with mock.patch.object(sys, "dont_write_bytecode", True):  # it is the user's folder
            found = _import_file(Path(source)) if source.endswith(".py") else _import_module(source)
    except (Exception, SystemExit) as error:
        raise BadInputError(f"cannot load {reference}: {describe(error)}") from error
    for name in filter(None, attribute.split(".")):
        if not hasattr(found, name):
            raise BadInputError(f"cannot load {reference}: {source} has no {attribute}")
        found = getattr(found, name)
    return found


def short_name(reference: str) -> str:
    return Path(reference).name.removesuffix(".py").replace(".py:", ":")


def _import_module(name: str) -> ModuleType:
    _search_first(Path.cwd())
    return importlib.import_module(name)


def _import_file(path: Path) -> ModuleType:
    _search_first(path.resolve().parent)  # it may import its neighbours, as a script could
    name = f"roofproof_subject_{path.stem}"  # its own name may be taken, as `calendar` is
    spec = importlib.util.spec_from_file_location(name, path.resolve())
    if spec is None or spec.loader is None:
        raise ImportError(f"{path} is not a Python module")
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def _search_first(folder: Path) -> None:
    if str(folder) not in sys.path:
        sys.path.insert(0, str(folder))

"""Imports what a REF names: module, module:name, file.py or file.py:name."""

import functools
import importlib
import importlib.util
import inspect
import os
import sys
from pathlib import Path
from types import ModuleType
from typing import Any

from roofproof.harness.errors import describe
from roofproof.harness.guard import is_the_users_interrupt
from roofproof.spec.arguments import suggestion
from roofproof.spec.errors import BadInputError


def is_imported(target: Any) -> bool:
    """Whether it is an object, or a REF to a module that this process already has."""
    return not isinstance(target, str) or target.partition(":")[0] in sys.modules


def reference_to(target: Any) -> str | None:
    """A REF by which another process can import the same subject, if there is one."""
    if isinstance(target, str):
        return target
    if isinstance(target, ModuleType):
        return target.__name__
    module = inspect.getmodule(target)
    if module is None or module.__name__ == "__main__":
        return None
    return next(
        (f"{module.__name__}:{name}" for name, value in vars(module).items() if value is target),
        None,
    )


def resolve(reference: str, folder: Path = Path()) -> Any:
    source, colon, attribute = reference.rpartition(":")
    if not colon or reference.endswith(".py"):
        source, attribute = reference, ""
    is_a_file, path = source.endswith(".py"), folder / source
    if is_a_file and not os.path.isfile(path):  # noqa: PTH113 - Path.is_file raises for a long name
        raise BadInputError(f"cannot load {reference}: there is no file {source}")
    usual, sys.dont_write_bytecode = sys.dont_write_bytecode, True  # it is the user's folder
    try:
        found = _import_file(path.resolve()) if is_a_file else _import_module(source, folder)
    except BaseException as error:  # such as SystemExit, or the skip of `pytest.importorskip`
        if is_the_users_interrupt(error):
            raise
        message = f"cannot load {reference}: {describe(error)}"
        if isinstance(error, ImportError) and "relative import" in str(error):
            message += "; name it as a module, such as package.module"
        raise BadInputError(message) from error
    finally:
        sys.dont_write_bytecode = usual
    for name in filter(None, attribute.split(".")):
        if not hasattr(found, name):
            names = [each for each in dir(found) if not each.startswith("_")]
            hint = f"; {suggestion(name, names)}" if names else ""
            raise BadInputError(f"cannot load {reference}: {source} has no {attribute}{hint}")
        found = getattr(found, name)
    return found


def _import_module(name: str, folder: Path) -> ModuleType:
    if name.partition(".")[0] != "roofproof":
        _search_first(folder.absolute())
    return importlib.import_module(name)


def _import_file(path: Path) -> ModuleType:
    _search_first(path.parent)  # it may import its neighbours, as a script could
    return _executed(path, path.stat().st_mtime_ns)


@functools.cache
def _executed(path: Path, _modified: int) -> ModuleType:
    """Each trial loads its subject, and the file should run only once."""
    name = f"roofproof_subject_{path.stem}"  # its own name may be taken, as `calendar` is
    spec = importlib.util.spec_from_file_location(name, path)
    if spec is None or spec.loader is None:
        raise ImportError(f"{path} is not a Python module")
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def _search_first(folder: Path) -> None:
    if str(folder) not in sys.path:
        sys.path.insert(0, str(folder))

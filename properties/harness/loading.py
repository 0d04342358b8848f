"""Imports what a REF names, and wraps it as the kind of subject that it is meant to be."""

import functools
import importlib
import importlib.util
import inspect
import os
import sys
from pathlib import Path
from types import ModuleType
from typing import Any

from roofproof.properties.harness.calculator import CalculatorSubject
from roofproof.properties.harness.errors import describe
from roofproof.properties.harness.guard import Call, announced
from roofproof.properties.harness.plan import SubjectRef
from roofproof.properties.harness.subject import Subject
from roofproof.spec.errors import BadInputError
from roofproof.spec.schema import QUESTIONS

_KERNEL_NAMES = ("step", "kernel", "kernel_fn", "custom_kernel", "attention", "paged_attention")


def load(ref: SubjectRef) -> Subject:
    if ref.kind is None or ref.unavailable:
        return Subject(ref.name, None, ref.settings, ref.known_failures, ref.unavailable)
    if ref.kind == "calculator":
        return load_calculator(ref)
    # This imports torch, which `explore` does not otherwise need.
    from roofproof.properties.harness.kernel import KernelSubject, PagedKernelSubject

    wrapper = {"kernel": KernelSubject, "paged_kernel": PagedKernelSubject}[ref.kind]
    return wrapper(ref.name, _kernel_in(ref.name, _target(ref)), ref.settings, ref.known_failures)


def load_calculator(ref: SubjectRef) -> CalculatorSubject:
    calculator = CalculatorSubject(ref.name, _target(ref), ref.settings, ref.known_failures)
    if not calculator.questions:
        functions = ", ".join(QUESTIONS)
        raise BadInputError(f"{ref.name} has none of a calculator's functions: {functions}")
    return calculator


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


def _target(ref: SubjectRef) -> Any:
    if not isinstance(ref.target, str):
        return ref.target
    with announced(Call(ref.name)):
        return resolve(ref.target, ref.folder)


def resolve(reference: str, folder: Path = Path()) -> Any:
    """`reference` is module, module:name, file.py or file.py:name."""
    source, colon, attribute = reference.rpartition(":")
    if not colon or reference.endswith(".py"):
        source, attribute = reference, ""
    is_a_file, path = source.endswith(".py"), folder / source
    if is_a_file and not os.path.isfile(path):  # noqa: PTH113 - Path.is_file raises for a long name
        raise BadInputError(f"cannot load {reference}: there is no file {source}")
    usual, sys.dont_write_bytecode = sys.dont_write_bytecode, True  # it is the user's folder
    try:
        found = _import_file(path.resolve()) if is_a_file else _import_module(source, folder)
    except (Exception, SystemExit) as error:
        raise BadInputError(f"cannot load {reference}: {describe(error)}") from error
    finally:
        sys.dont_write_bytecode = usual
    for name in filter(None, attribute.split(".")):
        if not hasattr(found, name):
            raise BadInputError(f"cannot load {reference}: {source} has no {attribute}")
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


def _kernel_in(name: str, target: Any) -> Any:
    if isinstance(target, ModuleType):
        functions = {
            attribute: value
            for attribute, value in inspect.getmembers(target, inspect.isfunction)
            if value.__module__ == target.__name__ and not attribute.startswith("_")
        }
        by_name = [vars(target)[n] for n in _KERNEL_NAMES if callable(vars(target).get(n))]
        if not by_name and len(functions) != 1:
            raise BadInputError(f"say which function of {name} is the kernel, as in {name}:step")
        return (by_name or list(functions.values()))[0]
    if not callable(target):
        raise BadInputError(f"{name} is a {type(target).__name__}, and a kernel is a function")
    return target

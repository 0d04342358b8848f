"""From a request to the subjects that it names, or else to the built-in ones."""

import dataclasses
import importlib.util
import inspect
from importlib import resources
from types import ModuleType
from typing import Any

from roofproof.checking.references import BUILT_IN, COURSE, EXACT, TRITON, resolve, short_name
from roofproof.checking.request import Request, all_laws
from roofproof.properties.harness.calculator import FUNCTIONS, Calculator
from roofproof.properties.harness.declaration import Law
from roofproof.properties.harness.kernel import Kernel, PagedKernel
from roofproof.properties.harness.known import read_known_failures
from roofproof.properties.harness.runner import GivenModel
from roofproof.properties.harness.settings import Settings
from roofproof.properties.harness.subject import Subject
from roofproof.spec.errors import BadInputError

GOLDEN = "roofproof"
_KERNEL_NAMES = ("step", "kernel", "kernel_fn", "custom_kernel", "attention", "paged_attention")


def subjects_of(request: Request) -> list[Subject]:
    named = list(request.references.items())
    subjects = []
    if request.models and "calculator" not in request.references:
        named.insert(0, ("calculator", EXACT))
    if not named:
        named = [("calculator", EXACT), ("calculator", COURSE), ("kernel", TRITON)]
        subjects.append(Subject(GOLDEN, settings=request.settings))
    subjects += [load_subject(kind, reference, request.settings) for kind, reference in named]
    if request.known_failures:
        known = read_known_failures(request.known_failures, all_laws())
        for subject in subjects:
            subject.known_failures = {**subject.known_failures, **known}
    return subjects


def trials_of(
    law: Law, request: Request, subjects: list[Subject]
) -> list[tuple[Subject, GivenModel | None]]:
    if request.laws and law.name not in request.laws:
        return []
    given = [GivenModel(*model) for model in request.models.items()]
    models: list[GivenModel | None] = [*given] if given and "config" in law.domains else [None]
    return [
        (subject, model) for subject in subjects if law.kind in subject.kinds for model in models
    ]


def load_subject(kind: str, reference: Any, settings: Settings) -> Subject:
    if not isinstance(reference, str):
        name = getattr(reference, "__name__", type(reference).__name__)
        return as_subject(kind, name, reference, settings)
    if reference == TRITON and importlib.util.find_spec("triton") is None:
        return Kernel(TRITON, unavailable="Triton is not installed: it is for Linux only")
    target = resolve(reference)
    subject = as_subject(kind, short_name(reference), target, settings)
    if reference == COURSE:
        file = resources.files("roofproof.impl.course") / "known_failures.toml"
        subject.known_failures = read_known_failures(str(file), all_laws())
    return subject


def as_subject(kind: str, name: str, target: Any, settings: Settings) -> Subject:
    if kind == "calculator":
        if not any(callable(getattr(target, function, None)) for function in FUNCTIONS):
            raise BadInputError(
                f"{name} has none of a calculator's functions: {', '.join(FUNCTIONS)}"
            )
        ours = getattr(target, "__name__", None) == BUILT_IN[EXACT]
        return Calculator(
            name, target, dataclasses.replace(settings, any_shape=True) if ours else settings
        )
    function = _kernel_in(name, target)
    if getattr(function, "__module__", "").startswith("roofproof.impl."):
        settings = dataclasses.replace(settings, any_shape=True, tight=True)
    if settings.device == "cpu" and importlib.util.find_spec("triton"):
        from roofproof.spec.attention.interpreter import mend_interpreter

        mend_interpreter()
    return (Kernel if kind == "kernel" else PagedKernel)(name, function, settings)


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

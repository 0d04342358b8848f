"""Loads a subject, and wraps it as the kind that it is meant to be."""

import inspect
from types import ModuleType
from typing import Any

from roofproof.compat.fitting import require_frameworks_to_fit
from roofproof.contracts.calculator import CalculatorSubject
from roofproof.contracts.subject import Subject
from roofproof.harness.guard import Call, announced
from roofproof.harness.references import resolve
from roofproof.harness.running.plan import SubjectRef
from roofproof.harness.workers.worker import in_a_worker
from roofproof.sanitizer.fitting import require_triton_to_fit
from roofproof.sanitizer.triton_cache import keep_tritons_cache_writable
from roofproof.spec.errors import BadInputError
from roofproof.spec.schema import QUESTIONS

_KERNEL_NAMES = (
    *("step", "kernel", "kernel_fn", "custom_kernel"),
    *("attention", "paged_attention", "attend"),
)


def require_patches_to_fit(ref: SubjectRef) -> None:
    """Raises MisfitError if this subject cannot be judged with the libraries that are installed."""
    if ref.kind == "calculator":
        require_frameworks_to_fit()
    elif ref.kind and not ref.unavailable and ref.settings.device == "cpu":
        require_triton_to_fit()


def load(ref: SubjectRef) -> Subject:
    require_patches_to_fit(ref)
    if ref.kind is None or ref.unavailable:
        return Subject(ref.name, None, ref.settings, ref.known_failures, ref.unavailable)
    if ref.kind == "calculator":
        return load_calculator(ref)
    if in_a_worker():
        keep_tritons_cache_writable()
    # These import torch, which `explore` does not otherwise need.
    from roofproof.contracts.attention import AttentionSubject
    from roofproof.contracts.fused_step import KernelSubject, PagedKernelSubject

    wrapper: type[Subject] = {
        "attention": AttentionSubject,
        "kernel": KernelSubject,
        "paged_kernel": PagedKernelSubject,
    }[ref.kind]
    return wrapper(ref.name, _kernel_in(ref.name, _target(ref)), ref.settings, ref.known_failures)


def load_calculator(ref: SubjectRef) -> CalculatorSubject:
    calculator = CalculatorSubject(ref.name, _target(ref), ref.settings, ref.known_failures)
    if not calculator.questions:
        hint = "; ".join(calculator.misspellings()) or ", ".join(QUESTIONS)
        raise BadInputError(f"{ref.name} has none of a calculator's functions: {hint}")
    return calculator


def _target(ref: SubjectRef) -> Any:
    if not isinstance(ref.target, str):
        return ref.target
    # An import may bring in a framework, so it is allowed longer than a call.
    usual = Subject.default_timeout if ref.kind == "calculator" else 120
    with announced(Call(ref.name, None, max(10, 3 * (ref.settings.timeout or usual)))):
        return resolve(ref.target, ref.folder)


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

"""Loads a subject, and wraps it in the contract of its kind."""

import inspect
from types import ModuleType
from typing import Any

from roofproof.compat.fitting import require_frameworks_to_fit
from roofproof.contracts.calculator import CalculatorSubject
from roofproof.contracts.subject import Subject
from roofproof.harness.guard import Call, announced, in_a_worker
from roofproof.harness.references import resolve
from roofproof.harness.running.trials import SubjectRef
from roofproof.sanitizer.fitting import require_triton_to_fit
from roofproof.sanitizer.triton_cache import keep_tritons_cache_writable
from roofproof.spec.errors import BadInputError
from roofproof.spec.kinds import KERNEL_KINDS, KINDS

_LEAST_SECONDS_TO_IMPORT = 10


def require_patches_to_fit(ref: SubjectRef) -> None:
    """Raises MisfitError if this subject cannot be judged with the libraries that are installed."""
    if ref.kind is None or ref.unavailable:
        return
    if ref.kind not in KERNEL_KINDS:
        require_frameworks_to_fit()
    elif ref.settings.device == "cpu":
        require_triton_to_fit()


def load(ref: SubjectRef) -> Subject:
    require_patches_to_fit(ref)
    if ref.kind is None or ref.unavailable:
        return Subject(ref.name, None, ref.settings, ref.unavailable)
    kind = KINDS[ref.kind]
    if kind.is_kernel and in_a_worker():
        keep_tritons_cache_writable()
    contract: type[Subject] = kind.contract_class()
    target = _imported(ref, contract)
    if kind.is_kernel:
        target = _function_in(ref.name, target)
    subject = contract(ref.name, target, ref.settings)
    subject.require_something_to_judge()
    return subject


def load_calculator(ref: SubjectRef) -> CalculatorSubject:
    """For `explore`, which may never ask a framework, and so does not try the patches to them."""
    calculator = CalculatorSubject(ref.name, _imported(ref, CalculatorSubject), ref.settings)
    calculator.require_something_to_judge()
    return calculator


def _imported(ref: SubjectRef, contract: type[Subject]) -> Any:
    if not isinstance(ref.target, str):
        return ref.target
    # An import may bring in a framework, so it is allowed longer than a call.
    seconds = 3 * (ref.settings.timeout or contract.default_timeout)
    call = Call(ref.name, None, max(_LEAST_SECONDS_TO_IMPORT, seconds))
    with contract.around_its_import(ref.settings), announced(call):
        return resolve(ref.target, ref.folder)


def _function_in(name: str, target: Any) -> Any:
    """A module stands for its function, if it defines only one."""
    if isinstance(target, ModuleType):
        functions = [
            function
            for attribute, function in inspect.getmembers(target, inspect.isfunction)
            if function.__module__ == target.__name__ and not attribute.startswith("_")
        ]
        if len(functions) != 1:
            raise BadInputError(
                f"say which function of {name} is the kernel, by adding :FUNCTION to it"
            )
        return functions[0]
    if not callable(target):
        raise BadInputError(f"{name} is a {type(target).__name__}, and a kernel is a function")
    return target

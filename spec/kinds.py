"""The registry of the kinds of subject.

An entry here gives a kind its flag, its key in pyproject.toml, its keyword of `law_tests`, and the
parameter by which a law asks for it. Its `contract` class does all that is particular to it.
"""

import pkgutil
from typing import Any, NamedTuple

from roofproof.spec.attention.supports import FEATURES


class SubjectKind(NamedTuple):
    name: str  # as an option, and as a law's first parameter
    noun: str  # as messages call it
    help: str
    contract: str  # module:class. It is imported late, since a kernel's contract needs torch
    needs: tuple[str, ...] = ()  # what a law may ask of it; a calculator's are its questions too
    also_judged_as: tuple[str, ...] = ()  # other kinds whose laws apply to it
    is_kernel: bool = True  # it runs on a device, and `cost` and `bench` take it
    # Two forms of a law take different arguments, so their saved counterexamples must lie apart.
    saves_in_a_subfolder: bool = True
    saves_by_subject: bool = False  # each takes arguments of its own, and a project has many

    @property
    def flag(self) -> str:
        return "--" + self.name.replace("_", "-")

    def contract_class(self) -> Any:
        return pkgutil.resolve_name(self.contract)


_FUSED_STEP_NEEDS = ("graphs", "tight", "interpreter")

KINDS = {
    kind.name: kind
    for kind in [
        SubjectKind(
            "calculator",
            "a calculator",
            "A module or object with sizing functions.",
            "roofproof.contracts.calculator:CalculatorSubject",
            needs=("vllm",),
            is_kernel=False,
            saves_in_a_subfolder=False,
        ),
        SubjectKind(
            "kernel",
            "a kernel",
            "A function that does the whole fused step.",
            "roofproof.contracts.fused_step:KernelSubject",
            needs=_FUSED_STEP_NEEDS,
            saves_in_a_subfolder=False,
        ),
        SubjectKind(
            "paged_kernel",
            "a paged kernel",
            "The attention within the fused step.",
            "roofproof.contracts.fused_step:PagedKernelSubject",
            needs=_FUSED_STEP_NEEDS,
            saves_in_a_subfolder=False,
            also_judged_as=("kernel",),
        ),
        SubjectKind(
            "attention",
            "an attention kernel",
            "A paged attention kernel, as engines call one.",
            "roofproof.contracts.attention:AttentionSubject",
            needs=(*FEATURES, "prefill", "bf16", "poison", "interpreter", "shapes"),
        ),
        SubjectKind(
            "op",
            "an operator",
            "Any function of tensors, with its inputs and sizes.",
            "roofproof.contracts.operators.contract:OperatorSubject",
            needs=("reference", "strided", "interpreter"),
            saves_by_subject=True,
        ),
    ]
}
KERNEL_KINDS = {name: kind for name, kind in KINDS.items() if kind.is_kernel}


def noun_for(kind: str | None) -> str:
    """None stands for roofproof's built-in parts, which the golden files pin."""
    return KINDS[kind].noun if kind else "the built-in parts"


def is_judged_as(subject_kind: str | None, law_kind: str | None) -> bool:
    if subject_kind == law_kind:
        return True
    return subject_kind is not None and law_kind in KINDS[subject_kind].also_judged_as

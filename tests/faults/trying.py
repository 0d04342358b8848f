"""Runs the laws against planted faults, in this process."""

from roofproof.checking.request import all_laws
from roofproof.checking.subjects import as_subject
from roofproof.properties.harness.kernel import prepare_device
from roofproof.properties.harness.runner import run_law
from roofproof.properties.harness.settings import Settings
from roofproof.properties.harness.subject import Subject
from tests.faults.calculators import CALCULATOR_FAULTS
from tests.faults.kernels import KERNEL_FAULTS
from tests.faults.triton_kernels import TRITON_FAULTS

FAULTS = CALCULATOR_FAULTS | KERNEL_FAULTS | TRITON_FAULTS


def outcomes(kind, target, *, laws=None, **settings):
    settings = Settings(shrink=False, device=prepare_device("cpu"), **settings)
    subject = as_subject(kind, "subject", target, settings)
    for name in laws or all_laws():
        if all_laws()[name].kind in subject.kinds:
            yield run_law(all_laws()[name], subject)


def attack(fault, seed=0):
    """The outcome of the law that should catch the fault, under the default profile."""
    options = {"any_shape": fault.any_shape, "tight": fault.law == "kernel_is_tight"}
    (outcome,) = outcomes(fault.kind, fault.make(), laws=[fault.law], seed=seed, **options)
    return outcome


def run_on_the_built_in_parts(law):
    return run_law(all_laws()[law], Subject("roofproof", settings=Settings(shrink=False)))

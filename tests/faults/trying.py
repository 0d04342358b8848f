"""Runs the laws against planted faults, in this process."""

import dataclasses

from roofproof.harness.running.trials import SubjectRef, Trial
from roofproof.harness.settings import Settings
from roofproof.harness.workers.runner import run
from roofproof.request import all_laws
from roofproof.sanitizer.devices import prepare_device
from tests.faults.attention import ATTENTION_FAULTS
from tests.faults.calculators import CALCULATOR_FAULTS
from tests.faults.kernels import KERNEL_FAULTS
from tests.faults.operators import OPERATOR_FAULTS
from tests.faults.rows import ROW_FAULTS
from tests.faults.triton_kernels import TRITON_FAULTS
from tests.faults.unsafe import UNSAFE_KERNELS

FAULTS = CALCULATOR_FAULTS | ROW_FAULTS | KERNEL_FAULTS | TRITON_FAULTS
FAULTS |= ATTENTION_FAULTS | UNSAFE_KERNELS | OPERATOR_FAULTS


def outcomes(kind, target, *, laws=None, pinned=True, device="cpu", **settings):
    settings = Settings(**{"shrink": False, "device": prepare_device(device)} | settings)
    for law in map(all_laws().get, laws or all_laws()):
        if law.applies_to(kind):
            form = law.form_for(kind)
            tried = form if pinned else dataclasses.replace(form, pinned=())
            yield run(Trial(tried, SubjectRef(kind, "subject", target, settings)))


def attack(fault, seed=0, pinned=True, device="cpu"):
    """The outcome of the law that should catch the fault, under the default profile."""
    is_tight = "tight" in all_laws()[fault.law].form_for(fault.kind).needs
    options = {
        "any_shape": fault.any_shape,
        "shapes": fault.shapes,
        "tight": is_tight,
        "seed": seed,
        "device": device,
    }
    (outcome,) = outcomes(fault.kind, fault.make(), laws=[fault.law], pinned=pinned, **options)
    return outcome


def run_on_the_built_in_parts(law):
    (outcome,) = outcomes(None, None, laws=[law])
    return outcome

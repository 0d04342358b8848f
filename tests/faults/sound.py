"""The sound kernels, and the laws that each must pass.

One of each kind meets every law in `make test`. A variant of it meets the laws that its change
could upset there, and the rest in the nightly job. A slow variant that lies between two others, or
that resembles one, runs only in the nightly job.
"""

import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from roofproof.harness.running.loading import load
from roofproof.harness.running.trials import SubjectRef
from roofproof.harness.settings import Settings
from roofproof.request import all_laws
from tests.faults import attention, kernels, operators, unsafe


class Sound(NamedTuple):
    kind: str
    make: Callable[[], Any]
    settings: dict[str, Any]
    at_risk: Sequence[str] = ()  # only a variant has these
    only: Sequence[str] = ()

    def laws(self):
        """All that can judge it."""
        if self.only:
            return list(self.only)
        subject = load(SubjectRef(self.kind, "subject", self.make(), Settings(**self.settings)))
        laws = [law for law in all_laws().values() if law.applies_to(self.kind)]
        able = [law.name for law in laws if not subject.why_skipped(law.form_for(self.kind).needs)]
        if self.kind == "op":
            return able
        return [name for name in able if name not in unsafe.SAFETY_LAWS]  # those watch only Triton

    def gate_laws(self):
        return list(self.at_risk) or self.laws()


def fused_step(name, *at_risk, tight=False):
    settings = {"any_shape": True, "tight": tight}
    return name, Sound("kernel", kernels.SOUND_KERNELS[name], settings, at_risk)


def torch_attention(name, *at_risk):
    settings = {"shapes": attention.OWN_SHAPES}
    return name, Sound("attention", attention.SOUND_ATTENTION[name], settings, at_risk)


def triton(name, *at_risk):
    laws = [*unsafe.SAFETY_LAWS, attention.NEEDLE]
    return name, Sound("attention", unsafe.SOUND_TRITON[name], {}, at_risk, only=laws)


def operator(name, *at_risk):
    name = f"operator: {name}"
    return name, Sound("op", operators.SOUND_OPERATORS[name], {}, at_risk)


_PAGED = functools.partial(kernels.plain, function="attention")
_SOUND = [
    fused_step("bf16 queries", tight=True),
    fused_step("exact queries", kernels.BOUND, "kernel_is_tight", tight=True),
    fused_step("FP8 queries", kernels.BOUND, kernels.EXTREME),
    fused_step("FP8 queries, rounded after scaling", kernels.BOUND, kernels.EXTREME),
    fused_step("FP8 queries and weights", kernels.BOUND, kernels.EXTREME, kernels.CENSUS),
    fused_step("keys through bf16, and fp64 angles", kernels.BOUND, kernels.FRAME),
    ("paged attention", Sound("paged_kernel", _PAGED, {"any_shape": True, "tight": True})),
    torch_attention("attention in fp32"),
    torch_attention("attention with every part at 16 bits", attention.BOUND),
    torch_attention("attention with FP8 queries", attention.BOUND),
    torch_attention(
        "attention with queries in the cache's format, and FP8 weights", attention.BOUND
    ),
    torch_attention("attention that needs zeros in unused rows", attention.NEEDLE),
    triton("Triton, merged behind a counter"),
    triton("Triton, merged by a second launch", unsafe.RACES),
    triton("Triton, with a reduction for a barrier", unsafe.RACES),
    triton("Triton, with a dependent launch that waits", unsafe.RACES),
    triton("Triton, with a lock's own barrier", unsafe.RACES),
    triton("Triton, with a tally in the GPU's scope", unsafe.RACES),
    triton("Triton, with its scratch passed by address", unsafe.BOUNDS, unsafe.RACES),
    triton("Triton, written for CUDA and replayed in a graph", attention.NEEDLE, unsafe.SCRATCH),
    triton("Triton, merged behind a lock", unsafe.RACES),
    triton("Triton, released first and acquired by the last", unsafe.RACES),
    triton("Triton, with zeroed scratch that empty splits skip", unsafe.SCRATCH),
    triton("Triton, with one flag that every program sets", unsafe.RACES),
    triton("Triton, with splits that follow the table's room, and a descriptor", unsafe.OFFSETS),
]
_SOUND += [
    operator("norm"),
    operator("loss", operators.VALUES, operators.EXTREME),
    operator("cache", operators.EXTREME, operators.OFFSETS, operators.ARGUMENTS, operators.STATE),
    operator("router", operators.EXTREME, operators.RACES, operators.POISON),
    operator("linear", operators.EXTREME, operators.COMPILES, operators.OFFSETS, operators.GRIDS),
]
if unsafe.HAS_BLOCK_POINTERS:
    _SOUND.append(triton("Triton, with a block pointer", unsafe.OFFSETS))
SOUND = dict(_SOUND)
NIGHTLY = {
    "exact queries",
    "FP8 queries",
    "FP8 queries, rounded after scaling",
    "attention with every part at 16 bits",
    "attention with FP8 queries",
    "Triton, with a reduction for a barrier",
    "Triton, with a lock's own barrier",
    "Triton, with a tally in the GPU's scope",
    "Triton, with its scratch passed by address",
    "Triton, released first and acquired by the last",
    "operator: loss",
    "operator: router",
}

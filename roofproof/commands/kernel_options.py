"""How `bench` and `cost` are told which kernel to run, and on which shapes."""

from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any

import click

from roofproof.commands.references import subject_option
from roofproof.sanitizer.gpu.hardware import DEFAULT_GPU
from roofproof.spec.errors import BadInputError
from roofproof.spec.kinds import KERNEL_KINDS, SubjectKind

if TYPE_CHECKING:
    from roofproof.harness.running.trials import SubjectRef

BUILT_IN_KIND = KERNEL_KINDS["kernel"]  # of the kernel that runs if the user names none
_KINDS = [KERNEL_KINDS[name] for name in sorted(KERNEL_KINDS)]


def kernel_options(command: Callable[..., int]) -> Callable[..., int]:
    shapes = click.option("--shapes", metavar="FILE", help="Your own shapes, in TOML.")
    timeout = click.option("--timeout", type=float, help="Seconds per call, compiling included.")
    command = shapes(timeout(command))
    for kind in reversed(_KINDS):
        meaning = kind.help
        if kind is BUILT_IN_KIND:
            meaning = meaning.removesuffix(".") + " [the built-in one]."
        command = subject_option(kind.flag, help=meaning)(command)
    return command


def named_kernel(options: Mapping[str, Any]) -> tuple[SubjectKind, str | None]:
    """The kind of kernel, and the REF if one was given."""
    named = [kind for kind in _KINDS if options[kind.name] is not None]
    if len(named) > 1:
        *others, last = (kind.flag for kind in _KINDS)
        raise BadInputError(f"give only one of {', '.join(others)} and {last}")
    kind = named[0] if named else BUILT_IN_KIND
    return kind, options[kind.name]


def kernel_ref(
    kind: SubjectKind,
    reference: str | None,
    device: str,
    timeout: float | None,
    gpu: str = DEFAULT_GPU,
) -> "SubjectRef":
    """With no REF, the built-in kernel."""
    from roofproof.harness.settings import Settings, checked_timeout
    from roofproof.subjects import TRITON, subject_ref

    settings = Settings(device=device, gpu=gpu, timeout=checked_timeout(timeout))
    return subject_ref(kind.name, reference or TRITON, settings)

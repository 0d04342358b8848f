"""From what a user names to a subject. Only this module knows which subjects are built in."""

import dataclasses
import importlib.util
from importlib import resources
from pathlib import Path
from typing import Any

from roofproof.harness.running.trials import SubjectRef
from roofproof.harness.settings import Settings

EXACT, COURSE, TRITON = "exact", "course", "triton"
BUILT_IN = {
    EXACT: "roofproof.impl",
    COURSE: "roofproof.impl.course",
    TRITON: "roofproof.impl.attention:step",
}


def subject_ref(kind: str, given: Any, settings: Settings) -> SubjectRef:
    """`given` is a built-in subject's name, a REF, or the subject itself."""
    if isinstance(given, str):
        name, target = short_name(given), BUILT_IN.get(given, given)
    else:
        name, target = getattr(given, "__name__", type(given).__name__), given
    # The built-in kernel is also held to the laws that are opt-in for everyone else.
    is_our_kernel = kind != "calculator" and _module_of(given).startswith("roofproof.impl.")
    if is_our_kernel:
        settings = dataclasses.replace(settings, any_shape=True, tight=True)
    lacks_triton = is_our_kernel and importlib.util.find_spec("triton") is None
    unavailable = "Triton is not installed: it is for Linux only" if lacks_triton else None
    return SubjectRef(kind, name, target, settings, unavailable=unavailable)


def own_known_failures(given: Any) -> str | None:
    """The file in which a built-in calculator lists its departures. It excuses nobody else."""
    module = _module_of(given)
    if module == BUILT_IN[EXACT] or (isinstance(given, str) and given == COURSE):
        return str(resources.files(module) / "known_failures.toml")
    return None


def short_name(reference: str) -> str:
    return Path(reference).name.removesuffix(".py").replace(".py:", ":")


def _module_of(given: Any) -> str:
    if isinstance(given, str):
        return BUILT_IN.get(given, given).partition(":")[0]
    return str(getattr(given, "__module__", None) or getattr(given, "__name__", ""))

"""From a user's options to a request. `check`, `law_tests` and the plug-in all start here."""

import dataclasses
import functools
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from roofproof.compat.devices import choose_device
from roofproof.configs import load_configs
from roofproof.properties.harness.declaration import Law, laws_in
from roofproof.properties.harness.known import KnownFailure, read_known_failures
from roofproof.properties.harness.plan import GivenModel, Request, SubjectRef
from roofproof.properties.harness.settings import PROFILES, Settings
from roofproof.spec.arguments import amount, choice
from roofproof.subjects import COURSE, EXACT, TRITON, own_known_failures, subject_ref

LAW_PACKAGES = ("roofproof.properties", "roofproof.golden")
FAILURES_FOLDER = str(Path(".roofproof", "failures"))
BUILT_IN_PARTS = "roofproof"  # the subject of the laws that take none


@functools.cache
def all_laws() -> dict[str, Law]:
    return laws_in(*LAW_PACKAGES)


def read_request(
    *,
    calculator: Any = None,
    kernel: Any = None,
    paged_kernel: Any = None,
    laws: Iterable[str] = (),
    models: Iterable[str] = (),
    known_failures: str | None = None,
    tolerance: float = 0.0,
    profile: str = "quick",
    seed: int = 0,
    any_shape: bool = False,
    tight: bool = False,
    device: str | None = None,
    timeout: float | None = None,
    failures_folder: str | None = FAILURES_FOLDER,
) -> Request:
    """With no subject named, it is everything built in. `models` alone check the exact one."""
    configs = {name: config for model in models for name, config in load_configs(model).items()}
    settings = Settings(
        profile=choice("profile", profile, PROFILES),
        seed=seed,
        tolerance=tolerance,
        any_shape=any_shape,
        tight=tight,
        device=choose_device(device),
        timeout=None if timeout is None else amount("timeout", timeout, positive=True, maximum=1e6),
        failures_folder=failures_folder,
    )
    wanted = {choice("law", name.removeprefix("test_"), all_laws()) for name in laws}
    known = _known_in(known_failures)

    def subject(kind: str, given: Any) -> SubjectRef:
        excused = _known_in(own_known_failures(given)) | known
        return dataclasses.replace(subject_ref(kind, given, settings), known_failures=excused)

    calculator = EXACT if configs and calculator is None else calculator
    named = {"calculator": calculator, "kernel": kernel, "paged_kernel": paged_kernel}
    subjects = [subject(kind, given) for kind, given in named.items() if given is not None] or [
        subject("calculator", EXACT),
        subject("calculator", COURSE),
        subject("kernel", TRITON),
        SubjectRef(None, BUILT_IN_PARTS, None, settings, known),
    ]
    return Request(
        subjects,
        [law for law in all_laws().values() if law.name in wanted or not wanted],
        [GivenModel(*each) for each in configs.items()],
    )


def _known_in(file: str | None) -> dict[str, KnownFailure]:
    return read_known_failures(file, all_laws()) if file else {}

"""The laws, in your own pytest suite.

from roofproof.testing import law_tests
import mycalc

test_mycalc = law_tests(calculator=mycalc)
"""

import os
from collections.abc import Callable, Collection
from typing import Any

import pytest

from roofproof.checking.request import FAILURES_FOLDER, Request, all_laws, law_names
from roofproof.checking.subjects import subjects_of, trials_of
from roofproof.configs import load_configs
from roofproof.plugin import conclude
from roofproof.properties.harness.declaration import Law
from roofproof.properties.harness.kernel import prepare_device
from roofproof.properties.harness.runner import GivenModel, run_law
from roofproof.properties.harness.settings import PROFILES, Settings
from roofproof.properties.harness.subject import Subject
from roofproof.spec.arguments import amount, choice, count
from roofproof.spec.errors import BadInputError

__all__ = ["law_tests"]
_Path = str | os.PathLike[str]


def law_tests(
    *,
    calculator: Any = None,
    kernel: Any = None,
    paged_kernel: Any = None,
    laws: str | Collection[str] = (),
    models: _Path | Collection[_Path] = (),
    known_failures: _Path | None = None,
    tolerance: float = 0.0,
    profile: str = "quick",
    seed: int = 0,
    any_shape: bool = False,
    tight: bool = False,
    device: str | None = None,
    timeout: float | None = None,
) -> Callable[..., None]:
    """A test function with a case for each law. Give it a name that starts with `test_`.

    A subject is the object itself, or a REF as `check` takes it. The options are those of `check`,
    with `tolerance` as a fraction: 0.02 is 2%.
    """
    given = {"calculator": calculator, "kernel": kernel, "paged_kernel": paged_kernel}
    named = {kind: subject for kind, subject in given.items() if subject is not None}
    if not named:
        raise BadInputError("law_tests needs a calculator, a kernel or a paged_kernel")
    settings = Settings(
        profile=choice("profile", profile, PROFILES),
        seed=count("seed", seed, minimum=0),
        tolerance=amount("tolerance, a fraction,", tolerance, maximum=1),
        any_shape=any_shape,
        tight=tight,
        device="cpu" if named.keys() == {"calculator"} else prepare_device(device),
        timeout=None if timeout is None else amount("timeout", timeout, positive=True),
        failures_folder=FAILURES_FOLDER,
    )
    paths = [os.fspath(m) for m in ([models] if isinstance(models, str | os.PathLike) else models)]
    configs = {name: config for path in paths for name, config in load_configs(path).items()}
    known = None if known_failures is None else os.fspath(known_failures)
    request = Request(
        settings, named, configs, law_names([laws] if isinstance(laws, str) else laws), known
    )
    subjects = subjects_of(request)
    trials = [
        (law, *each) for law in all_laws().values() for each in trials_of(law, request, subjects)
    ]
    if all(subject.why_skipped(law.needs) for law, subject, _ in trials):
        raise BadInputError("none of the laws asked for can run on that subject")
    ids = [law.name + (f"-{model.name}" if model else "") for law, _, model in trials]

    @pytest.mark.parametrize(("law", "subject", "model"), trials, ids=ids)
    def test(law: Law, subject: Subject, model: GivenModel | None) -> None:
        conclude(run_law(law, subject, model))

    return test

"""The laws, in your own pytest suite.

from roofproof.testing import law_tests
import mycalc

test_mycalc = law_tests(calculator=mycalc)
"""

import contextlib
import os
from collections.abc import Callable, Collection
from typing import Any

import pytest

from roofproof.plugin import conclude
from roofproof.properties.harness.isolation import Runner, can_run
from roofproof.properties.harness.plan import Trial, plan
from roofproof.properties.harness.worker import in_a_worker
from roofproof.request import read_request
from roofproof.spec.arguments import amount, count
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
    with `tolerance` as a fraction: 0.02 is 2%. Triton's interpreter is only ever switched on in a
    worker process, so Triton and the environment are left as they were.
    """
    if calculator is None and kernel is None and paged_kernel is None:
        raise BadInputError("law_tests needs a calculator, a kernel or a paged_kernel")
    paths = [models] if isinstance(models, str | os.PathLike) else models
    request = read_request(
        calculator=calculator,
        kernel=kernel,
        paged_kernel=paged_kernel,
        laws=[laws] if isinstance(laws, str) else laws,
        models=[os.fspath(path) for path in paths],
        known_failures=None if known_failures is None else os.fspath(known_failures),
        tolerance=amount("tolerance, a fraction,", tolerance, maximum=1),
        profile=profile,
        seed=count("seed", seed, minimum=0),
        any_shape=any_shape,
        tight=tight,
        device="cpu" if kernel is None and paged_kernel is None else device,
        timeout=timeout,
    )
    trials, runner = plan(request), Runner(request.device, in_pytest=True)
    if not in_a_worker():  # a worker may import this test module, for a kernel that is in it
        with contextlib.closing(runner):
            able = [runner.call(each, can_run, each, request.laws) for each in request.subjects]
        if not any(able):
            raise BadInputError("none of the laws asked for can run on that subject")
    ids = [each.law.name + (f"-{each.model.name}" if each.model else "") for each in trials]

    @pytest.mark.parametrize("planned", trials, ids=ids)
    def test(planned: Trial, request: pytest.FixtureRequest) -> None:
        request.node.parent.addfinalizer(runner.close)
        conclude(runner.run(planned))

    return test

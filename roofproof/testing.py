"""The laws in your own pytest suite, and what you need to write laws of your own.

from roofproof.testing import law_tests
import mycalc

test_mycalc = law_tests(calculator=mycalc)
"""

import contextlib
import os
from collections.abc import Callable, Collection
from types import ModuleType
from typing import Any

import pytest

from roofproof.commands import check
from roofproof.harness.declaring.law import law
from roofproof.harness.errors import require
from roofproof.harness.running.plan import Trial
from roofproof.harness.workers.isolation import why_not
from roofproof.harness.workers.worker import in_a_worker
from roofproof.properties import oracles
from roofproof.properties.strategies.configs import configs
from roofproof.properties.strategies.recipes import recipes
from roofproof.properties.strategies.scenarios import scenarios
from roofproof.properties.strategies.workloads import (
    any_lengths,
    batches,
    bit_widths,
    degrees,
    gpus,
    head_degrees,
    lengths,
    ranks,
    split_lengths,
)
from roofproof.pytest_run import PytestRun
from roofproof.spec.arguments import amount, count, flag
from roofproof.spec.attention.supports import supports
from roofproof.spec.errors import BadInputError

__all__ = [
    "any_lengths",
    "batches",
    "bit_widths",
    "configs",
    "degrees",
    "gpus",
    "head_degrees",
    "law",
    "law_tests",
    "lengths",
    "oracles",
    "ranks",
    "recipes",
    "require",
    "scenarios",
    "split_lengths",
    "supports",
]
_Path = str | os.PathLike[str]


def law_tests(
    *,
    calculator: Any = None,
    kernel: Any = None,
    paged_kernel: Any = None,
    attention: Any = None,
    laws: str | Collection[str] = (),
    extra_laws: _Path | Collection[_Path] = (),
    models: _Path | Collection[_Path] = (),
    families: str | Collection[str] = (),
    known_failures: _Path | None = None,
    write_known: _Path | None = None,
    strict: bool = False,
    summary: _Path | None = None,
    tolerance: float = 0.0,
    profile: str = "quick",
    seed: int | str = 0,
    any_shape: bool = False,
    tight: bool = False,
    vllm: bool = False,
    device: str | None = None,
    timeout: float | None = None,
) -> Callable[..., None]:
    """A test function with a case for each law. Give it a name that starts with `test_`.

    A subject is the object itself, or a REF as `check` takes it. The options are those of `check`,
    with `tolerance` as a fraction: 0.02 is 2%. Triton's interpreter is only ever switched on in a
    worker process, so Triton and the environment are left as they were.
    """
    kernels = {"kernel": kernel, "paged_kernel": paged_kernel, "attention": attention}
    has_a_kernel = any(each is not None for each in kernels.values())
    if calculator is None and not has_a_kernel:
        raise BadInputError("law_tests needs a calculator, a kernel, a paged_kernel or attention")
    files = {"known_failures": known_failures, "write_known": write_known, "summary": summary}
    lists = {"laws": laws, "extra_laws": extra_laws, "models": models, "families": families}
    run = PytestRun(
        {
            "calculator": calculator,
            **kernels,
            **{name: file and os.fspath(file) for name, file in files.items()},
            **{name: _listed(given) for name, given in lists.items()},
            "strict": flag("strict", strict),
            "tolerance": amount("tolerance, a fraction,", tolerance, maximum=1),
            "profile": profile,
            "seed": check.seed(seed) if isinstance(seed, str) else count("seed", seed, minimum=0),
            "any_shape": any_shape,
            "tight": tight,
            "vllm": flag("vllm", vllm),
            "device": device if has_a_kernel else "cpu",
            "timeout": timeout,
        }
    )
    if not in_a_worker():  # a worker may import this test module, for a kernel that is in it
        _refuse_laws_that_cannot_run(run)
    ids = [each.law.name + (f"-{each.model.name}" if each.model else "") for each in run.trials]

    @pytest.mark.parametrize("planned", run.trials, ids=ids)
    def test(planned: Trial, request: pytest.FixtureRequest) -> None:
        request.node.parent.addfinalizer(run.runner.close)
        run.run(planned)

    return test


def _listed(given: Any) -> list[str]:
    one_or_more = [given] if isinstance(given, str | os.PathLike | ModuleType) else given
    return [
        each.__name__ if isinstance(each, ModuleType) else os.fspath(each) for each in one_or_more
    ]


def _refuse_laws_that_cannot_run(run: PytestRun) -> None:
    request = run.request
    with contextlib.closing(run.runner):
        found = [run.runner.call(each, why_not, each, request.laws) for each in request.subjects]
    reasons = {name: why for each in found for name, why in each.items() if why}
    able = {name for each in found for name, why in each.items() if not why}
    if not able:
        why = next(iter(reasons.values()))
        raise BadInputError(f"none of the laws asked for can run on that subject: {why}")
    for name in sorted({*request.named_laws} - able):
        raise BadInputError(f"the law {name} cannot run: {reasons[name]}")

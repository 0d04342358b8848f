"""The laws in your own pytest suite, and what you need to write laws of your own.

from roofproof.testing import law_tests
import mycalc

test_mycalc = law_tests(calculator=mycalc)

`with sanitize():` checks the Triton launches of any test.
"""

import contextlib
import inspect
from collections.abc import Callable
from typing import Any, TypeVar

import pytest

from roofproof.harness.declaring.law import law
from roofproof.harness.errors import require
from roofproof.harness.guard import in_a_worker
from roofproof.harness.options import OPTIONS, CheckOptions
from roofproof.harness.workers.runner import what_it_lacks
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
from roofproof.pytest_run import PlannedTrial, PytestRun, seed_of_the_session
from roofproof.sanitizing.block import SanitizerError, sanitize
from roofproof.spec.attention import supports as attention
from roofproof.spec.errors import BadInputError
from roofproof.spec.kinds import KINDS
from roofproof.spec.operators.declaration import read_declaration

__all__ = [
    "SanitizerError",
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
    "sanitize",
    "scenarios",
    "split_lengths",
    "supports",
]

_Function = TypeVar("_Function")


def supports(**keys: Any) -> Callable[[_Function], _Function]:
    """Declares what an operator or an attention kernel can do, as its `supports` attribute."""
    if not keys.keys() & {"inputs", "sizes"}:
        return attention.supports(**keys)
    read_declaration(keys)

    def declare(operator: Any) -> Any:
        operator.supports = keys
        return operator

    return declare


def law_tests(**options: Any) -> Callable[..., None]:
    """A test function with a case for each law. Give it a name that starts with `test_`.

    Name a subject by its kind: `calculator`, `attention`, `op`, `kernel` or `paged_kernel`. It is
    the object itself, or a REF as `check` takes it. The other keywords are the options of `check`,
    such as `laws`, `models`, `families`, `known_failures` and `strict`. `tolerance` is a fraction:
    0.02 is 2%.

    Triton's interpreter is only ever switched on in a worker process, so Triton and the
    environment are left as they were.
    """
    run = PytestRun(_read_options(options), is_in_a_test_file=True)
    if not in_a_worker():  # a worker may import this test module, for a kernel that is in it
        _refuse_laws_that_cannot_run(run)

    @pytest.mark.parametrize("planned", run.planned, ids=_test_id)
    def test(planned: PlannedTrial, request: pytest.FixtureRequest) -> None:
        request.node.parent.addfinalizer(run.runner.close)
        planned.run_as(request.node)

    return test


def _keywords_of_law_tests() -> inspect.Signature:
    """So that `help` lists them."""
    defaults = dict.fromkeys(KINDS) | CheckOptions().as_keywords()
    return inspect.Signature(
        [
            inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=default)
            for name, default in defaults.items()
            if name in KINDS or OPTIONS[name].in_pytest
        ]
    )


vars(law_tests)["__signature__"] = _keywords_of_law_tests()


def _read_options(keywords: dict[str, Any]) -> CheckOptions:
    inspect.signature(law_tests).bind(**keywords)  # raises TypeError for any other keyword
    seed = seed_of_the_session(keywords.get("seed"))
    options = CheckOptions.from_keywords(**keywords | {"seed": seed})
    if not options.subjects:
        raise BadInputError(
            f"law_tests needs a calculator or a kernel, as one of the keywords {', '.join(KINDS)}"
        )
    return options


def _test_id(planned: PlannedTrial) -> str:
    law, _, model = planned.trial
    return f"{law.name}-{model.name}" if model else law.name


def _refuse_laws_that_cannot_run(run: PytestRun) -> None:
    able, why_not = set(), {}
    with contextlib.closing(run.runner):
        for subject in run.request.subjects:
            laws = {
                each.law.name: each.law for each in run.request.trials if each.subject is subject
            }
            lacks = run.runner.call(subject, what_it_lacks, subject, list(laws.values()))
            for name, reason in lacks.items():
                if reason:
                    why_not[name] = reason
                else:
                    able.add(name)
    if not able:
        reason = next(iter(why_not.values()), "none applies to the models given")
        raise BadInputError(f"none of the laws asked for can run on that subject: {reason}")
    for name in run.request.expectations.named_laws:
        if name not in able:
            raise BadInputError(f"the law {name} cannot run: {why_not[name]}")

"""How near a calculator's training peak must be to a real one."""

from collections.abc import Callable, Mapping
from typing import Any

from roofproof.contracts.answers import CheckedDict
from roofproof.contracts.calculator import CalculatorSubject
from roofproof.harness.errors import (
    DeclinedError,
    DisagreementError,
    NotApplicableError,
    RefusedError,
    ViolationError,
    require,
)
from roofproof.spec.questions import Config

_DENSE, _ROUGH = 0.01, 0.03  # the second for experts, and for several GPUs
SLACK_BYTES = 2**18  # token ids, buffers and scalars, which matter only in a tiny model
_ONE_STEP = {"method": "full", "batch": 1, "seq_len": 16}


def assert_peak(
    calculator: CalculatorSubject,
    got: CheckedDict,
    want: int,
    *,
    is_rough: bool,
    or_else: Callable[[], int] | None = None,
) -> None:
    """`or_else` gives the peak under the CPU's autocast, which is accepted for experts.

    CUDA's differs there in one sum. A calculator that was near enough to the CPU's must not fail
    for that, so the tolerance runs from either.
    """
    try:
        calculator.assert_agrees(
            got["total"] - got["overhead"],
            want,
            "the real step peaks at",
            within=(_ROUGH if is_rough else _DENSE) * want + SLACK_BYTES,
            of="the total less the overhead",
            figure=got["total"],
        )
    except DisagreementError as error:
        if not or_else:
            raise
        try:
            assert_peak(calculator, got, or_else(), is_rough=is_rough)
        except DisagreementError:
            raise error from None


def if_covered(
    calculator: CalculatorSubject, config: Config, recipe: Mapping[str, Any], what: str
) -> CheckedDict:
    """The answer for a step that no calculator has to cover. It may raise anything to say so."""
    try:
        answer: CheckedDict = calculator.training_memory(config, **recipe)
    except (DeclinedError, ViolationError) as error:
        if isinstance(error, ViolationError) and not error.__cause__:
            raise
        raise NotApplicableError(f"it does not cover {what}") from None
    return answer


def master_step(
    calculator: CalculatorSubject, config: Config, recipe: Mapping[str, Any]
) -> CheckedDict:
    """The answer under precision="master", of a calculator that knows that name.

    One that does not may raise, or may treat the name as it treats any unknown one.
    """
    what = 'precision="master"'
    known = if_covered(calculator, config, {**recipe, **_ONE_STEP}, what)["bytes"]["total"]
    try:
        made_up = {**recipe, **_ONE_STEP, "precision": "no-such-precision"}
        unknown = if_covered(calculator, config, made_up, what)["bytes"]["total"]
    except NotApplicableError:
        unknown = None
    require(known != unknown, f"it takes {what} as it takes a made-up name")
    try:
        answer: CheckedDict = calculator.training_memory(config, **recipe)
    except (DeclinedError, RefusedError):
        raise NotApplicableError(f"it does not cover this step with {what}") from None
    return answer

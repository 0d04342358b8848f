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
from roofproof.properties import oracles
from roofproof.spec.questions import Config

DEEPEST_QUICK = 8  # layers; a real model's trace takes seconds
_DENSE, _ROUGH = 0.01, 0.03  # the second for experts, and for several GPUs
_SLACK_BYTES = 2**18  # token ids, buffers and scalars, which matter only in a tiny model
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
            within=(_ROUGH if is_rough else _DENSE) * want + _SLACK_BYTES,
            of="the total less the overhead",
        )
    except DisagreementError as error:
        if not or_else:
            raise
        try:
            assert_peak(calculator, got, or_else(), is_rough=is_rough)
        except DisagreementError:
            raise error from None


def require_quick_to_trace(calculator: CalculatorSubject, config: Config) -> None:
    shallow = oracles.text_config(config).num_hidden_layers <= DEEPEST_QUICK
    require(shallow or calculator.settings.profile != "quick", "a deep model needs --profile ci")


def if_covered(
    calculator: CalculatorSubject, config: Config, recipe: Mapping[str, Any], what: str
) -> CheckedDict:
    """The buckets of a step that no calculator has to cover. It may raise anything to say so."""
    try:
        buckets: CheckedDict = calculator.training_memory(config, **recipe)["bytes"]
    except (DeclinedError, ViolationError) as error:
        if isinstance(error, ViolationError) and not error.__cause__:
            raise
        raise NotApplicableError(f"it does not cover {what}") from None
    return buckets


def master_step(
    calculator: CalculatorSubject, config: Config, recipe: Mapping[str, Any]
) -> CheckedDict:
    """The buckets under precision="master", of a calculator that knows that name.

    One that does not may raise, or may treat the name as it treats any unknown one.
    """
    what = 'precision="master"'
    known = if_covered(calculator, config, {**recipe, **_ONE_STEP}, what)["total"]
    try:
        made_up = {**recipe, **_ONE_STEP, "precision": "no-such-precision"}
        unknown = if_covered(calculator, config, made_up, what)["total"]
    except NotApplicableError:
        unknown = None
    require(known != unknown, f"it takes {what} as it takes a made-up name")
    try:
        buckets: CheckedDict = calculator.training_memory(config, **recipe)["bytes"]
    except (DeclinedError, RefusedError):
        raise NotApplicableError(f"it does not cover this step with {what}") from None
    return buckets

"""A `training_flops` need answer only one of causal=True and causal=False."""

import functools

from roofproof.contracts.calculator import CalculatorSubject
from roofproof.harness.errors import DeclinedError, HungError, ViolationError, require
from roofproof.properties.calculator.conventions import Figure
from roofproof.properties.calculator.flop_counts import (
    ANY_TRAINING,
    HALVED_TRAINING,
    UNHALVED_TRAINING,
)
from roofproof.spec.questions import Config


def halved_if_it_can(calculator: CalculatorSubject, config: Config, tokens: int) -> Figure:
    if not calculator.takes("training_flops", "causal"):
        return ANY_TRAINING
    declines = functools.partial(_declines, calculator, config, tokens)
    if declines(HALVED_TRAINING) and not declines(UNHALVED_TRAINING):
        return UNHALVED_TRAINING
    return HALVED_TRAINING


def unhalved(calculator: CalculatorSubject, config: Config, tokens: int) -> Figure:
    declines = _declines(calculator, config, tokens, UNHALVED_TRAINING)
    require(not declines, f"{calculator.name} declines causal=False, and one convention is enough")
    return UNHALVED_TRAINING


def _declines(calculator: CalculatorSubject, config: Config, tokens: int, figure: Figure) -> bool:
    """Off the ledger, where a declined convention would read as a declined model."""
    try:
        figure.ask(calculator.off_the_ledger(figure.function), config, tokens)
    except DeclinedError:
        return True
    except HungError:
        raise
    except ViolationError:  # the law's own call will meet it again
        pass
    return False

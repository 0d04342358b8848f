"""A `training_flops` need answer only one of causal=True and causal=False."""

from roofproof.contracts.calculator import CalculatorSubject
from roofproof.harness.errors import DeclinedError, HungError, OutOfReachError, ViolationError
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
    if _answers_only(UNHALVED_TRAINING, HALVED_TRAINING, calculator, config, tokens):
        return UNHALVED_TRAINING
    return HALVED_TRAINING


def unhalved(calculator: CalculatorSubject, config: Config, tokens: int) -> Figure:
    if _answers_only(HALVED_TRAINING, UNHALVED_TRAINING, calculator, config, tokens):
        raise OutOfReachError(f"{calculator.name} counts only with causal halving")
    return UNHALVED_TRAINING


def _answers_only(
    one: Figure, other: Figure, calculator: CalculatorSubject, config: Config, tokens: int
) -> bool:
    def declines(figure: Figure) -> bool:
        try:
            figure.ask(calculator.off_the_ledger(figure.function), config, tokens)
        except DeclinedError:
            return True
        except HungError:
            raise
        except ViolationError:  # the law's own call will meet it again
            pass
        return False

    return declines(other) and not declines(one)

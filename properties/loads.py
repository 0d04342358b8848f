"""What the laws about serving share."""

from collections.abc import Callable
from typing import Any

from roofproof.properties.harness.calculator import Calculator
from roofproof.spec.questions import Config

ONE_CHAT = {"gpu": "h100", "context": 1000, "chats": 1}


def served_split(
    calculator: Calculator, config: Config, load: dict[str, Any], tp: int, pp: int = 1
) -> Any:
    """None for a split that the calculator refuses, or has no option for."""
    if pp > 1 and calculator.lacks("serving_memory(pp)"):
        return None
    return unless_refused(
        lambda: calculator.serving_memory(config, **load, tp=tp, **({"pp": pp} if pp > 1 else {}))
    )


def unless_refused(ask: Callable[[], Any]) -> Any:
    try:
        return ask()
    except AssertionError as error:
        if isinstance(error.__cause__, ValueError):
            return None
        raise


def offered_bytes(answer: Any) -> Any:
    return answer["cache_budget_bytes"] + answer["bytes"]["total"] - answer["bytes"]["kv_cache"]

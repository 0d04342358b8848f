"""What the laws about serving share."""

from typing import Any

from roofproof.properties.harness.calculator import CalculatorSubject
from roofproof.properties.harness.errors import RefusedError
from roofproof.spec.questions import Config

ONE_SEQUENCE = {"gpu": "h100", "context": 1000, "chats": 1}


def served_split(
    calculator: CalculatorSubject, config: Config, workload: dict[str, Any], tp: int, pp: int = 1
) -> Any:
    """None for a split that the calculator refuses, or has no option for."""
    if pp > 1 and calculator.lacks("serving_memory(pp)"):
        return None
    split = {"tp": tp, "pp": pp} if pp > 1 else {"tp": tp}
    try:
        return calculator.serving_memory(config, **workload, **split)
    except RefusedError:
        return None


def offered_bytes(answer: Any) -> Any:
    """The memory that one GPU offers, according to the answer."""
    return answer["cache_budget_bytes"] + answer["bytes"]["total"] - answer["bytes"]["kv_cache"]

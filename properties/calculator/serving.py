"""What the laws about serving and splitting share."""

from collections.abc import Callable
from typing import Any

from roofproof.properties import oracles
from roofproof.properties.harness.calculator import CalculatorSubject
from roofproof.properties.harness.errors import NotApplicableError, RefusedError, require
from roofproof.properties.strategies.configs import unquantized
from roofproof.spec.questions import Config

ONE_SEQUENCE = {"gpu": "h100", "context": 1000, "chats": 1}


class SplitRefusedError(NotApplicableError):
    pass


def asked_under_a_split(question: Callable[..., Any], config: Config, **arguments: Any) -> Any:
    """A subject may refuse a split, unless the model's own sizes say that it must run."""
    try:
        return question(config, **arguments)
    except RefusedError:
        if _must_run(config, arguments):
            raise
        raise SplitRefusedError("that split cannot run") from None


def _must_run(config: Config, arguments: dict[str, Any]) -> bool:
    """Engines differ on unusual degrees, on uneven stages, and on cutting quantized blocks."""
    tp, pp = arguments.get("tp", 1), arguments.get("pp", 1)
    if tp == pp == 1:
        return True
    if tp not in (1, 2, 4, 8) or pp > 8 or "quant" in arguments or config != unquantized(config):
        return False
    try:
        return not (oracles.dimensions(config).layers % pp or oracles.evenest_split(config) % tp)
    except NotApplicableError:
        return False


def served_split(
    calculator: CalculatorSubject, config: Config, workload: dict[str, Any], tp: int, pp: int = 1
) -> Any:
    """None for a split that the calculator rightly refuses, or has no option for."""
    if pp > 1 and calculator.lacks("serving_memory(pp)"):
        return None
    split = {"tp": tp, "pp": pp} if pp > 1 else {"tp": tp}
    try:
        return asked_under_a_split(calculator.serving_memory, config, **workload, **split)
    except SplitRefusedError:
        return None


def may_stop_short(max_context: int, config: Config, fits: Callable[[int], bool]) -> bool:
    """At the model's own limit, or anywhere if the cache stops growing at a size that fits."""
    if max_context == oracles.setting(config, "max_position_embeddings"):
        return True
    return oracles.cache_stops_growing(config) and fits((oracles.window(config) or 0) + 1)


def require_a_wide_dense_model(config: Config) -> None:
    """In such a model, norms, biases and scales are a negligible part of the weights."""
    is_wide = oracles.dimensions(config).hidden >= 4096 and not oracles.has_experts(config)
    require(is_wide, "it applies only to dense models at least 4,096 wide")


def offered_bytes(answer: Any) -> Any:
    """The memory that one GPU offers, according to the answer."""
    return answer["cache_budget_bytes"] + answer["bytes"]["total"] - answer["bytes"]["kv_cache"]

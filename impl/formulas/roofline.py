"""A pass takes as long as the slower of its arithmetic and its memory traffic."""

from collections.abc import Callable

from roofproof.impl.search import largest
from roofproof.spec.questions import Bound, Pass, PassTimes

_LONGEST_PROMPT = 2**30


def timed_pass(
    flops: int, traffic: int, peak_flops: float, bandwidth: float, link_seconds: float = 0
) -> Pass:
    floors: dict[Bound, float] = {
        "arithmetic": flops / peak_flops,
        "memory": traffic / bandwidth,
        "link": link_seconds,
    }
    bound = max(floors, key=floors.__getitem__)  # at the ridge itself, arithmetic
    return {
        "flops": flops,
        "bytes": traffic,
        "intensity": flops / traffic,
        "seconds": floors[bound],
        "bound": bound,
        "busy": floors["arithmetic"] / floors[bound],
    }


def first_bound_by_arithmetic(pass_of: Callable[[int], Pass]) -> int | None:
    """The fewest tokens that take a pass over the ridge, or None if none do."""
    last = largest(lambda tokens: pass_of(tokens)["bound"] != "arithmetic", _LONGEST_PROMPT)
    return last + 1 if last < _LONGEST_PROMPT else None


def summarize_passes(
    prefill_of: Callable[[int], Pass], prompt: int, decode: Pass, ridge: float, notes: list[str]
) -> PassTimes:
    prefill = prefill_of(prompt)
    return {
        "prefill": prefill,
        "decode": {"expected_seconds": decode["seconds"], **decode},
        "ridge": ridge,
        "tokens_per_second": 1 / decode["seconds"],
        "prefill_in_decode_steps": prefill["seconds"] / decode["seconds"],
        "first_arithmetic_prompt": first_bound_by_arithmetic(prefill_of),
        "notes": notes,
    }

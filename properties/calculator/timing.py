"""What the laws about time share."""

import math
from collections.abc import Mapping
from typing import Any

from roofproof.contracts.answers import CheckedDict
from roofproof.contracts.calculator import CalculatorSubject
from roofproof.harness.errors import ViolationError
from roofproof.properties.strategies.workloads import FORMAT_BITS
from roofproof.spec.cards import Card

PASSES = ("prefill", "decode")
_WITH_INT4 = ("turing", "ampere", "ampere-rtx", "ada")  # at twice their INT8 rate


def require_keys(answer: CheckedDict, *keys: str) -> None:
    """Call it last, so that an answer which lacks one of these is still judged on the rest."""
    for key in keys:
        answer[key]


def bound_of(one_pass: CheckedDict) -> str:
    """Arithmetic is also called compute."""
    return "arithmetic" if one_pass["bound"] == "compute" else str(one_pass["bound"])


def assert_rates_follow(calculator: CalculatorSubject, times: CheckedDict) -> None:
    prefill, decode = (times[name]["seconds"] for name in PASSES)
    if not min(prefill, decode) > 0:
        raise ViolationError("a pass takes no time")
    for key, want in (
        ("tokens_per_second", 1 / decode),
        ("prefill_in_decode_steps", prefill / decode),
    ):
        if key in times:
            calculator.assert_agrees(times[key], want, "its times give", of=key)


def assert_times_follow(
    calculator: CalculatorSubject, times: CheckedDict, card: Card, options: Mapping[str, Any]
) -> None:
    """Judges each derived figure that the answer has, from its own FLOPs and bytes."""
    fastest = _fastest_peak(card, options)
    if "ridge" in times:
        lowest, highest = card.peak_flops / card.bandwidth, fastest / card.bandwidth
        calculator.assert_agrees(
            times["ridge"], lowest, f"the {card.name}'s is", up_to=highest, of="the ridge"
        )
    for name in PASSES:
        _assert_pass_follows(calculator, name, times[name], card, fastest, "tp" in options)
    assert_rates_follow(calculator, times)


def _fastest_peak(card: Card, options: Mapping[str, Any]) -> float:
    """Attention over a narrow cache may run at that width, whatever the weights are."""
    weights = options.get("bits") or FORMAT_BITS.get(options.get("quant", ""), 16)
    narrowest = min(weights, options.get("kv_bits", 16))
    if narrowest > 8:
        return card.peak_flops
    int8 = card.int8_tops or 2 * card.bf16_tflops
    rates = [card.fp8_tflops or 0, int8]
    if narrowest < 8:
        rates += [card.fp4_tflops or 0, 2 * int8 if card.architecture in _WITH_INT4 else 0]
    return 1e12 * max(rates)


def _assert_pass_follows(
    calculator: CalculatorSubject,
    name: str,
    got: CheckedDict,
    card: Card,
    fastest: float,
    is_split: bool,
) -> None:
    if not min(got["flops"], got["bytes"]) > 0:
        raise ViolationError(f"the {name} does no work")
    memory = got["bytes"] / card.bandwidth
    least, most = got["flops"] / fastest, got["flops"] / card.peak_flops  # for the arithmetic
    longest = math.inf if is_split else max(most, memory)  # the link's time is a convention
    seconds, intensity = got["seconds"], got["flops"] / got["bytes"]
    calculator.assert_agrees(
        seconds, max(least, memory), "its floors give", up_to=longest, of=f"the {name}'s seconds"
    )
    for key, low, high in (
        ("intensity", intensity, intensity),
        ("busy", least / seconds, most / seconds),
    ):
        if key in got:
            calculator.assert_agrees(
                got[key], low, "its floors give", up_to=high, of=f"the {name}'s {key}"
            )
    bounds = {"arithmetic": most >= memory, "memory": memory >= least, "link": is_split}
    if "bound" in got and not bounds.get(bound_of(got)):
        possible = " or ".join(bound for bound in bounds if bounds[bound])
        raise ViolationError(f"the {name} is bound by {possible}, not {got['bound']!r}")

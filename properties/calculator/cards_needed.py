"""Holds `cards_needed` against the same calculator's answers for each split."""

import functools
from typing import Any

from roofproof.contracts.calculator import CalculatorSubject
from roofproof.harness.errors import ViolationError
from roofproof.properties import oracles
from roofproof.properties.calculator.serving import (
    is_clamped,
    offered_bytes,
    serve,
    served_split,
    unless_it_raises,
)
from roofproof.properties.strategies.workloads import divisors
from roofproof.spec.cards import find_card
from roofproof.spec.questions import Config
from roofproof.text import counted

Workload = dict[str, Any]

NODE = 8  # GPUs
_REPLICAS = 4


def assert_cards_suffice(calculator: CalculatorSubject, config: Config, workload: Workload) -> None:
    got = serve(calculator, config, **workload)
    needed = got["cards_needed"]
    if needed is not None and needed < 1:
        raise ViolationError("the workload is said to need no GPU")
    if calculator.lacks("serving_memory(tp)"):
        _assert_pooled(got, needed, find_card(workload["gpu"]).nominal_bytes)
        return

    @functools.cache
    def fits(tp: int, pp: int = 1) -> bool:
        return _fits_split(calculator, config, workload, tp, pp)

    def fits_on(gpus: int) -> bool:
        return any(fits(tp, gpus // tp) for tp in divisors(gpus))

    def fits_usually(gpus: int) -> bool:
        return _is_usual(gpus) and _fits_the_usual_split(calculator, config, workload, gpus)

    if needed is None:
        if fitting := [gpus for gpus in (1, 2, 4, NODE) if fits(gpus)]:
            raise _too_many(needed, min(fitting))
        return
    needed = int(needed)
    if not (fits(needed) or fits_on(needed)):
        splits = "tp" if calculator.lacks("serving_memory(pp)") else "tp and pp"
        raise ViolationError(
            f"the workload does not fit on the {needed} GPUs that it needs, under any {splits}"
        )

    # For each search that could have given that count, the fewer GPUs that it would have taken.
    half, is_a_power = needed // 2, needed.bit_count() == 1
    missed = []
    if fits(needed):  # over tp alone
        fewer = {half} if is_a_power or _is_usual(needed) else {needed - 1, half}
        missed.append([gpus for gpus in fewer - {0} if fits(gpus)])
    if _is_usual(needed) and (fits_usually(needed) or not fits(needed)):  # over whole nodes
        fewer = {half} if is_a_power else {needed - NODE, half}
        missed.append([gpus for gpus in fewer - {0} if fits_usually(gpus)])
    if not missed:  # over every split
        missed.append([gpus for gpus in (needed - 1, half) if fits_on(gpus)])
    if all(missed):
        raise _too_many(needed, min(missed[0]))


def assert_replicas_are_counted(
    calculator: CalculatorSubject, config: Config, workload: Workload
) -> None:
    """Under `dp`, it counts every replica's GPUs, or ignores `dp` as it does the other splits."""
    if calculator.lacks("serving_memory(dp)") or oracles.has_experts(config):
        return  # replicas may share their experts
    everyone = workload | {"chats": _REPLICAS * workload["chats"]}
    answer = unless_it_raises(serve, calculator, config, **everyone, dp=_REPLICAS)
    if not answer:
        return
    got = answer["cards_needed"]
    one, unsplit = (serve(calculator, config, **w)["cards_needed"] for w in (workload, everyone))
    if not (got and one) or got == unsplit:
        return
    least = _REPLICAS * one
    if got < least:
        raise ViolationError(
            f"{everyone['chats']:,} sequences with dp={_REPLICAS} are said to need "
            f"{counted(got, 'GPU')}, but each replica's share needs {one}"
        )
    # A replica may have more overhead than a lone server, so more GPUs are not wrong as such.
    if got > least and _fits_split(calculator, config, everyone | {"dp": _REPLICAS}, int(one), 1):
        raise _too_many(got, least)


def _assert_pooled(answer: Any, needed: int | None, nominal: int) -> None:
    """With no `tp`, the GPUs pool their memory. A clamped budget hides how much each offers."""
    total, offered = answer["bytes"]["total"], offered_bytes(answer)
    least, most = (0.75 * nominal, nominal) if is_clamped(answer) else (offered, offered)
    if needed is not None and total > needed * most:
        raise ViolationError(f"the workload does not fit on the {needed} GPUs that it needs")
    fewer = NODE if needed is None else needed - 1
    if total <= fewer * least:
        raise _too_many(needed, fewer)


def _too_many(needed: int | None, enough: int) -> ViolationError:
    gpus = counted(enough, "GPU")
    return ViolationError(f"the workload fits on {gpus}, but is said to need {needed}")


def _is_usual(gpus: int) -> bool:
    return gpus in (1, 2, 4) or gpus % NODE == 0


def _fits_the_usual_split(
    calculator: CalculatorSubject, config: Config, workload: Workload, gpus: int
) -> bool:
    for tp in (NODE, 4, 2, 1):
        if tp <= gpus and (answer := served_split(calculator, config, workload, tp, gpus // tp)):
            return bool(answer["fits"])
    return False


def _fits_split(
    calculator: CalculatorSubject, config: Config, workload: Workload, tp: int, pp: int
) -> bool:
    answer = served_split(calculator, config, workload, tp, pp)
    return bool(answer and answer["fits"])

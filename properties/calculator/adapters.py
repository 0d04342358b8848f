"""The field's conventions for all-linear on a model with experts, and which a calculator follows.

peft adapts the stacked experts of some families and passes over those of others, and older
transformers had a matrix for each expert. So a calculator is first asked about a few fixed models,
the probes. Each answer rules out the conventions that cannot give it. One that no remaining
convention gives rules out nothing: it is a bug, which the laws will find. Every example must then
agree with a convention that remains.
"""

from collections.abc import Sequence
from enum import Enum

from roofproof.contracts.calculator import CalculatorSubject
from roofproof.harness.errors import (
    DeclinedError,
    HungError,
    NotApplicableError,
    OracleError,
    ViolationError,
)
from roofproof.properties import oracles
from roofproof.properties.oracles.adapters import peft_refuses_all_linear
from roofproof.properties.strategies.families import FAMILIES
from roofproof.properties.strategies.production import language_model
from roofproof.spec.questions import Config

DEFAULT_RANK = 16
_FIRST_PROBE = "qwen2_moe"  # every convention gives it another count
_COUNTS_OF_EXPERTS = {"num_experts", "num_local_experts", "n_routed_experts"}
# These never had a gate matrix and an up matrix, so "each matrix" may mean the fused one.
_FUSED_IN_CHECKPOINTS = ("gpt_oss", "llama4_text", "qwen3_vl_moe_text", "gemma4_text")


class OnExperts(Enum):
    PEFT = "adapters on experts where peft's all-linear puts them"
    SEPARATE = "an adapter on each matrix of each expert"
    FUSED = "an adapter on each expert's fused gate and up matrices, and one on its down matrix"
    NONE = "no adapters on routed experts"
    ATTENTION = "adapters on attention alone in a model with experts"


def assert_adapters(
    calculator: CalculatorSubject,
    question: str,
    got: float,
    config: Config,
    rank: int,
    by_peft: int | None = None,
) -> None:
    """`got` is for all-linear. `by_peft` is peft's count, if that is known already."""
    convention, want = nearest_count(calculator, question, got, config, rank, by_peft)
    source = "peft trains" if convention is OnExperts.PEFT else f"{convention.value} would take"
    of = "the adapters" if question == "training_memory" else ""
    calculator.assert_agrees(got, want, source, of=of)
    followed = conventions_of(calculator, question)
    is_known = len(followed) < len(OnExperts)
    if oracles.has_experts(config) and (is_known or calculator.model_name):
        calculator.note_convention(question, (followed[0] if is_known else convention).value)


def nearest_count(
    calculator: CalculatorSubject,
    question: str,
    got: float,
    config: Config,
    rank: int,
    by_peft: int | None = None,
) -> tuple[OnExperts, int]:
    """Under the conventions that the calculator may still be following."""
    conventions = conventions_of(calculator, question)
    if conventions != [OnExperts.PEFT] and not oracles.has_experts(config):
        conventions = [OnExperts.PEFT]
    counts = [(each, n) for each in conventions for n in _counts(each, config, rank, by_peft)]
    return min(counts, key=lambda each: abs(each[1] - got))


def conventions_of(calculator: CalculatorSubject, question: str) -> Sequence[OnExperts]:
    key = (OnExperts, question)
    if key not in calculator.probed:
        remaining = list(OnExperts)
        for family in dict.fromkeys([_FIRST_PROBE, *FAMILIES]):
            config = language_model(family)
            if len(remaining) > 1 and config.keys() & _COUNTS_OF_EXPERTS:
                shallow = {"num_hidden_layers": 4} if "num_hidden_layers" in config else {}
                remaining = _that_fit(calculator, question, config | shallow, remaining)
        calculator.probed[key] = remaining
    conventions: Sequence[OnExperts] = calculator.probed[key]
    return conventions


def _that_fit(
    calculator: CalculatorSubject, question: str, probe: Config, conventions: list[OnExperts]
) -> list[OnExperts]:
    ask, slack = calculator.off_the_ledger(question), calculator.settings.tolerance
    try:
        if question == "lora_parameters":
            got = ask(probe, DEFAULT_RANK)
        else:
            got = ask(probe, method="lora", batch=1, seq_len=16)["adapter_parameters"]
        fitting = [
            each
            for each in conventions
            if any(abs(got - n) <= slack * n for n in _counts(each, probe, DEFAULT_RANK))
        ]
    except HungError:
        raise
    except (DeclinedError, ViolationError, NotApplicableError, OracleError):
        return conventions
    return fitting or conventions


def _counts(
    convention: OnExperts, config: Config, rank: int, by_peft: int | None = None
) -> list[int]:
    """Mostly one. Whether a router was a Linear, and so was adapted, went by the family."""
    if convention is OnExperts.PEFT and (by_peft or not peft_refuses_all_linear(config)):
        return [by_peft or oracles.adapter_parameters(config, rank)]
    sites = oracles.adapter_sites(config)
    if convention is OnExperts.ATTENTION:
        counts = [sites.mixers]
        if not sites.fused_experts:  # the config has experts, but no layer that uses them
            counts.append(sites.mixers + sites.other_matrices)
    else:
        separate = [sites.separate_experts]
        if oracles.text_config(config).model_type in _FUSED_IN_CHECKPOINTS:
            separate.append(sites.fused_experts)
        on_experts = {OnExperts.SEPARATE: separate, OnExperts.FUSED: [sites.fused_experts]}
        counts = [
            sites.mixers + sites.other_matrices + experts + routers
            for experts in on_experts.get(convention, [0])
            for routers in (0, sites.routers)
        ]
    # Where peft refuses a matrix, a calculator may count it or leave it out.
    return [rank * (count - left_out) for count in counts for left_out in {0, sites.refused}]

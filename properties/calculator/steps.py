"""Compares a calculator's answer for one training step with a trace, live or recorded."""

import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple, NoReturn

from roofproof.contracts.answers import CheckedDict
from roofproof.contracts.calculator import Band, CalculatorSubject
from roofproof.harness.errors import (
    DeclinedError,
    NotApplicableError,
    RaisedError,
    RefusedError,
)
from roofproof.properties import oracles
from roofproof.properties.calculator.adapters import (
    DEFAULT_RANK,
    OnExperts,
    assert_adapters,
    conventions_of,
    nearest_count,
)
from roofproof.properties.calculator.peaks import SLACK_BYTES, assert_peak, master_step
from roofproof.properties.oracles import steps
from roofproof.properties.oracles.adapters import peft_refuses_all_linear
from roofproof.properties.oracles.steps import Traced
from roofproof.properties.strategies.production import UNTRACED_OPTIONS
from roofproof.properties.strategies.recipes import DENSE, TRAINED
from roofproof.spec.questions import TRAINING_BUCKETS, Config
from roofproof.spec.recipe import ALL_LINEAR

Step = Mapping[str, Any]

_QUESTION = "training_memory"
_REQUIRED = {"method", "batch", "seq_len"}
_UNTRACED = {name for option in UNTRACED_OPTIONS for name in option}
_NEAR = 0.01  # for the state and the weights, of which step counters and padding are a small part


class Recorded(NamedTuple):
    traced: Traced | None  # None if peft cannot run the step
    cpu_autocast_peak: int | None  # for experts, where it differs by more than a little
    adapters_of_rank_one: int | None  # for all-linear


class _Answered(NamedTuple):
    step: Step  # as it was asked in the end
    answer: CheckedDict
    recorded: Recorded | None  # if the recording is of that step


def live_step(calculator: CalculatorSubject, config: Config, step: Step) -> Step:
    """With only the options that the calculator covers, and at a length that the model can run."""
    step = _without_declined_options(calculator, config, calculator.options_taken(_QUESTION, step))
    if config.get("model_type") in TRAINED:  # these can run any length, so no model need be built
        return step
    return steps.cut_to_fit(config, step)


def assert_peak_of(
    calculator: CalculatorSubject, config: Config, step: Step, recorded: Recorded | None = None
) -> None:
    step, answer, recorded = _answered(calculator, config, step, recorded)
    if step.get("degree", 1) > 1:
        why = "transformers has no context parallelism of its own to trace"
        _step_aside(calculator, why, ["degree"], ["bytes.total"])
    real = _trace(calculator, config, step, recorded)
    peak = real.peak
    if more := _adapters_beyond_pefts(calculator, config, step, answer, real):
        # In the loss, an adapter holds its weights and its optimizer state, and nothing else.
        if not real.peaks_in_the_loss or step.keys() - {*_REQUIRED, "rank"}:
            why = "peft cannot be made to put its adapters where this calculator does"
            _step_aside(calculator, why, ["rank"], ["bytes.total"])
        peak += more * (real.state - real.weights - real.gradients) // real.trained_parameters
    is_sharded = step.get("gpus", 1) > 1 and step.get("precision") != "master"
    assert_peak(
        calculator,
        answer["bytes"],
        peak,
        is_rough=is_sharded or oracles.text_config(config).model_type not in DENSE,
        or_else=_on_a_cpu(config, step, recorded),
    )


def assert_state_of(
    calculator: CalculatorSubject, config: Config, step: Step, recorded: Recorded | None = None
) -> None:
    """The adapters, the weights and the state: each of them that the answer has."""
    step, answer, recorded = _answered(calculator, config, step, recorded)
    if "adapter_parameters" in answer:
        _assert_adapters(calculator, config, step, answer, recorded)
    real = _trace(calculator, config, step, recorded)
    if "bytes" in answer and "weights" in answer["bytes"]:
        _assert_weights(calculator, step, answer["bytes"], real)

    more = _adapters_beyond_pefts(calculator, config, step, answer, real)
    states = [real.state + more * (real.state - real.weights) // real.trained_parameters]
    if step.get("gpus", step.get("degree", 1)) > 1 and step.get("sharding", "ddp") == "ddp":
        states.append(states[0] + real.gradients)  # with DDP's buckets
    if step.get("precision", "bf16") != "bf16":
        states += [each + real.weights // 2 for each in states]  # with a bf16 copy of the weights
    _assert_near_one_of(calculator, answer["state_bytes"], states, "the state")


def require_that_peft_runs(calculator: CalculatorSubject, config: Config, step: Step) -> None:
    if _is_all_linear(step) and peft_refuses_all_linear(config):
        why = "peft refuses all-linear for this family, since it will not adapt Mamba's out_proj"
        _step_aside(calculator, why, ["rank"], ["bytes.total", "bytes.weights", "state_bytes"])


def follows_peft(calculator: CalculatorSubject, config: Config) -> bool:
    """Whether it puts its adapters on this model's experts, if it has any, where peft does."""
    has_experts = oracles.has_experts(config)
    return not has_experts or OnExperts.PEFT in conventions_of(calculator, _QUESTION)


def _without_declined_options(calculator: CalculatorSubject, config: Config, step: Step) -> Step:
    """So that one declined value does not leave the others in a step untried."""

    def is_answered(tried: Step) -> bool:
        try:
            calculator.training_memory(config, **tried)
        except DeclinedError:
            return False
        except RaisedError:  # the law's own call will judge that
            return True
        return True

    if len(step) < len(_REQUIRED) + 2 or is_answered(step):
        return step
    kept = {name: value for name, value in step.items() if name in _REQUIRED}
    if not is_answered(kept):
        return step
    for name in [name for name in step if name not in _REQUIRED]:
        if is_answered(kept | {name: step[name]}):
            kept[name] = step[name]
    return kept


def _answered(
    calculator: CalculatorSubject, config: Config, step: Step, recorded: Recorded | None
) -> _Answered:
    """One that declines an option in full fine-tuning is asked about that option under LoRA."""
    try:
        return _Answered(step, _ask(calculator, config, step), recorded)
    except DeclinedError:
        is_recorded_under_lora = recorded and config["model_type"] in TRAINED
        if step["method"] != "full" or step.keys() == _REQUIRED or is_recorded_under_lora:
            raise
    step = {**step, "method": "lora"}
    return _Answered(step, _ask(calculator, config, step), None)


def _ask(calculator: CalculatorSubject, config: Config, step: Step) -> CheckedDict:
    if step.get("precision") == "master":
        return master_step(calculator, config, step)
    try:
        answer: CheckedDict = calculator.training_memory(config, **step)
    except RefusedError as refusal:
        if "degree" not in step:
            raise
        raise DeclinedError(str(refusal)) from None  # some schemes cannot split some models
    return answer


def _trace(
    calculator: CalculatorSubject, config: Config, step: Step, recorded: Recorded | None
) -> Traced:
    require_that_peft_runs(calculator, config, step)
    if recorded and recorded.traced:
        return recorded.traced
    if oracles.setting(config, "cross_attention_layers"):
        _step_aside(calculator, "a step on text does not train its cross-attention layers")
    return steps.traced(config, _traceable(step))


def _traceable(step: Step) -> Step:
    return {name: value for name, value in step.items() if name not in _UNTRACED}


def _on_a_cpu(config: Config, step: Step, recorded: Recorded | None) -> Callable[[], int] | None:
    if recorded:
        peak = recorded.cpu_autocast_peak
        return (lambda: peak) if peak else None
    if not oracles.has_experts(config):
        return None
    return functools.partial(steps.peak_under_the_cpus_autocast, config, _traceable(step))


def _step_aside(
    calculator: CalculatorSubject,
    why: str,
    options: Sequence[str] = (),
    figures: Sequence[str] = (),
) -> NoReturn:
    """Ends the example, and says that nobody has an oracle for it."""
    calculator.has_no_oracle(_QUESTION, why, options, figures)
    raise NotApplicableError(why)


def _is_all_linear(step: Step) -> bool:
    return bool(step["method"] != "full" and step.get("targets", ALL_LINEAR) == ALL_LINEAR)


def _adapters_beyond_pefts(
    calculator: CalculatorSubject, config: Config, step: Step, answer: CheckedDict, real: Traced
) -> int:
    """How many more parameters its convention for experts gives. It may be negative."""
    if not _is_all_linear(step) or follows_peft(calculator, config):
        return 0
    got, rank = answer["adapter_parameters"], step.get("rank", DEFAULT_RANK)
    return nearest_count(calculator, _QUESTION, got, config, rank)[1] - real.trained_parameters


def _assert_adapters(
    calculator: CalculatorSubject,
    config: Config,
    step: Step,
    answer: CheckedDict,
    recorded: Recorded | None,
) -> None:
    if step["method"] == "full":
        # A full step has no adapters, so its option is tried on a LoRA step.
        try:
            answer = calculator.training_memory(config, **{**step, "method": "lora"})
        except (DeclinedError, RefusedError):
            if not answer["adapter_parameters"]:  # some give all the parameters that are trained
                calculator.assert_agrees(answer["adapter_parameters"], 0, "a full step has")
            return
    got = answer["adapter_parameters"]
    if "targets" in step:
        want = _trace(calculator, config, step, recorded).trained_parameters
        calculator.assert_agrees(got, want, "peft trains", of="the adapters")
        return
    rank, known = step.get("rank", DEFAULT_RANK), recorded.adapters_of_rank_one if recorded else 0
    assert_adapters(calculator, _QUESTION, got, config, rank, known and rank * known)


def _assert_weights(
    calculator: CalculatorSubject, step: Step, buckets: CheckedDict, real: Traced
) -> None:
    """A copy of the weights may count as weights or as something else, but it must count once."""
    got, counts = buckets["weights"], [real.weights, real.weights_at_the_peak]
    if step.get("precision", "bf16") != "bf16":  # with the bf16 copy, or with `master` apart
        counts += [real.weights * 3 // 2, real.weights // 2]
    is_gathered = step.get("sharding", "ddp") != "ddp" or step.get("precision") == "master"
    if is_gathered and all(abs(got - each) > _NEAR * each for each in counts):
        most = real.weights * (1 + step.get("gpus", 1))
        calculator.assert_agrees(
            got, min(counts), "its shard and a whole copy give", up_to=most, of="the weights"
        )
        why = "how many of FSDP's gathered layers count as weights is a calculator's own choice"
        calculator.has_no_oracle(_QUESTION, why, ["sharding"], ["bytes.weights"])
    else:
        _assert_near_one_of(calculator, got, counts, "the weights")
    has_a_choice = max(counts) > (1 + _NEAR) * min(counts)
    if has_a_choice and all(name in buckets for name in (*TRAINING_BUCKETS, "total")):
        parts = sum(buckets[name] for name in TRAINING_BUCKETS)
        calculator.assert_agrees(parts, buckets["total"], "its total is", of="its buckets' sum")


def _assert_near_one_of(
    calculator: CalculatorSubject, got: float, counts: list[int], of: str
) -> None:
    bands = (Band(count, count) for count in counts)
    within = _NEAR * min(counts, key=lambda each: abs(each - got)) + SLACK_BYTES
    calculator.assert_within_one_of(got, bands, "the real step holds", within=within, of=of)

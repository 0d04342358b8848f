"""What the laws ask of a calculator that follows vLLM, on recorded and on live answers alike."""

import inspect
from typing import Any

from roofproof.contracts.calculator import CalculatorSubject
from roofproof.harness.errors import (
    HungError,
    RefusedError,
    ViolationError,
    require,
)
from roofproof.properties.calculator.serving import SPLITS
from roofproof.properties.oracles.vllm import VllmAnswer, ask_vllm
from roofproof.spec.questions import Config

Options = dict[str, Any]
SHARE = 0.01  # by which a figure may miss vLLM's


def answer_of_vllm(config: Config, options: Options) -> VllmAnswer:
    """Only a refusal of the split is kept. One of another option may rest on the choice of
    kernels, which the oracle knows less well."""
    answer = ask_vllm(config, **options)
    if answer.refusal:
        unsplit = {name: value for name, value in options.items() if name not in SPLITS}
        refusal = answer.refusal if unsplit == options else ask_vllm(config, **unsplit).refusal
        require(not refusal, f"vLLM refuses an option other than the split: {refusal}")
    return answer


def require_its_options(calculator: CalculatorSubject, options: Options) -> None:
    for name in options:
        missing = calculator.lacks(f"serving_memory({name})")
        require(not missing, str(missing))


def served(calculator: CalculatorSubject, config: Config, options: Options) -> Any:
    require_its_options(calculator, options)
    given = {"chats": 1, **options}
    if "kv_bits" not in options and _defaults_to_a_16_bit_cache(calculator):
        try:
            return calculator.serving_memory(config, **given, kv_bits=None)
        except HungError:
            raise
        except ViolationError:
            pass  # it has no way to say "as the checkpoint has it", so its default is judged
    return calculator.serving_memory(config, **given)


def _defaults_to_a_16_bit_cache(calculator: CalculatorSubject) -> bool:
    """Such a calculator may still follow the checkpoint when it is given None."""
    try:
        parameter = inspect.signature(calculator.target.serving_memory).parameters.get("kv_bits")
    except ValueError:  # a compiled function may have no signature
        return False
    return parameter is not None and parameter.default == 16


def _served_if_it_runs(
    calculator: CalculatorSubject, config: Config, options: Options, vllm: VllmAnswer
) -> Any:
    require(not vllm.refusal, "vLLM refuses that split")
    try:
        return served(calculator, config, options)
    except RefusedError:
        require(not options.keys() & SPLITS, "a split that is refused has a law of its own")
        raise


def judge_weights(
    calculator: CalculatorSubject, config: Config, options: Options, vllm: VllmAnswer
) -> None:
    got = _served_if_it_runs(calculator, config, options, vllm)["bytes"]["weights"]
    _assert_is_a_tight_stages(calculator, got, vllm, "weight_bytes", "the weights")


def judge_startup_cache(
    calculator: CalculatorSubject, config: Config, options: Options, vllm: VllmAnswer
) -> None:
    got = _served_if_it_runs(calculator, config, options, vllm)["startup_cache_bytes"]
    _assert_is_a_tight_stages(calculator, got, vllm, "startup_cache_bytes", "the start-up cache")


def _assert_is_a_tight_stages(
    calculator: CalculatorSubject, got: float, vllm: VllmAnswer, figure: str, name: str
) -> None:
    """Which stage has the least room depends on activations, which have no oracle. It may be the
    one with the most weights, the most cache or the most of both, or the last, which samples."""
    candidates = [
        max(vllm.stages, key=lambda stage: stage.weight_bytes),
        max(vllm.stages, key=lambda stage: stage.startup_cache_bytes),
        max(vllm.stages, key=lambda stage: stage.weight_bytes + stage.startup_cache_bytes),
        vllm.stages[-1],
    ]
    want = min((getattr(stage, figure) for stage in candidates), key=lambda n: abs(n - got))
    calculator.assert_agrees(got, want, f"vLLM {vllm.release} has", within=SHARE * want, of=name)


def _cuts_a_gptq_group(config: Config, options: Options) -> bool:
    """vLLM checks this for other formats, but for GPTQ it rounds the groups down."""
    described = config.get("quantization_config") or {}
    group = described.get("group_size", -1) if described.get("quant_method") == "gptq" else -1
    width = config.get("text_config", config).get("intermediate_size") or 0
    return bool(group > 0 and width // options.get("tp", 1) % group)


def judge_split(
    calculator: CalculatorSubject, config: Config, options: Options, vllm: VllmAnswer
) -> None:
    split = ", ".join(f"{name}={options[name]}" for name in SPLITS if name in options)
    try:
        served(calculator, config, options)
    except RefusedError as error:
        if not vllm.refusal:
            require(not _cuts_a_gptq_group(config, options), "vLLM builds that, with wrong scales")
            raise ViolationError(f"vLLM {vllm.release} runs {split}, but {error}") from None
    else:
        if vllm.refusal:
            raise ViolationError(
                f"{calculator.name}.serving_memory accepts {split}; "
                f"vLLM {vllm.release} refuses it: {vllm.refusal}"
            )

"""Which training steps a model can run, and what the laws compare of one."""

import re
from collections.abc import Mapping
from typing import Any, NamedTuple

from roofproof.harness.errors import NotApplicableError
from roofproof.properties.oracles import peaks
from roofproof.properties.oracles.models import is_recurrent, setting, text_config
from roofproof.properties.oracles.trainee import needs_eager_attention
from roofproof.properties.oracles.weights import inventory, position_parameters
from roofproof.spec.questions import Config
from roofproof.spec.recipe import ALL_LINEAR, Recipe

_LONGEST_CHUNKED, _LONGEST_SCANNED = 32, 4  # Mamba's layers are traced token by token
_LONGEST_WITHOUT_SDPA = 128
# peft adapts their routers, and then fails in the forward pass. Those adapters are tiny, so the
# step is traced without them.
_ROUTER_RETURNS_A_TUPLE = ("phimoe", "llama4_text")


class Traced(NamedTuple):
    """In bytes on one GPU, but for the last."""

    peak: int
    peaks_in_the_loss: bool
    state: int
    weights: int  # between two steps, without the adapters
    weights_at_the_peak: int  # with those that FSDP has gathered
    gradients: int
    trained_parameters: int


def cut_to_fit(config: Config, recipe: Mapping[str, Any]) -> dict[str, Any]:
    """The recipe, at the nearest length where the trace stands for a step on any GPU kernels."""
    batch, seq_len = recipe["batch"], recipe["seq_len"]
    if is_recurrent(config):  # transformers' plain code holds far more per token than its kernels
        longest = _LONGEST_SCANNED if setting(config, "time_step_rank") else _LONGEST_CHUNKED
        return {**recipe, "batch": 1, "seq_len": min(seq_len, longest)}
    longest = _positions(config) or seq_len
    if needs_eager_attention(config) and not recipe.get("eager_attention"):
        # transformers keeps the scores, and other kernels do not. Short sequences have few.
        longest = min(longest, _LONGEST_WITHOUT_SDPA)
    if seq_len <= longest:
        return dict(recipe)
    return {**recipe, "batch": batch * seq_len // longest, "seq_len": longest}


def _positions(config: Config) -> int | None:
    """The most tokens that the model can take, if it looks its positions up in a table."""
    if position_parameters(config):
        return int(text_config(config).max_position_embeddings)
    return setting(config, "max_seq_len") if config["model_type"] == "mpt" else None


def attention_targets(config: Config) -> str:
    """LoRA's classic targets, the queries and the values, or the matrices that stand for them."""
    names = _matrix_names(config)
    for pattern in ("[qv]_proj|q_b_proj|kv_b_proj", "(qkv|in)_proj|query_key_value|c_attn|Wqkv"):
        if found := [name for name in names if re.fullmatch(pattern, name)]:
            return ",".join(found)
    raise NotApplicableError("none of its matrices has a usual name")


def _matrix_names(config: Config) -> list[str]:
    shapes = inventory(config).shapes.items()
    return list(dict.fromkeys(name.split(".")[-2] for name, shape in shapes if len(shape) == 2))


def traced(config: Config, recipe: Mapping[str, Any]) -> Traced:
    step = peaks.traced_step(config, _as_run(config, recipe))
    return Traced(
        peak=step.bytes,
        peaks_in_the_loss=step.moment.endswith("the loss"),
        state=step.state_bytes,
        weights=step.weight_bytes,
        weights_at_the_peak=step.buckets["weights"],
        gradients=step.gradient_bytes,
        trained_parameters=step.trained_parameters,
    )


def peak_under_the_cpus_autocast(config: Config, recipe: Mapping[str, Any]) -> int:
    return peaks.peak_under_the_cpus_autocast(config, _as_run(config, recipe))


def _as_run(config: Config, recipe: Mapping[str, Any]) -> Recipe:
    """A family that has no SDPA gets eager attention, as in transformers."""
    step = Recipe(**recipe)
    if step.targets == ALL_LINEAR and text_config(config).model_type in _ROUTER_RETURNS_A_TUPLE:
        names = (name for name in _matrix_names(config) if name.endswith("_proj"))
        step = step._replace(targets=",".join(names))
    return step._replace(eager_attention=step.eager_attention or needs_eager_attention(config))

"""Whole transformers steps as benchmarks, each held to a floor from the exact calculator."""

import statistics
from collections.abc import Callable
from typing import Any

import torch

from roofproof import impl
from roofproof.properties.oracles.models import build
from roofproof.properties.oracles.peaks import measured_peak, ready_step
from roofproof.properties.oracles.trainee import materialize, on_meta
from roofproof.properties.strategies.edges import small
from roofproof.spec.cards import Card
from roofproof.spec.presets import preset
from roofproof.spec.questions import Config
from roofproof.spec.recipe import Recipe
from roofproof.tracking.timing.benchmark import TRAINING_STEPS, Benchmark, rounds_for
from roofproof.tracking.timing.machine import ceilings, clocks
from roofproof.tracking.timing.timer import TimedCall, assert_above_floor


class StepBenchmark(Benchmark):
    group = "steps"

    def __init__(
        self, test: str, name: str, call: Callable[[], Any], device: str, figures: dict[str, Any]
    ) -> None:
        """`figures` has at least `floor_seconds`."""
        self.test = test
        self.name = name
        self._figures = figures
        self._timed = TimedCall(call, device, graph=False)
        self._samples: list[float] = []
        self.rounds = rounds_for(self._timed.seconds())

    def run_round(self) -> float:
        self._samples.append(self._timed.seconds())
        return self._samples[-1]

    def figures(self) -> dict[str, Any]:
        assert_above_floor(statistics.median(self._samples), self._figures["floor_seconds"])
        return self._figures | clocks(self._timed.device)


def step_benchmark(name: str, device: str) -> StepBenchmark:
    if name in TRAINING_STEPS:
        return training_step(name, device)
    return inference_pass(name, device)


def training_step(name: str, device: str) -> StepBenchmark:
    """It also measures the peak memory, and saves it beside the estimate."""
    config, tokens = _model_and_tokens(device)
    method = TRAINING_STEPS[name]
    recipe = Recipe(method, seq_len=tokens)
    peak = measured_peak(config, recipe, device)
    step = ready_step(on_meta(config, recipe), recipe, device)
    estimate = impl.training_memory(config, method=method, seq_len=tokens, overhead=0)
    # Whatever the method, the backward pass does at least the forward pass's products again.
    least_flops = 2 * impl.prefill_flops(config, tokens)
    figures = {
        "peak_bytes": peak.bytes,
        "estimated_bytes": estimate["bytes"]["total"],
        "floor_seconds": least_flops / ceilings(device).peak_flops,
    }
    return StepBenchmark("test_training", name, step.run, device, figures)


@torch.no_grad()
def inference_pass(name: str, device: str) -> StepBenchmark:
    config, tokens = _model_and_tokens(device)
    model = build(config, attention="sdpa").eval()
    materialize(model, device, random=True)
    ids = torch.randint(config["vocab_size"], (1, tokens), device=device)

    @torch.no_grad()
    def prefill() -> Any:
        return model(input_ids=ids, use_cache=True, logits_to_keep=1)

    cache = prefill().past_key_values

    @torch.no_grad()
    def decode() -> None:
        model(input_ids=ids[:, :1], use_cache=True, past_key_values=cache)
        cache.crop(-1)

    best = ceilings(device)
    card = Card("this one", 1, best.bandwidth / 1e9, best.peak_flops / 1e12)
    floors: Any = impl.pass_times(config, gpu=card, prompt=tokens)
    call = prefill if name == "prefill" else decode
    return StepBenchmark(
        "test_pass", name, call, device, {"floor_seconds": floors[name]["seconds"]}
    )


def _model_and_tokens(device: str) -> tuple[Config, int]:
    if device == "cuda":
        return preset("qwen3-1.7b"), 2048
    tiny = small("qwen3", hidden_size=64, intermediate_size=128, head_dim=16, vocab_size=256)
    return tiny | {"num_hidden_layers": 2}, 32

"""Whole transformers steps: training against its estimate, and passes against their floors."""

import contextlib

import pytest
import torch

from roofproof import impl
from roofproof.harness.errors import NotApplicableError
from roofproof.properties.oracles.models import build
from roofproof.properties.oracles.peaks import measured_peak, ready_step
from roofproof.properties.oracles.trainee import materialize, on_meta
from roofproof.properties.strategies.edges import small
from roofproof.spec.cards import Card
from roofproof.spec.presets import preset
from roofproof.spec.questions import METHODS
from roofproof.spec.recipe import Recipe
from roofproof.tracking.timing import timer
from roofproof.tracking.timing.machine import ceilings, clocks

TINY = small("qwen3", hidden_size=64, intermediate_size=128, head_dim=16, vocab_size=256)
WORKLOADS = {"cuda": (preset("qwen3-1.7b"), 2048), "cpu": (TINY | {"num_hidden_layers": 2}, 32)}
pytestmark = pytest.mark.benchmark(group="steps", timer=timer.CLOCK.read)


@pytest.mark.parametrize("method", METHODS, ids="train-{}".format)
def test_training(timed_device, benchmark, method):
    config, tokens = WORKLOADS[timed_device]
    recipe = Recipe(method, seq_len=tokens)
    with _skipped_if_not_asked():
        peak = measured_peak(config, recipe, timed_device)
    step = ready_step(on_meta(config, recipe), recipe, timed_device)
    estimate = impl.training_memory(config, method=method, seq_len=tokens, overhead=0)
    benchmark.extra_info.update(peak_bytes=peak.bytes, estimated_bytes=estimate["bytes"]["total"])
    # Whatever the method, the backward pass does at least the forward pass's products again.
    floor = 2 * impl.prefill_flops(config, tokens) / ceilings(timed_device).peak_flops
    _time_against(floor, step.run, benchmark, timed_device)


@pytest.mark.parametrize("name", ["prefill", "decode"])
@torch.no_grad()
def test_pass(timed_device, benchmark, name):
    config, tokens = WORKLOADS[timed_device]
    model = build(config, attention="sdpa").eval()
    materialize(model, timed_device, random=True)
    ids = torch.randint(config["vocab_size"], (1, tokens), device=timed_device)

    def prefill():
        return model(input_ids=ids, use_cache=True, logits_to_keep=1)

    ((keyword, cache),) = ((key, kept) for key, kept in prefill().items() if key != "logits")

    def decode():
        model(input_ids=ids[:, :1], use_cache=True, **{keyword: cache})
        cache.crop(-1)

    best = ceilings(timed_device)
    card = Card("this one", 1, best.bandwidth / 1e9, best.peak_flops / 1e12)
    floor = impl.pass_times(config, gpu=card, prompt=tokens)[name]["seconds"]
    _time_against(floor, prefill if name == "prefill" else decode, benchmark, timed_device)


def _time_against(floor_seconds, call, benchmark, device):
    timed = timer.Timed(call, device, graph=False)
    timer.record_rounds(benchmark, timed.seconds, timer.rounds_for(timed.seconds()))
    timer.hold_to_floor(benchmark, floor_seconds)
    benchmark.extra_info.update(clocks(device))


@contextlib.contextmanager
def _skipped_if_not_asked():
    try:
        yield
    except NotApplicableError as error:
        pytest.skip(str(error))

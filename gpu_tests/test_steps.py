"""Whole transformers steps: training against its estimate, and passes against their floors."""

import pytest

from roofproof.gpu_tests.fixtures import DEVICE_CLOCK
from roofproof.harness.errors import NotApplicableError
from roofproof.tracking.timing.benchmark import PASSES, TRAINING_STEPS
from roofproof.tracking.timing.steps import StepBenchmark, inference_pass, training_step

pytestmark = pytest.mark.benchmark(group=StepBenchmark.group, timer=DEVICE_CLOCK.read)


@pytest.mark.parametrize("name", TRAINING_STEPS)
def test_training(timed_device, name, benchmark):
    try:
        timed = training_step(name, timed_device)
    except NotApplicableError as error:  # QLoRA needs bitsandbytes
        pytest.skip(str(error))
    benchmark.pedantic(DEVICE_CLOCK.advance_by, args=[timed.run_round], rounds=timed.rounds)
    benchmark.extra_info.update(timed.figures())


@pytest.mark.parametrize("name", PASSES)
def test_pass(timed_device, name, benchmark):
    timed = inference_pass(name, timed_device)
    benchmark.pedantic(DEVICE_CLOCK.advance_by, args=[timed.run_round], rounds=timed.rounds)
    benchmark.extra_info.update(timed.figures())

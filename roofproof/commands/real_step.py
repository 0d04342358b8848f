"""The real step, for `train`: traced where no formula covers it or on request, or measured."""

import contextlib
import os
from collections.abc import Iterator
from typing import Any

import torch

from roofproof.commands.building import showing_steps
from roofproof.commands.traced_answer import position_limit, traced_answer
from roofproof.compat.torch_tracing import no_tracebacks_from_fake_tensors
from roofproof.harness.errors import NotApplicableError, OracleError
from roofproof.impl.model import Model
from roofproof.properties.oracles.peaks import Progress, measured_peak, traced_peak
from roofproof.properties.oracles.trainee import needs_eager_attention
from roofproof.sanitizer.devices import choose_device
from roofproof.spec.errors import BadInputError
from roofproof.spec.questions import Config
from roofproof.spec.recipe import Recipe


def trace(config: Config, recipe: Recipe) -> dict[str, Any]:
    with _running("traced") as progress:
        return {"traced_bytes": traced_peak(config, recipe, progress).bytes}


def answer(
    config: Config, model: Model | None, recipe: Recipe, overhead: float, gpu: str | None
) -> dict[str, Any]:
    with _running("traced") as progress:
        return traced_answer(config, model, recipe, overhead, gpu, progress)


def as_transformers_runs_it(config: Config, recipe: Recipe) -> Recipe:
    """It falls back on eager attention for a family that has no SDPA."""
    with _running("traced"):
        is_eager = recipe.eager_attention or needs_eager_attention(config)
    return recipe._replace(eager_attention=is_eager)


def within_its_positions(config: Config, recipe: Recipe) -> Recipe:
    with _running("traced"):
        limit = position_limit(config) or recipe.seq_len
    return recipe._replace(seq_len=min(recipe.seq_len, limit))


def measure(config: Config, recipe: Recipe, device: str) -> dict[str, Any]:
    device = choose_device(device)
    name, peak = torch.cuda.get_device_name() if device == "cuda" else "the CPU", None
    with _running("run") as progress:
        try:
            # On a CPU, running out of memory would end the process.
            if device == "cuda" or traced_peak(config, recipe, progress).bytes < _main_memory() / 2:
                peak = measured_peak(config, recipe, device, progress).bytes
        except OracleError as error:
            if not isinstance(error.__cause__, torch.OutOfMemoryError):
                raise
    return {"device": name, "measured_bytes": peak, "out_of_memory": peak is None}


@contextlib.contextmanager
def _running(how: str) -> Iterator[Progress]:
    try:
        with showing_steps() as progress, no_tracebacks_from_fake_tensors.applied():
            yield progress
    except NotApplicableError as error:
        raise BadInputError(f"this step cannot be {how}: {error}") from None
    except OracleError as error:
        cause = f"transformers or peft fails on it with {error}"
        raise BadInputError(f"this step cannot be {how}: {cause}") from None


def _main_memory() -> int:
    return os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")

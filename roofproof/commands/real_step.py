"""`train --trace` and `train --measure`: the real step."""

import contextlib
import os
from collections.abc import Iterator
from typing import Any

import torch
from rich.console import Console

from roofproof.properties.harness.declaration import NotAskedError
from roofproof.properties.harness.guard import describe
from roofproof.properties.harness.kernel import prepare_device
from roofproof.properties.oracles.peaks import Progress, measured_peak, traced_peak
from roofproof.spec.errors import BadInputError
from roofproof.spec.questions import Config
from roofproof.spec.recipe import Recipe


def trace(config: Config, recipe: Recipe) -> dict[str, Any]:
    with _running("traced") as progress:
        return {"traced_bytes": traced_peak(config, recipe, progress).bytes}


def measure(config: Config, recipe: Recipe, device: str) -> dict[str, Any]:
    device = prepare_device(device)
    name, peak = torch.cuda.get_device_name() if device == "cuda" else "the CPU", None
    with _running("run") as progress, contextlib.suppress(torch.OutOfMemoryError):
        # On a CPU, running out of memory would end the process.
        if device == "cuda" or traced_peak(config, recipe, progress).bytes < _main_memory() / 2:
            peak = measured_peak(config, recipe, device, progress).bytes
    return {"device": name, "measured_bytes": peak, "out_of_memory": peak is None}


@contextlib.contextmanager
def _running(how: str) -> Iterator[Progress]:
    console = Console(stderr=True, markup=False, highlight=False)
    try:
        if console.is_terminal:
            with console.status("importing transformers") as status:
                yield status.update
        else:
            yield console.print
    except NotAskedError as error:
        raise BadInputError(f"this step cannot be {how}: {error}") from None
    except Exception as error:  # transformers and peft refuse in many ways
        raise BadInputError(f"this step cannot be {how}: {describe(error)}") from error


def _main_memory() -> int:
    return os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")

"""Describes an H200 to code that plans its launches by the GPU, while its tensors stay on a CPU."""

import contextlib
import sys
from collections.abc import Iterator
from types import SimpleNamespace
from typing import Any
from unittest import mock

import torch

from roofproof.compat.patch import patch

H200 = SimpleNamespace(
    name="NVIDIA H200",
    major=9,
    minor=0,
    multi_processor_count=132,
    total_memory=143_771 * 2**20,
    L2_cache_size=60 * 2**20,
    warp_size=32,
    max_threads_per_multi_processor=2048,
    regs_per_multiprocessor=2**16,
    shared_memory_per_multiprocessor=228 * 2**10,
    shared_memory_per_block_optin=227 * 2**10,
)
_TOLD_THE_TRUTH = ("torch.", "roofproof.sanitizer.interpreter.", "roofproof.sanitizer.triton_")
_STREAM = SimpleNamespace(cuda_stream=0, synchronize=lambda: None)


@patch("torch")
def h200_described() -> Iterator[Any]:
    """With no GPU, torch cannot say how many multiprocessors there are."""
    answers = {
        "get_device_properties": H200,
        "get_device_capability": (H200.major, H200.minor),
        "get_device_name": H200.name,
        "current_device": 0,
        "current_stream": _STREAM,
        "is_current_stream_capturing": False,
        "device": contextlib.nullcontext(),
        "synchronize": None,
    }
    for name, answer in answers.items():
        yield mock.patch.object(torch.cuda, name, lambda *_, answer=answer, **__: answer)


def _tensors_admit_to_the_cpu() -> bool:
    return not torch.empty(0).is_cuda


@patch("torch", probe=_tensors_admit_to_the_cpu)
def cuda_claimed() -> Iterator[Any]:
    """Code that runs on both devices takes its CPU branch. torch itself is told the truth."""

    def asked_from_outside(*_: object) -> bool:
        asker = str(sys._getframe(1).f_globals.get("__name__"))
        return not asker.startswith(_TOLD_THE_TRUTH)

    yield mock.patch.object(torch.cuda, "is_available", asked_from_outside)
    yield mock.patch.object(torch.Tensor, "is_cuda", property(asked_from_outside))

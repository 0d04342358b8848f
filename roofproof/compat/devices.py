"""Where kernels run: on CUDA, or else on the CPU with Triton in its interpreter."""

import contextlib
import importlib.util
import os

from roofproof.spec.arguments import choice
from roofproof.spec.errors import BadInputError


def choose_device(device: str | None = None) -> str:
    """By default, CUDA if there is one and the user has not asked for the interpreter."""
    import torch

    if device is None:
        interpreted = os.environ.get("TRITON_INTERPRET") == "1"
        return "cuda" if not interpreted and torch.cuda.is_available() else "cpu"
    device = choice("device", device, ("cpu", "cuda"))
    if device == "cuda" and not torch.cuda.is_available():
        raise BadInputError("torch sees no CUDA device; use --device cpu")
    return device


def environment_for(device: str) -> dict[str, str]:
    """Triton reads this as it is imported, so it takes a process of its own and has no undo."""
    return {"TRITON_INTERPRET": "1"} if device == "cpu" else {}


def prepare_device(device: str | None = None) -> str:
    """Only for a process that roofproof owns. Call it before Triton is imported."""
    device = choose_device(device)
    os.environ.update(environment_for(device))
    return device


def is_interpreted(device: str) -> bool:
    return device == "cpu" and importlib.util.find_spec("triton") is not None


def faithful_to_a_gpu(device: str) -> contextlib.AbstractContextManager[None]:
    """Within this, Triton's interpreter computes what a GPU would."""
    if not is_interpreted(device):
        return contextlib.nullcontext()
    from roofproof.compat.triton_interpreter import mended_interpreter

    return mended_interpreter()

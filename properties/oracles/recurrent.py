"""Lets a model with recurrent layers run at any length on the meta device.

Without its CUDA kernels, such a layer loops over the tokens in Python. Its state has one size at
every length, so it is run on a few tokens, while the layers around it see the whole sequence.
"""

import contextlib
from collections.abc import Iterator
from typing import Any

import torch

_FEW_TOKENS = 8  # enough to fill any convolution's state


def recurrent_mixers(model: Any) -> list[Any]:
    """The part of each recurrent layer that stands where attention would."""

    def is_one(module: Any) -> bool:
        if not any(isinstance(child, torch.nn.Conv1d) for child in module.children()):
            return type(module).__name__.endswith("LightningAttention")
        return any(name.endswith("A_log") for name, _ in module.named_parameters())  # decay rates

    return [module for module in model.modules() if is_one(module)]


def matrix_weights(mixer: Any) -> int:
    linears = (each for each in mixer.modules() if isinstance(each, torch.nn.Linear))
    return sum(linear.weight.numel() for linear in linears)


@contextlib.contextmanager
def on_a_few_tokens(mixer: Any, tokens: int) -> Iterator[None]:
    def shortened(value: Any) -> Any:
        is_by_token = isinstance(value, torch.Tensor) and value.shape[:2] == (1, tokens)
        return value[:, :_FEW_TOKENS] if is_by_token else value

    def shorten(_: object, arguments: Any, options: dict[str, Any]) -> Any:
        return tuple(map(shortened, arguments)), {k: shortened(v) for k, v in options.items()}

    def lengthen(_: object, arguments: Any, output: Any) -> Any:
        first = output[0] if isinstance(output, tuple) else output
        whole = first.new_empty((1, tokens, first.shape[-1]))
        return (whole, *output[1:]) if isinstance(output, tuple) else whole

    with (
        mixer.register_forward_pre_hook(shorten, with_kwargs=True),
        mixer.register_forward_hook(lengthen),
    ):
        yield

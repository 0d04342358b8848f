"""What CUDA would say about a GPU. vLLM picks its kernels and its defaults by that."""

from typing import NamedTuple

from roofproof.harness.errors import NotApplicableError
from roofproof.spec.cards import Card

_A100 = (8, 0)


class Device(NamedTuple):
    name: str
    major: int
    minor: int
    total_memory: int


def device_of(card: Card) -> Device:
    if not card.capability:
        raise NotApplicableError(
            f"the vLLM oracle cannot simulate the {card.name}: it needs an NVIDIA architecture"
        )
    # vLLM looks for "A100" in the device's name, which the user's label must not decide.
    name = "NVIDIA A100" if card.capability == _A100 else "NVIDIA GPU"
    return Device(name, *card.capability, card.memory_bytes)

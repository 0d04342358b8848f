"""What CUDA would say about each GPU. vLLM picks its kernels and its defaults by that."""

from typing import NamedTuple

from roofproof.properties.harness.errors import NotApplicableError
from roofproof.spec.cards import Card

_CAPABILITIES = {
    (7, 5): ("t4",),
    (8, 0): ("a100-40gb", "a100-pcie-40gb", "a100-80gb", "a100-pcie-80gb"),
    (8, 6): ("a10g", "rtx-3090"),
    (8, 9): ("l4", "l40s", "rtx-4090"),
    (9, 0): ("h100", "h100-pcie", "h200"),
    (10, 0): ("b200",),
    (12, 0): ("rtx-5090",),
}


class Device(NamedTuple):
    name: str
    major: int
    minor: int
    total_memory: int


def device_of(card: Card) -> Device:
    for capability, names in _CAPABILITIES.items():
        if card.name.lower() in names:
            return Device(f"NVIDIA {card.name.upper()}", *capability, card.memory_bytes)
    raise NotApplicableError(
        f"the vLLM oracle cannot pretend to be the {card.name}: it knows no CUDA capability for it"
    )

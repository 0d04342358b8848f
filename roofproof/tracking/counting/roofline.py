"""The least time that the counted work could take, from a cold cache, by the GPU's data sheet.

Memory is counted once however often it is asked for, since a cache may serve the repeats: kernels
that read their cache four times over have been timed faster than four reads of it would take.
"""

from collections.abc import Sequence
from typing import Literal, NamedTuple

from roofproof.spec.cards import Card
from roofproof.tracking.counting.work import LaunchWork


class Roofline(NamedTuple):
    seconds: float
    bound: Literal["memory", "compute"]


def roofline(launches: Sequence[LaunchWork], card: Card) -> Roofline:
    """Torch's operations are left out, as it is not known which of their bytes are cached."""
    counted = [each for each in launches if each.is_triton]
    memory = sum(each.memory_bytes for each in counted) / card.bandwidth
    # No arithmetic is quicker than the tensor cores', whose rate the data sheets give.
    elementwise = sum(each.elementwise_flops for each in counted) / card.peak_flops
    arithmetic = max(elementwise, sum(product_seconds(each, card) for each in counted))
    if memory >= arithmetic:
        return Roofline(memory, "memory")
    return Roofline(arithmetic, "compute")


def product_seconds(launch: LaunchWork, card: Card) -> float:
    """Of its matrix products, on all of the GPU's tensor cores."""
    return sum(flops / _peak(card, int(bits)) for bits, flops in launch.product_flops.items())


def _peak(card: Card, bits: int) -> float:
    """The highest rate of any format of that width."""
    if bits >= 16:
        return card.peak_flops * 16 / bits
    peaks = [card.int8_tops or 2 * card.bf16_tflops, card.fp8_tflops or 0]
    if bits < 8:
        peaks.append(card.fp4_tflops or 0)
    return max(peaks) * 1e12

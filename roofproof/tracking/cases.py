"""The benchmark's shapes, and its score against the public challenge's table."""

import statistics
from collections.abc import Mapping
from itertools import product
from typing import NamedTuple

from roofproof.contracts.inputs import step_for
from roofproof.contracts.shapes import NamedShape
from roofproof.properties.strategies.generator import draw_lengths, longest_length
from roofproof.spec.attention.step import MUSE_ROPE_THETA, MUSE_WINDOW, Step

LAYERS = {"sliding": 46, "full": 16}  # in Muse Spark
# SGLang with FlashAttention-3 on an H200, from a challenge entrant's write-up.
SGLANG_MICROSECONDS = {
    (1, 1): {"sliding": 20.9, "full": 31.3},
    (16, 1): {"sliding": 26.6, "full": 201.1},
    (32, 1): {"sliding": 31.7, "full": 384.1},
    (1, 8): {"sliding": 22.9, "full": 36.6},
    (16, 8): {"sliding": 29.1, "full": 205.6},
    (32, 8): {"sliding": 34.2, "full": 389.8},
}
# That table leaves out a replay's fixed cost. We leave out our own, but never more than it did.
PUBLISHED_REPLAY_SECONDS = 4e-6


class Case(NamedTuple):
    layer: str
    batch: int
    q_len: int
    context: int = 80_000

    @property
    def name(self) -> str:
        return f"{self.layer}-{'decode' if self.q_len == 1 else 'verify'}-b{self.batch}"

    def shape(self, *, ragged: bool = True) -> NamedShape:
        """Unless it is `ragged`, each request has just the context, in the same page table."""
        spread = "agentic" if self.batch > 1 else "fixed"
        lengths = draw_lengths(spread if ragged else "fixed", self.context, self.batch)
        shape = NamedShape(self.name, tuple(lengths), (self.q_len,) * self.batch)
        if self.layer == "sliding":
            shape = shape._replace(window=MUSE_WINDOW, rope_theta=MUSE_ROPE_THETA)
        return shape._replace(room=longest_length(spread, self.context))

    def make_step(self, device: str) -> Step:
        return step_for(self.shape(), device)


def cases(device: str) -> list[Case]:
    if device == "cpu":
        return [Case(*each, context=128) for each in product(LAYERS, (1, 2), (1, 8))]
    # The largest come first: they carry the targets, and a run may be cut short.
    every = [Case(layer, *workload) for layer in LAYERS for workload in SGLANG_MICROSECONDS]
    return sorted(every, key=lambda case: (case.layer != "full", -case.batch))


def score(seconds: Mapping[str, float], replay_seconds: float) -> float | None:
    """The geometric mean, over six workloads, of SGLang's time for a model's layers over ours."""
    if any(
        Case(layer, *load).name not in seconds
        for layer, load in product(LAYERS, SGLANG_MICROSECONDS)
    ):
        return None
    fixed_cost, ratios = min(replay_seconds, PUBLISHED_REPLAY_SECONDS), []
    for workload, microseconds in SGLANG_MICROSECONDS.items():
        theirs = sum(n * microseconds[layer] / 1e6 for layer, n in LAYERS.items())
        ours = sum(
            n * (seconds[Case(layer, *workload).name] - fixed_cost) for layer, n in LAYERS.items()
        )
        ratios.append(theirs / ours)
    return statistics.geometric_mean(ratios) if min(ratios) > 0 else None

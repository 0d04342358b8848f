"""The buckets at a step's peak, beside the course's estimate."""

from collections.abc import Mapping
from typing import Any

from roofproof.pages.rendering import render
from roofproof.spec.cards import Card
from roofproof.spec.questions import TRAINING_BUCKETS


def page(
    title: str,
    memory: Mapping[str, Any],
    estimates: Mapping[str, Mapping[str, float]],
    changes: list[tuple[str, str]],
    card: Card | None,
) -> str:
    """`estimates` holds the buckets of each accounting that has an answer."""
    real = {name: memory.get(f"{name}_bytes") for name in ("traced", "measured")}
    real = {name: size for name, size in real.items() if size}
    sizes = [*(each["total"] for each in estimates.values()), *filter(None, real.values())]
    return render(
        "train",
        title,
        memory["notes"],
        memory=memory,
        estimates=estimates,
        real=real,
        changes=changes,
        card=card,
        buckets=[b for b in TRAINING_BUCKETS if any(each[b] for each in estimates.values())],
        scale=max([*sizes, card.memory_bytes if card else 1]),
    )

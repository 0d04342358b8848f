"""Reads production.json: a model of each family at a published model's size, and its traced steps.

A multimodal family shares the row of its language model, which is all that the contract counts.
"""

import functools
from typing import Any

from roofproof.golden.data import document
from roofproof.harness.settings import Example
from roofproof.properties.calculator.steps import Recorded
from roofproof.properties.oracles.steps import Traced
from roofproof.properties.strategies.production import UNTRACED_OPTIONS

FILE = "recorded/production.json"
RECORDED_RANK = 2  # of a row's `adapters`, as in recorded.json
_COUNTS = ("parameters", "tables", "active", "adapters")


def model_examples() -> list[Example]:
    """In the form of recorded.json's `families`."""
    return [
        {
            "entry": f"{FILE}: {config['model_type']}",
            "config": config,
            "row": {"config": config, **{key: model[key] for key in _COUNTS if key in model}},
        }
        for model in document(FILE)["models"]
        for config in model["configs"]
    ]


@functools.cache
def step_examples() -> list[Example]:
    examples = []
    for model in document(FILE)["models"]:
        plain = model["steps"][0]
        untraced = [plain | {"recipe": plain["recipe"] | option} for option in UNTRACED_OPTIONS]
        for config in model["configs"]:
            for step in model["steps"] + untraced:
                row = {key: value for key, value in step.items() if key != "recipe"}
                row["adapters"] = model.get("adapters")
                examples.append({"config": config, "recipe": step["recipe"], "row": row})
    return examples


def as_recorded(row: dict[str, Any]) -> Recorded:
    return Recorded(
        traced=Traced(*row["traced"]) if "traced" in row else None,
        cpu_autocast_peak=row.get("cpu_autocast_peak"),
        adapters_of_rank_one=row["adapters"] and row["adapters"] // RECORDED_RANK,
    )

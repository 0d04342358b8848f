"""Writes golden/recorded/production.json from the real frameworks, in about half an hour.

python -m tools.record_production [FAMILY ...]
"""

import importlib.metadata
import json
import sys

import torch

from roofproof.golden.data import FOLDER
from roofproof.golden.recorded.production import FILE, RECORDED_RANK
from roofproof.harness.errors import NotApplicableError
from roofproof.properties import oracles
from roofproof.properties.oracles import peaks, steps
from roofproof.properties.oracles.adapters import peft_refuses_all_linear
from roofproof.properties.oracles.trainee import needs_eager_attention
from roofproof.properties.strategies.families import FAMILIES
from roofproof.properties.strategies.production import (
    language_model,
    multimodal_models,
    recorded_steps,
)
from roofproof.spec.recipe import Recipe
from roofproof.spec.writing import write_file
from tools.recorded_cases import Row

LIBRARIES = ("torch", "transformers", "peft", "bitsandbytes")


def recorded_model(family: str) -> Row:
    text = language_model(family)
    configs = [text, *multimodal_models(text)]
    if len({oracles.parameters(config) for config in configs}) != 1:
        raise ValueError(f"{family} is another model inside a multimodal one")
    versions = (
        f"{each} {importlib.metadata.version(each).partition('+')[0]}" for each in LIBRARIES
    )
    row: Row = {
        "configs": configs,
        "source": ", ".join(versions),
        "parameters": oracles.parameters(text),
        "tables": oracles.table_parameters(text),
        "active": oracles.active_parameters(text),
    }
    if not peft_refuses_all_linear(text):
        row["adapters"] = oracles.adapter_parameters(text, RECORDED_RANK)
    trainable = next(filter(has_a_loss, configs))
    recipes = (each for each in recorded_steps(text) if peaks.fsdp_allows(Recipe(**each)))
    return row | {"steps": [recorded_step(trainable, each) for each in recipes]}


def has_a_loss(config: Row) -> bool:
    """transformers offers some language models with a head only inside a multimodal model."""
    try:
        needs_eager_attention(config)
    except NotApplicableError:
        return False
    return True


def recorded_step(config: Row, recipe: Row) -> Row:
    recipe = steps.cut_to_fit(config, recipe)
    step: Row = {"recipe": recipe}
    if recipe["method"] != "full" and "targets" not in recipe and peft_refuses_all_linear(config):
        return step
    step["traced"] = steps.traced(config, recipe)
    # The two autocasts differ in one tensor of each layer, which matters only if all are kept.
    if oracles.has_experts(config) and recipe.get("checkpointing") is False:
        step["cpu_autocast_peak"] = steps.peak_under_the_cpus_autocast(config, recipe)
    return step


def write(models: list[Row]) -> None:
    """With a line for each step, so that a change is easy to read."""

    def compact(value: object) -> str:
        return json.dumps(value, separators=(",", ":"))

    parts = []
    for model in models:
        head = compact({key: value for key, value in model.items() if key != "steps"})
        lines = ",\n".join(f"  {compact(step)}" for step in model["steps"])
        parts.append(f' {head.removesuffix("}")},"steps":[\n{lines}\n ]}}')
    write_file(FOLDER / FILE, '{"models": [\n' + ",\n".join(parts) + "\n]}\n")


def main(families: list[str]) -> None:
    stored = json.loads((FOLDER / FILE).read_bytes())["models"]
    models = {each["configs"][0]["model_type"]: each for each in stored}
    for family in families or FAMILIES:
        models[family] = recorded_model(family)
        write([models[name] for name in FAMILIES if name in models])


if __name__ == "__main__":
    torch.set_num_threads(1)
    main(sys.argv[1:])

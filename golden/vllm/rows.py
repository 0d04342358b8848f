"""The recorded rows, as examples for a law."""

from typing import Any

from roofproof.golden.data import document
from roofproof.golden.vllm.shorthand import expanded
from roofproof.harness.settings import Example
from roofproof.properties.calculator.serving import is_multimodal

FILE, DEFAULTS_FILE = "vllm/rows.json", "vllm/defaults.json"
MODELS = {
    name: expanded(model["config"])
    for name, model in document("vllm/models.json")["models"].items()
}
_ANSWER = ("release", "refusal", "stages", "groups", "least_blocks")


def config_of(row: dict[str, Any]) -> Any:
    """A real model's row names it. A drawn one's holds it."""
    config = MODELS[row["config"]] if isinstance(row["config"], str) else expanded(row["config"])
    return config | row.get("changes", {})


def examples() -> list[Example]:
    """The drawn ones come first, and those with encoders last: they take a calculator longest."""
    every = [
        {
            "entry": f"{FILE}: {section}[{number}]",
            "config": config_of(row),
            "options": row["options"],
            "vllm": {key: row[key] for key in _ANSWER if key in row},
        }
        for section in ("drawn", "real")
        for number, row in enumerate(document(FILE)[section])
    ]
    return sorted(every, key=lambda each: is_multimodal(each["config"]))

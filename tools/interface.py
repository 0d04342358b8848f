"""Describes what programs may rely on: functions, classes, flags, law names and JSON keys.

python -m tools.interface > tests/released/COMMIT.json

tests/test_released.py holds every later commit to each description in that folder.
"""

import importlib
import inspect
import json
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from roofproof.cli import COMMANDS

# The modules that the manual names, and the packages that export something.
PUBLIC_MODULES = (
    "roofproof",
    "roofproof.impl",
    "roofproof.impl.attention",
    "roofproof.impl.attention.plan",
    "roofproof.impl.course",
    "roofproof.impl.families",
    "roofproof.impl.training",
    "roofproof.impl.training.design",
    "roofproof.properties.oracles",
    "roofproof.properties.strategies.families",
    "roofproof.spec.attention.reference",
    "roofproof.spec.attention.storage",
    "roofproof.spec.calculator",
    "roofproof.spec.cards",
    "roofproof.testing",
)
# Other modules, of which the manual's examples use only these names.
PUBLIC_NAMES = {
    "roofproof.impl.families.registry": ["family"],
    "roofproof.properties.harness.declaration": ["law"],
    "roofproof.properties.strategies.configs": ["configs"],
    "roofproof.properties.strategies.edges": ["on_edge_configs"],
}
# Between them, these commands print every JSON key. They run in a folder that holds FILES.
JSON_COMMANDS = (
    "laws",
    "model qwen3-4b",
    "serve qwen3-4b",
    "serve qwen3-4b --accounting course",
    "train qwen3-8b --seq-len 8k --gpu rtx-4090",
    "train qwen3-8b --gpu rtx-4090 --accounting course",
    "train tiny.json --seq-len 8 --trace --measure --device cpu",
    "context qwen3-4b --gpu h100",
    "context qwen3-4b --gpu h100 --accounting course",
    "latency qwen3-4b",
    "latency qwen3-4b --accounting course",
    "explore kv_cache_bytes<GB --model qwen3-4b",
    "explore --worst parameters --calculator course --model qwen3-4b --examples 1",
    "check --calculator wrong.py --model tiny.json --law cache_never_shrinks",
    "bench --device cpu --only steps",
    "bench --device cpu --kernel wrong.py:quick --save first",
    "bench --device cpu --kernel wrong.py:slow_or_wrong --compare first",
)
FILES = {
    "tiny.json": """{"model_type": "llama", "hidden_size": 16, "intermediate_size": 24,
        "num_hidden_layers": 1, "num_attention_heads": 4, "vocab_size": 10}""",
    "wrong.py": """
import time

def kv_cache_bytes(config, tokens):
    return 0

def quick(step):
    from roofproof.spec.attention.reference import reference
    return reference(step)

def slow_or_wrong(step):
    if step["config"]["q_len"] > 1 or step["config"]["batch"] > 1:
        return 2 * quick(step)
    time.sleep(0.2)
    return quick(step)
""",
}


def public_names(module_name: str) -> list[str]:
    """What a module exports, or else its own functions and classes, and its constants."""
    module = importlib.import_module(module_name)
    own = (
        name
        for name, value in vars(module).items()
        if not name.startswith("_")
        and (name.isupper() or getattr(value, "__module__", None) == module_name)
    )
    return sorted(getattr(module, "__all__", own))


def describe(value: Any) -> dict[str, Any]:
    """A function's parameters, or a class's bases, fields and methods."""
    if not inspect.isclass(value):
        return {"parameters": _parameters(value)} if inspect.isfunction(value) else {}
    members = {name: describe(each) for name, each in vars(value).items() if name[0] != "_"}
    members |= {name: {} for name in inspect.get_annotations(value)}
    bases = [base.__name__ for base in value.__mro__ if base.__module__ == "builtins"]
    is_a_named_tuple = issubclass(value, tuple)
    constructor = {"parameters": _parameters(value)} if is_a_named_tuple else {}
    return {"bases": bases, "members": members, **constructor}


def _parameters(function: Any) -> list[dict[str, str]]:
    return [
        {"name": each.name, "kind": each.kind.name}
        | ({} if each.default is each.empty else {"default": _stable_repr(each.default)})
        for each in inspect.signature(function).parameters.values()
    ]


def _stable_repr(value: object) -> str:
    return value.__name__ if inspect.isfunction(value) else repr(value)


def flags(command: str) -> dict[str, str]:
    """Each spelling of each option and argument, with how it is used."""
    parameters = importlib.import_module(f"roofproof.commands.{command}").command.params
    return {
        spelling: "flag" if getattr(each, "is_flag", False) else "value" + "s" * each.multiple
        for each in parameters
        for spelling in (*each.opts, *each.secondary_opts)
    }


def printed_json(commands: list[str]) -> dict[str, Any]:
    """What each command prints under --json."""
    with tempfile.TemporaryDirectory() as folder:
        for name, text in FILES.items():
            Path(folder, name).write_text(text, encoding="utf-8")
        printed = {}
        for command in commands:
            words = [sys.executable, "-m", "roofproof", *command.split(), "--json"]
            ended = subprocess.run(words, cwd=folder, capture_output=True, text=True)
            if not ended.stdout:
                raise RuntimeError(f"`{command}` printed nothing: {ended.stderr}")
            printed[command] = json.loads(ended.stdout)
    return printed


def key_paths(document: Any, path: str = "") -> Iterator[str]:
    """Such as `rows[].bytes.logits`. A config's keys are the user's own, and are left out."""
    if isinstance(document, list):
        for item in document:
            yield from key_paths(item, f"{path}[]")
    elif isinstance(document, dict) and not path.endswith((".config", ".libraries")):
        for key, value in document.items():
            yield f"{path}.{key}".lstrip(".")
            yield from key_paths(value, f"{path}.{key}")


def interface() -> dict[str, Any]:
    names = {module: public_names(module) for module in PUBLIC_MODULES} | PUBLIC_NAMES
    printed = printed_json(list(JSON_COMMANDS))
    return {
        "python": {
            f"{module}:{name}": describe(getattr(importlib.import_module(module), name))
            for module in names
            for name in names[module]
        },
        "flags": {command: flags(command) for command in COMMANDS},
        "laws": {law["name"]: law["subject"] for law in printed["laws"]["laws"]},
        "json": {command: sorted(set(key_paths(each))) for command, each in printed.items()},
    }


if __name__ == "__main__":
    sections = (
        f'"{section}": {{\n'
        + ",\n".join(f" {json.dumps(key)}: {json.dumps(value)}" for key, value in entries.items())
        + "\n}"
        for section, entries in interface().items()
    )
    print("{\n" + ",\n".join(sections) + "\n}")

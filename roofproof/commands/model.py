import click

from roofproof import impl
from roofproof.commands.options import MODEL_HELP, json_option, model_argument, number
from roofproof.commands.output import gib, print_json, print_notes, print_table
from roofproof.configs import load_config
from roofproof.impl.families import read_model


@click.command("model", epilog=f"{MODEL_HELP}\n\nExample: roofproof model qwen3-4b --context 32k")
@model_argument
@click.option("--context", type=number, default="8k", help="Tokens in one sequence [8k].")
@json_option
def command(model: str, context: int, as_json: bool) -> None:
    """Count a model's parameters and its cache."""
    config = load_config(model)
    notes = list(read_model(config).notes)
    figures = {
        "parameters": impl.parameters(config),
        "active_parameters": impl.active_parameters(config),
        "kv_cache_bytes": impl.kv_cache_bytes(config, context),
    }
    if as_json:
        print_json({**figures, "notes": notes})
        return
    rows = [
        ("parameters", f"{figures['parameters']:,}"),
        ("active for one token", f"{figures['active_parameters']:,}"),
        (f"16-bit cache of {context:,} tokens", gib(figures["kv_cache_bytes"])),
    ]
    print_table(model, None, rows)
    print_notes(notes)

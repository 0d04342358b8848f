import click

from roofproof.checkpoints import checkpoint_bytes
from roofproof.commands.options import MODEL_HELP, json_option, model_argument, number
from roofproof.commands.output import print_json, print_notes, print_table
from roofproof.configs import load_config
from roofproof.impl.built import read_or_build
from roofproof.impl.formats.served import as_served, stored
from roofproof.spec.errors import BadInputError
from roofproof.text import gib


@click.command("model", epilog=f"{MODEL_HELP}\n\nExample: roofproof model qwen3-4b --context 32k")
@model_argument
@click.option("--context", type=number, default="8k", help="Tokens in one sequence [8k].")
@json_option
def command(model: str, context: int, as_json: bool) -> None:
    """Count a model's parameters and its cache."""
    config = load_config(model)
    read = read_or_build(config)
    notes, cache = list(read.notes), None if read.unknown_cache else read.cache_bytes(context)
    figures = {
        "parameters": read.parameters,
        "active_parameters": read.active_parameters,
        "kv_cache_bytes": cache,
        "source": read.source,
    }
    if read.unknown_cache:
        notes.append(f"The cache's size is not shown: {read.unknown_cache}.")
    ours = theirs = None
    try:
        theirs = checkpoint_bytes(model)
    except BadInputError as error:
        notes.append(f"The checkpoint's own size is not shown: {error}.")
    try:
        served = as_served(config, None, None, read_or_build)
        ours, notes = served.total_bytes(stored), [*notes, *served.format.notes]
    except BadInputError as error:
        notes.append(f"The weights' size is not shown: {error}.")
    if ours and theirs and abs(theirs / ours - 1) > 0.005:
        notes.append(
            f"The checkpoint is {theirs / ours:.3g} times our figure. It may hold fp32 weights, "
            "vision or audio encoders, draft layers, buffers or a second copy of a tied embedding."
        )
    if as_json:
        print_json({**figures, "weight_bytes": ours, "checkpoint_bytes": theirs, "notes": notes})
        return
    sizes = {
        "weights": ours,
        "the checkpoint's own size": theirs,
        f"16-bit cache of {context:,} tokens": cache,
    }
    rows = [
        ("parameters", f"{figures['parameters']:,}"),
        ("active for one token", f"{figures['active_parameters']:,}"),
        *((name, gib(size)) for name, size in sizes.items() if size is not None),
    ]
    print_table(model, None, rows)
    print_notes(notes)

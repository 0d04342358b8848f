import functools
from typing import Any

import click

from roofproof.commands.accounting import function_of, given_options, with_defaults
from roofproof.commands.options import (
    MODEL_HELP,
    accounting_option,
    json_option,
    model_argument,
    number,
    size,
)
from roofproof.commands.output import gb, label, print_json, print_notes, print_table, yes_or_no
from roofproof.configs import load_config

_EXAMPLE = "roofproof train llama-3.1-8b --method qlora --seq-len 4k --gpu rtx-4090"


_switch = functools.partial(click.option, is_flag=True, default=None)


@click.command("train", epilog=f"{MODEL_HELP}\n\nExample: {_EXAMPLE}")
@model_argument
@click.option("--method", metavar="full|lora|qlora", help="[lora]")
@click.option("--rank", type=number, help="Of the adapters [16].")
@click.option("--targets", metavar="LIST", help="Such as q,v or q_proj,v_proj [all-linear].")
@click.option("--batch", type=number, help="Sequences on one GPU [1].")
@click.option("--seq-len", type=number, help="[2048]")
@click.option("--optimizer", metavar="NAME", help="adamw, adamw_8bit, lion, adafactor or sgd.")
@click.option("--checkpointing/--no-checkpointing", default=None, help="[on]")
@_switch("--eager-attention", help="Attention that keeps its scores, in place of flash attention.")
@_switch("--fused-ce", help="A loss that never holds all the logits.")
@_switch("--grad-accum-buffer", help="Gradients are accumulated over several batches.")
@_switch(
    "--exact-params", help="Course: count a preset's parameters, in place of its nominal size."
)
@click.option("--precision", metavar="bf16|mixed", help="bf16 or fp32 weights [bf16].")
@_switch("--keep-logits", help="The model's output stays alive through the backward pass.")
@click.option("--gpus", type=number, help="[1]")
@click.option("--sharding", metavar="ddp|zero2|fsdp", help="How the GPUs share the state [ddp].")
@click.option("--degree", type=number, help="GPUs that share one sequence [1].")
@click.option("--gpu", metavar="NAME", help="A card's name or a TOML file, to see what fits.")
@click.option("--overhead", type=size, help="Memory outside torch's tensors [1.5GB].")
@accounting_option
@json_option
def command(model: str, accounting: str, as_json: bool, **options: Any) -> None:
    """Size the memory that one fine-tuning step takes."""
    given = given_options(accounting, "training_memory", options)
    memory = function_of(accounting, "training_memory")(load_config(model), **given)
    recipe = with_defaults(accounting, "training_memory", given)
    method = recipe["method"].lower()
    idle = [key for key in ("rank", "targets") if key in given and method == "full"]
    memory["notes"] += [
        f"--{key} changes nothing: full fine-tuning has no adapters." for key in idle
    ]
    if as_json:
        print_json(memory)
        return
    title = f"{model}, {method}: {recipe['batch']:,} × {recipe['seq_len']:,} tokens"
    print_table(
        title, ["bucket", "per GPU"], [(label(k), gb(v)) for k, v in memory["bytes"].items()]
    )
    rows = [
        ("state", gb(memory["state_bytes"])),
        ("adapter parameters", f"{memory['adapter_parameters']:,}"),
    ]
    if "fits" in memory:
        rows += [
            (f"fits on {recipe['gpu']}", yes_or_no(memory["fits"])),
            ("largest batch", f"{memory['max_batch']:,}"),
            ("longest sequence", f"{memory['max_seq_len']:,}"),
        ]
    print_table("", None, rows)
    print_notes(memory["notes"])

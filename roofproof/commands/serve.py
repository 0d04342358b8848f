from typing import Any

import click

from roofproof.commands.accounting import function_of, given_options, with_defaults
from roofproof.commands.options import (
    MODEL_HELP,
    accounting_option,
    json_option,
    model_argument,
    number,
)
from roofproof.commands.output import gib, label, print_json, print_notes, print_table, yes_or_no
from roofproof.configs import load_config

_EXAMPLE = "roofproof serve llama-3.1-70b --gpu h200 --bits 8 --context 32k --chats 4"


@click.command("serve", epilog=f"{MODEL_HELP}\n\nExample: {_EXAMPLE}")
@model_argument
@click.option("--gpu", metavar="NAME", help="A card's name, or a TOML file [h100].")
@click.option("--context", type=number, help="Tokens in each chat [8k].")
@click.option("--chats", type=number, help="Chats held at once [1].")
@click.option("--bits", type=number, metavar="16|8|4", help="Ideal weight size, with no scales.")
@click.option("--quant", metavar="FORMAT", help="A real weight format, such as fp8 or awq.")
@click.option("--kv-bits", type=number, metavar="16|8", help="The cache's precision [16].")
@click.option("--tp", type=number, help="Tensor-parallel degree [1].")
@click.option("--pp", type=number, help="Pipeline stages [1].")
@click.option("--utilization", type=float, help="The share of the card to use [0.92].")
@accounting_option
@json_option
def command(model: str, accounting: str, as_json: bool, **options: Any) -> None:
    """Size the memory that serving a model takes."""
    given = given_options(accounting, "serving_memory", options)
    memory = function_of(accounting, "serving_memory")(load_config(model), **given)
    if as_json:
        print_json(memory)
        return
    load = with_defaults(accounting, "serving_memory", given)
    title = f"{model} on {load['gpu']}: {load['chats']:,} × {load['context']:,} tokens"
    print_table(
        title, ["part", "per GPU"], [(label(k), gib(v)) for k, v in memory["bytes"].items()]
    )
    cards, split = memory["cards_needed"], memory.get("split")
    needed = f"{cards:,}" if cards else "no split fits"
    if split and cards > 1:
        needed += " (--tp {tp} --pp {pp})".format(**split)
    verdict = [
        ("fits", yes_or_no(memory["fits"])),
        ("cards needed", needed),
        ("cache budget", gib(memory["cache_budget_bytes"])),
        ("chats that fit", f"{memory['chats_that_fit']:,}"),
        ("longest context", f"{memory['max_context']:,}"),
    ]
    print_table("", None, verdict)
    print_notes(memory["notes"])

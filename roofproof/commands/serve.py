import functools
from typing import Any

import click

from roofproof.commands.accounting import function_of, given_options, other_options, with_defaults
from roofproof.commands.options import (
    MODEL_HELP,
    accounting_option,
    gpu_option,
    html_option,
    json_option,
    model_argument,
    number,
)
from roofproof.commands.output import print_json, print_notes, print_table, write_file
from roofproof.configs import load_config
from roofproof.text import gib, label, yes_or_no

_EXAMPLE = "roofproof serve llama-3.1-70b --gpu h200 --bits 8 --context 32k --chats 4"


@click.command("serve", epilog=f"{MODEL_HELP}\n\nExample: {_EXAMPLE}")
@model_argument
@gpu_option(help="A GPU's name, or a TOML file [h100].")
@click.option("--context", type=number, help="Tokens per sequence [8k].")
@click.option("--chats", type=number, help="Concurrent sequences [1].")
@click.option("--bits", type=number, metavar="16|8|4", help="Ideal weight size, with no scales.")
@click.option("--quant", metavar="FORMAT", help="A real weight format, such as fp8 or awq.")
@click.option("--kv-bits", type=number, metavar="16|8", help="The cache's precision [16].")
@click.option("--tp", type=number, help="Tensor-parallel degree [1].")
@click.option("--pp", type=number, help="Pipeline stages [1].")
@click.option("--utilization", type=float, help="The share of GPU memory to use [0.92].")
@accounting_option
@html_option
@json_option
def command(model: str, accounting: str, html: str | None, as_json: bool, **options: Any) -> None:
    """Size the memory that serving a model takes."""
    given = given_options(accounting, "serving_memory", options)
    ask = functools.partial(function_of(accounting, "serving_memory"), load_config(model), **given)
    memory, workload = ask(), with_defaults(accounting, "serving_memory", given)
    if html:
        from roofproof.pages.serve import page

        fixed = other_options(given, "gpu", "chats", "context", "bits", "quant")
        write_file(html, page(f"Serving {model}{fixed}", ask, workload))
    if as_json:
        print_json(memory)
        return
    title = f"{model} on {workload['gpu']}: {workload['chats']:,} × {workload['context']:,} tokens"
    title += other_options(given, "gpu", "chats", "context")
    print_table(
        title, ["part", "per GPU"], [(label(k), gib(v)) for k, v in memory["bytes"].items()]
    )
    gpus, split = memory["cards_needed"], memory.get("split")
    needed = f"{gpus:,}" if gpus else "no split fits"
    if split and gpus > 1:
        needed += " (--tp {tp} --pp {pp})".format(**split)
    verdict = [
        ("fits", yes_or_no(memory["fits"])),
        ("GPUs needed", needed),
        ("cache budget", gib(memory["cache_budget_bytes"])),
        ("sequences that fit", f"{memory['chats_that_fit']:,}"),
        ("longest context", f"{memory['max_context']:,}"),
    ]
    print_table("", None, verdict)
    print_notes(memory["notes"])

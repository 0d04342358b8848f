import functools
from typing import Any

import click

from roofproof.commands.accounting import both_estimates, function_of, given_options, with_defaults
from roofproof.commands.options import (
    MODEL_HELP,
    accounting_option,
    gpu_option,
    html_option,
    json_option,
    model_argument,
    number,
    size,
)
from roofproof.commands.output import print_json, print_lines, print_notes, print_table, write_file
from roofproof.configs import load_config
from roofproof.impl.families.heads import names_another_head
from roofproof.impl.training.design import TRACE_HINT
from roofproof.spec.cards import find_card
from roofproof.spec.errors import BadInputError, NotCoveredError
from roofproof.spec.questions import Config
from roofproof.spec.recipe import OPTIMIZERS, Recipe, read_recipe
from roofproof.text import gb, label, yes_or_no

_EXAMPLE = "roofproof train llama-3.1-8b --method qlora --seq-len 4k --gpu rtx-4090"


_switch = functools.partial(click.option, is_flag=True, default=None)


@click.command("train", epilog=f"{MODEL_HELP}\n\nExample: {_EXAMPLE}")
@model_argument
@click.option("--method", metavar="full|lora|qlora", help="[lora]")
@click.option("--rank", type=number, help="LoRA rank [16].")
@click.option("--targets", metavar="LIST", help="Such as q,v or q_proj,v_proj [all-linear].")
@click.option("--batch", type=number, help="Sequences per GPU [1].")
@click.option("--seq-len", type=number, help="[2048]")
@click.option("--optimizer", metavar="NAME", help=f"{', '.join(OPTIMIZERS)} [adamw].")
@click.option("--checkpointing/--no-checkpointing", default=None, help="[on]")
@_switch("--eager-attention", help="Attention that keeps its scores, in place of flash attention.")
@_switch("--fused-ce", help="A loss that never holds all the logits.")
@_switch("--grad-accum-buffer", help="Gradients are accumulated over several batches.")
@_switch(
    "--exact-params", help="Course: count a preset's parameters, in place of its nominal size."
)
@click.option(
    "--precision",
    metavar="bf16|mixed|master",
    help="bf16 weights, or fp32 ones that autocast or FSDP2 casts [bf16].",
)
@_switch("--keep-logits", help="The model's output stays alive through the backward pass.")
@click.option("--gpus", type=number, help="[1, or the degree]")
@click.option("--sharding", metavar="ddp|zero2|fsdp", help="How the GPUs share the state [ddp].")
@click.option("--degree", type=number, help="GPUs that share one sequence [1].")
@gpu_option(help="A GPU's name or a TOML file, to see what fits.")
@click.option("--overhead", type=size, help="Memory outside torch's tensors [1.5GB].")
@click.option("--trace", is_flag=True, help="Also trace the real step on a CPU, for any family.")
@click.option("--measure", is_flag=True, help="Also run the real step, with random weights.")
@click.option("--device", metavar="cuda|cpu", default="cuda", help="For --measure [cuda].")
@accounting_option
@html_option
@json_option
def command(
    model: str,
    accounting: str,
    trace: bool,
    measure: bool,
    device: str,
    html: str | None,
    as_json: bool,
    **options: Any,
) -> None:
    """Size the memory that one fine-tuning step takes."""
    given, config = given_options(accounting, "training_memory", options), load_config(model)
    recipe = read_recipe(**{key: given[key] for key in given.keys() & Recipe._fields})
    if (trace or measure) and names_another_head(config):
        raise BadInputError(
            f"--trace and --measure run a causal language model, not {config['architectures'][0]}"
        )
    try:
        memory = function_of(accounting, "training_memory")(config, **given)
    except NotCoveredError as error:
        memory = _without_an_estimate(error, config, recipe, given, trace=trace, measure=measure)
    idle = [key for key in ("rank", "targets") if key in given and recipe.method == "full"]
    memory["notes"] += [
        f"--{key} changes nothing: full fine-tuning has no adapters." for key in idle
    ]
    is_traced = "traced_bytes" in memory
    if trace or measure:
        memory |= _real_step(config, recipe, trace and not is_traced, device if measure else None)
    title = f"{model}, {recipe.method}: {recipe.batch:,} × {recipe.seq_len:,} tokens"
    if html:
        from roofproof.pages.train import page

        estimates = both_estimates(config, recipe, given.get("overhead"))
        estimates |= (
            {"traced" if is_traced else accounting: memory["bytes"]} if "bytes" in memory else {}
        )
        card = find_card(given["gpu"]) if "gpu" in given else None
        write_file(html, page(title, memory, estimates, _changes(memory), card))
    if as_json:
        print_json(memory)
        return
    if "bytes" in memory:
        _print_estimate(title, memory, given.get("gpu"))
    if "estimates" in memory:
        _print_real_step(memory)
    print_notes(memory["notes"])


def _without_an_estimate(
    error: NotCoveredError,
    config: Config,
    recipe: Recipe,
    given: dict[str, Any],
    *,
    trace: bool,
    measure: bool,
) -> dict[str, Any]:
    why = str(error).removesuffix(f"; {TRACE_HINT}")
    if trace:
        from roofproof.commands import real_step

        options = with_defaults("exact", "training_memory", given)
        memory = real_step.answer(config, recipe, options["overhead"], options["gpu"])
        return memory | {"notes": [f"There is no estimate: {why}.", *memory["notes"]]}
    if not measure:
        raise NotCoveredError(f"{why}; {TRACE_HINT}") from None
    notes = [f"There is no estimate: {why}."]
    return {"notes": notes + ["So --gpu gives no verdict without --trace."] * ("gpu" in given)}


def _real_step(config: Config, recipe: Recipe, trace: bool, device: str | None) -> dict[str, Any]:
    from roofproof.commands import real_step

    found = both_estimates(config, recipe, overhead=0)  # torch does not count the overhead
    return {
        **(real_step.measure(config, recipe, device) if device else {}),
        **(real_step.trace(config, recipe) if trace else {}),
        "estimates": {name: found.get(name, {}).get("total") for name in ("exact", "course")},
    }


def _print_estimate(title: str, memory: dict[str, Any], gpu: str | None) -> None:
    buckets = [(label(name), gb(size)) for name, size in memory["bytes"].items()]
    print_table(title, ["bucket", "per GPU"], buckets)
    rows = [("the peak falls in", memory["peak_moment"])] if "peak_moment" in memory else []
    rows += [
        ("state", gb(memory["state_bytes"])),
        ("adapter parameters", f"{memory['adapter_parameters']:,}"),
    ]
    if "deepspeed_bytes" in memory:
        rows.append(("total with DeepSpeed, up to", gb(memory["deepspeed_bytes"])))
    if gpu:
        rows += [
            (f"fits on {gpu}", yes_or_no(memory["fits"])),
            ("largest batch", f"{memory['max_batch']:,}"),
            ("longest sequence", f"{memory['max_seq_len']:,}"),
        ]
    print_table("", None, rows)
    if changes := _changes(memory):
        print_table("Any one of these makes it fit", ["change", "total"], changes)
    elif "changes_that_fit" in memory:
        print_lines(["No single change makes it fit.", ""])


def _changes(memory: dict[str, Any]) -> list[tuple[str, str]]:
    return [(_as_flags(c["options"]), gb(c["total"])) for c in memory.get("changes_that_fit", [])]


def _as_flags(options: dict[str, Any]) -> str:
    def words(flag: str, value: object) -> str:
        return flag if value is True else f"no {flag}" if value is False else f"{flag} {value}"

    return " ".join(words(f"--{key.replace('_', '-')}", value) for key, value in options.items())


def _print_real_step(memory: dict[str, Any]) -> None:
    real = {"traced": memory["traced_bytes"]} if "traced_bytes" in memory else {}
    real |= (
        {f"measured on {memory['device']}": memory["measured_bytes"]} if "device" in memory else {}
    )
    truth = memory.get("measured_bytes") or memory.get("traced_bytes")
    rows = [(name, gb(size) if size else "out of memory", "") for name, size in real.items()]
    rows += [
        (f"{name} accounting", gb(size), f"{size / truth - 1:+z.2%}" if truth else "")
        for name, size in memory["estimates"].items()
        if size
    ]
    print_table("The peak of torch's tensors, with no overhead", ["", "peak", "off by"], rows)

"""The tables of `serve`."""

from collections.abc import Mapping, Sequence
from typing import Any

from roofproof.commands.output import print_table
from roofproof.text import gib, label, yes_or_no

Answer = Mapping[str, Any]


def print_answer(title: str, memory: Answer) -> None:
    parts = [(label(part), gib(size)) for part, size in memory["bytes"].items()]
    print_table(title, ["part", "per GPU"], parts)
    rows = [
        ("fits", _verdict(memory)),
        ("GPUs needed", _needed(memory)),
        ("cache budget", gib(memory["cache_budget_bytes"])),
    ]
    if "startup_cache_bytes" in memory:
        low, high = memory["cache_budget_range_bytes"]
        rows += [
            ("its likely range", f"{gib(low).removesuffix(' GiB')} to {gib(high)}"),
            ("cache needed to start", gib(memory["startup_cache_bytes"])),
            ("cache needed, in blocks", gib(memory["reserved_cache_bytes"])),
        ]
    rows += [
        ("sequences that fit", f"{memory['chats_that_fit']:,}"),
        ("longest context", _longest(memory)),
    ]
    print_table("", None, rows)


def print_comparison(title: str, answers: Sequence[Answer]) -> None:
    """Each GPU at the smallest split that fits."""
    header = ["GPU", "GPUs needed", "fits", "weights per GPU", "cache budget"]
    rows = []
    for answer in answers:
        figures = ["no", "-", "-", "-", "-"]
        if best := answer["at_split"]:
            figures = [_verdict(best), gib(best["bytes"]["weights"])]
            figures += [gib(best["cache_budget_bytes"]), f"{best['chats_that_fit']:,}"]
            figures += [_longest(best)]
        rows.append([answer["gpu"], _needed(answer), *figures])
    print_table(title, [*header, "sequences", "longest context"], rows)


def _verdict(memory: Answer) -> str:
    answer = yes_or_no(memory["fits"])
    return f"borderline (likely {answer})" if memory.get("verdict") == "borderline" else answer


def _longest(memory: Answer) -> str:
    fitting, supported = memory["max_context"], memory.get("model_max_context")
    return f"{fitting:,}" + (
        f" (model: {supported:,})" if supported and supported < fitting else ""
    )


def _needed(memory: Answer) -> str:
    gpus, split = memory["cards_needed"], memory.get("split")
    if not gpus:
        return "no split fits"
    if not split or gpus == 1:
        return f"{gpus:,}"
    dp = gpus // (split["tp"] * split["pp"])
    return f"{gpus:,} (--tp {split['tp']} --pp {split['pp']}{f' --dp {dp}' * (dp > 1)})"

"""A serving workload against each GPU, for every setting of three controls."""

import itertools
from collections.abc import Callable, Mapping
from typing import Any

from roofproof.pages.rendering import State, render, width
from roofproof.spec.cards import Card, find_card
from roofproof.spec.questions import SERVING_PARTS, ServingMemory
from roofproof.text import counted, gib

_CARDS = ("rtx-4090", "rtx-5090", "l40s", "h100", "h200")
_CONTEXTS, _CHATS = [2**n for n in range(9, 18)], [2**n for n in range(7)]


def page(title: str, ask: Callable[..., ServingMemory], workload: Mapping[str, Any]) -> str:
    """It opens at `workload`: the options that `ask` has unless it is given others."""
    cards = sorted(
        {*map(find_card, (*_CARDS, workload["gpu"]))}, key=lambda c: (c.memory_mib, c.name)
    )
    other = {"quant": None} if "quant" in workload else {}
    formats = {f"{bits} bits": {"bits": bits, **other} for bits in (16, 8, 4)}
    chosen = (
        f"{workload['bits']} bits"
        if workload["bits"]
        else workload["quant"] or "as its config says"
    )
    formats = formats if workload["bits"] else {chosen: {}} | formats
    contexts, chats = (
        sorted({*_CONTEXTS, workload["context"]}),
        sorted({*_CHATS, workload["chats"]}),
    )
    states = {}
    for (i, weights), (j, context), (k, number) in itertools.product(
        enumerate(formats.values()), enumerate(contexts), enumerate(chats)
    ):
        answers = {card: ask(**weights, gpu=card, context=context, chats=number) for card in cards}
        shown = {"context": f"{context:,} tokens", "chats": f"{number:,}"}
        states[f"{i},{j},{k}"] = {**shown, **_bars(answers, find_card(workload["gpu"]))}
    start = [
        list(formats).index(chosen),
        contexts.index(workload["context"]),
        chats.index(workload["chats"]),
    ]
    return render(
        "serve",
        title,
        ask()["notes"],
        states=states,
        state=states[",".join(map(str, start))],
        start=start,
        formats=list(formats),
        contexts=contexts,
        chats=chats,
        cards=cards,
        card=find_card(workload["gpu"]),
        parts=SERVING_PARTS,
    )


def _bars(answers: Mapping[Card, ServingMemory], chosen: Card) -> State:
    def offered(answer: ServingMemory) -> int:
        return answer["cache_budget_bytes"] + answer["bytes"]["total"] - answer["bytes"]["kv_cache"]

    scale = max(max(offered(answer), answer["bytes"]["total"]) for answer in answers.values())
    state = {part: gib(size) for part, size in answers[chosen]["bytes"].items()}
    for row, answer in enumerate(answers.values()):
        state |= {f"{part}{row}": width(answer["bytes"][part], scale) for part in SERVING_PARTS}
        state[f"card{row}"] = width(offered(answer), scale)
        state[f"verdict{row}"] = _verdict(answer)
    return state


def _verdict(answer: Mapping[str, Any]) -> str:
    doubt = " (borderline)" if answer.get("verdict") == "borderline" else ""
    if answer["fits"] and (obstacle := answer.get("obstacle")):
        return f"✗ {obstacle['reason']}"
    if answer["fits"]:
        return f"✓ fits{doubt}, with room for {counted(answer['chats_that_fit'], 'sequence')}"
    needed = answer["cards_needed"]
    return f"✗ needs {needed:,} GPUs{doubt}" if needed else "✗ no split fits"

"""`serve --trace`: real vLLM's answer, beside ours."""

from collections.abc import Mapping
from typing import Any

from roofproof.commands.output import print_table
from roofproof.harness.errors import NotApplicableError, OracleError
from roofproof.properties.oracles.vllm import ask_vllm
from roofproof.spec.questions import Config
from roofproof.text import gib


def traced(config: Config, workload: Mapping[str, Any], budget: int | None) -> dict[str, Any]:
    """vLLM's figures, or under `unanswered` why there are none."""
    options = {key: value for key, value in workload.items() if key not in ("chats", "utilization")}
    try:
        answer = ask_vllm(config, **options, budget=max(0, budget or 0))
    except (NotApplicableError, OracleError) as error:
        return {"unanswered": str(error)}
    return {
        "release": answer.release,
        "refusal": answer.refusal,
        "weight_bytes": answer.weight_bytes,
        "startup_cache_bytes": answer.startup_cache_bytes,
        "kv_tokens": answer.kv_tokens,
        "shortfall": answer.shortfall if budget is not None else None,
    }


def print_beside(memory: Mapping[str, Any] | None, vllm: Mapping[str, Any]) -> list[str]:
    """Returns the notes that go with it."""
    if "unanswered" in vllm:
        return [f"vLLM gave no answer: {vllm['unanswered']}"]
    if vllm["refusal"]:
        return [f"vLLM {vllm['release']} refuses this: {vllm['refusal']}"]
    weights, startup = "-", "-"
    if memory:
        weights, startup = gib(memory["bytes"]["weights"]), gib(memory["startup_cache_bytes"])
    rows = [
        ("weights", weights, gib(vllm["weight_bytes"])),
        ("cache needed to start", startup, gib(vllm["startup_cache_bytes"])),
    ]
    if vllm["kv_tokens"]:
        rows.append(("tokens that our budget holds", "-", f"{vllm['kv_tokens']:,}"))
    print_table("", ["per GPU", "ours", f"vLLM {vllm['release']}"], rows)
    if vllm["shortfall"]:
        return [f"In our budget, vLLM would not start: {vllm['shortfall']}"]
    return []

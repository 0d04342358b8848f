"""Puts a question of `serving_memory` to vLLM, and tells its refusals from its failures."""

from collections.abc import Mapping, Sequence
from typing import Any

from roofproof.harness.errors import NotApplicableError, OracleError
from roofproof.properties.oracles.vllm.answer import VllmAnswer
from roofproof.properties.oracles.vllm.checkpoints import checkpoint_of
from roofproof.properties.oracles.vllm.client import send
from roofproof.properties.oracles.vllm.gpus import device_of
from roofproof.spec.arguments import bit_width
from roofproof.spec.cards import GIB, Card, find_card
from roofproof.spec.questions import Config


def ask_vllm(
    config: Config,
    *,
    gpu: str | Card = "h100",
    context: int | None = None,
    bits: int | None = None,
    quant: str | None = None,
    kv_bits: int | None = None,
    tp: int = 1,
    pp: int = 1,
    dp: int = 1,
    ep: bool = False,
    max_num_seqs: int | None = None,
    max_num_batched_tokens: int | None = None,
    block_size: int | None = None,
    text_only: bool = False,
    budget: int = 40 * GIB,
) -> VllmAnswer:
    """An option of None is vLLM's own default. `budget` is the bytes that the cache may take.

    Raises NotApplicableError where vLLM is not set up, has no such GPU or format, or cannot build
    the model at all; and OracleError where a stub or the worker fails.
    """
    device = device_of(find_card(gpu))
    files, quantization = checkpoint_of(config, bits, quant)
    plain: dict[str, Any] = {
        "files": files,
        "arguments": {"quantization": quantization, "language_model_only": text_only},
        "kv_bits": None,
        "budget": int(budget),
    }
    arguments = {
        "max_model_len": context,
        "tensor_parallel_size": tp,
        "pipeline_parallel_size": pp,
        "data_parallel_size": dp,
        "enable_expert_parallel": ep,
        "max_num_seqs": max_num_seqs,
        "max_num_batched_tokens": max_num_batched_tokens,
        "block_size": block_size,
    }
    asked = plain | {
        "arguments": plain["arguments"] | arguments,
        "kv_bits": None if kv_bits is None else bit_width("kv_bits", kv_bits, (16, 8)),
    }
    reply = _checked(send(device, asked))
    # It has refused the options only if it runs the same model without them.
    if "refusal" in reply and "refusal" in (without := _checked(send(device, plain))):
        raise NotApplicableError(
            f"vLLM {reply['release']} cannot build this model: {without['refusal']}"
        )
    return VllmAnswer.from_json(reply)


def settings_of_vllm(
    config: Config,
    flags: Sequence[str] = (),
    *,
    gpu: str | Card = "h100",
    load: bool = False,
    memory: Mapping[str, int] | None = None,
) -> dict[str, Any]:
    """What `vllm serve` with these flags runs with, under the names of `serving_memory`'s options;
    or its `refusal`.

    `load` builds the model, which adds `block_size`, `weight_bytes` and `workspace_bytes`. `memory`
    adds `budget_bytes`, from the bytes that a GPU would measure: its `total`, what is `free` at the
    start, what is `resident` after warm-up, and a step's `peak`.
    """
    files, _ = checkpoint_of(config, None, None)
    request = {"files": files, "flags": list(flags), "load": load, "memory": memory}
    reply = _checked(send(device_of(find_card(gpu)), request))
    settings = reply.pop("settings", {})
    return {**reply, **settings}


def _checked(reply: dict[str, Any]) -> dict[str, Any]:
    if "failure" in reply:
        raise OracleError(f"vLLM failed on the pretended GPU: {reply['failure']}")
    return reply

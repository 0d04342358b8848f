"""Serving memory, following how vLLM divides a GPU's memory. The defaults are `vllm serve`'s."""

from typing import Literal, TypedDict

from roofproof.impl import built
from roofproof.impl.families.fields import Fields, as_object
from roofproof.impl.formats.reading import weight_format
from roofproof.impl.formats.served import Served
from roofproof.impl.model import Model
from roofproof.impl.search import largest_near
from roofproof.impl.serving import vllm_profile
from roofproof.impl.serving.context import context_limits
from roofproof.impl.serving.notes import notes_on
from roofproof.impl.serving.settings import (
    DEFAULT_UTILIZATION,
    Settings,
    read_batch,
    read_block_size,
    read_kv_bits,
)
from roofproof.impl.serving.splits import MOST_PP, MOST_TP, smallest_split
from roofproof.impl.serving.stages import Deployment, Rank, Stage
from roofproof.impl.serving.starting import Obstacle, obstacle_to
from roofproof.spec.arguments import amount, count, flag
from roofproof.spec.cards import GIB, Card, find_card
from roofproof.spec.errors import NotCoveredError, SplitError
from roofproof.spec.questions import Config, ServingMemory

__all__ = ["MOST_PP", "MOST_TP", "ExactServingMemory", "serving_memory"]

_UNBOUNDED = 2**40
_OTHER_CACHES = ("minicpm3", "zaya")  # vLLM does not keep what transformers does
_GEMMA4_VIDEO_TOKENS = 2496  # which attend each other both ways, and so must fit in one batch


class EngineSettings(TypedDict):
    """The options that have defaults, as given or as vLLM would set them."""

    context: int
    utilization: float
    max_num_seqs: int
    max_num_batched_tokens: int
    block_size: int  # before vLLM enlarges it for recurrent states
    kv_bits: int


class ExactServingMemory(ServingMemory):
    split: dict[str, int] | None  # the tp and pp that `cards_needed` stands for
    reserved_cache_bytes: int  # what the workload needs of the budget, in whole blocks
    model_max_context: int | None  # which `max_context`, a limit of memory, may exceed
    verdict: Literal["fits", "borderline", "does not fit"]
    starts: bool
    obstacle: Obstacle | None  # why it does not
    settings: EngineSettings


def serving_memory(
    config: Config,
    *,
    gpu: str | Card = "h100",
    context: int | None = None,
    chats: int = 1,
    bits: int | None = None,
    quant: str | None = None,
    kv_bits: int | None = None,
    tp: int = 1,
    pp: int = 1,
    utilization: float | None = None,
    max_num_seqs: int | None = None,
    max_num_batched_tokens: int | None = None,
    block_size: int | None = None,
    ep: bool = False,
    dp: int = 1,
    text_only: bool = False,
) -> ExactServingMemory:
    """Sizes are those of the fullest GPU, or of the fullest on which the workload does not fit."""
    card, chats, text_only = find_card(gpu), count("chats", chats), flag("text_only", text_only)
    tp, pp, dp = count("tp", tp), count("pp", pp), count("dp", dp)
    utilization = DEFAULT_UTILIZATION if utilization is None else utilization
    utilization = amount("utilization", utilization, positive=True, maximum=1)
    model = _covered_model(config)
    limits = context_limits(model)
    context = limits.default if context is None else count("context", context)
    served = Served(model, weight_format(config, model, bits, quant))
    settings = Settings(
        card=card,
        offered=int(utilization * card.memory_bytes),
        batch=read_batch(
            card, max_num_seqs, max_num_batched_tokens, _video_tokens(config, model, text_only)
        ),
        block_size=read_block_size(block_size),
        kv_bits=read_kv_bits(served, card, kv_bits),
        dp=dp,
        ep=flag("ep", ep),
        has_default_tokens=max_num_batched_tokens is None,
    )
    deployment = _deployment(config, served, settings, context, text_only)
    stages, per_rank = list(Rank(deployment, tp).stages(pp)), -(-chats // dp)
    _check_the_gathered_tokens(stages)

    short = [stage for stage in stages if not stage.holds(per_rank)]
    fullest = max(short or stages, key=lambda stage: (stage.weights, stage.block_bytes))
    parts = {
        "weights": fullest.weights,
        "kv_cache": fullest.cache(per_rank),
        "activations": fullest.estimate.activations,
        "overhead": fullest.overhead,
    }
    obstacle = obstacle_to(deployment, stages, limits.longest)
    notes = [obstacle["reason"]] if obstacle else []
    notes += notes_on(deployment, fullest, per_rank)
    room = min(stage.budget / max(1, stage.in_blocks(per_rank)) for stage in stages)  # in workloads
    max_context = largest_near(
        lambda n: all(s.at(n).holds(per_rank) for s in stages), _UNBOUNDED, int(room * context)
    )
    if max_context == _UNBOUNDED:
        max_context = max(context, limits.longest or 0)
        notes.append("The cache stops growing, so memory sets no limit on the context.")
    elif limits.longest and max(context, max_context) > limits.longest:
        notes.append(f"The model supports at most {limits.longest:,} tokens.")
    most_chats = largest_near(
        lambda n: all(stage.holds(n) for stage in stages), _UNBOUNDED, int(room * per_rank)
    )
    surely, perhaps = (
        all(stage.reserved(per_rank) <= stage.budget_range[end] for stage in stages)
        for end in (0, 1)
    )
    split, batch = smallest_split(deployment, per_rank), fullest.worker.batch
    return {
        "bytes": parts | {"total": sum(parts.values())},
        "cache_budget_bytes": fullest.budget,
        "cache_budget_range_bytes": list(fullest.budget_range),
        "startup_cache_bytes": fullest.in_blocks(1),
        "reserved_cache_bytes": fullest.reserved(per_rank),
        "fits": not short,
        "verdict": "fits" if surely else "borderline" if perhaps else "does not fit",
        "starts": obstacle is None,
        "obstacle": obstacle,
        "cards_needed": split.tp * split.pp * dp if split else None,
        "split": split._asdict() if split else None,
        "chats_that_fit": dp * (batch.sequences if most_chats == _UNBOUNDED else most_chats),
        "max_context": max_context,
        "model_max_context": limits.longest,
        "settings": {
            "context": context,
            "utilization": utilization,
            "max_num_seqs": batch.sequences,
            "max_num_batched_tokens": batch.tokens,
            "block_size": settings.block_size,
            "kv_bits": settings.kv_bits,
        },
        "source": model.source,
        "notes": notes,
    }


def _covered_model(config: Config) -> Model:
    """No option gets round these refusals, so they come before any that asks for an option."""
    model = built.read_or_build(config)
    if model.unknown_cache:
        raise NotCoveredError(model.unknown_cache)
    if model.family in _OTHER_CACHES:
        raise NotCoveredError(f"vLLM's own cache for {model.family} models is not covered")
    return model


def _video_tokens(config: Config, model: Model, text_only: bool) -> int:
    sees_videos = model.config.get("use_bidirectional_attention") == "vision" and not text_only
    return _GEMMA4_VIDEO_TOKENS if sees_videos and "vision_config" in config else 0


def _check_the_gathered_tokens(stages: list[Stage]) -> None:
    """The experts' buffers differ from kernel to kernel. Where they would take over a third of the
    GPU, the kernel decides the answer."""
    worker = max((stage.worker for stage in stages), key=vllm_profile.expert_workspace)
    size, most = vllm_profile.expert_workspace(worker), worker.card.memory_bytes // 3
    if worker.dp > 1 and size > most:
        tokens = worker.batch.tokens
        fewer = 2 ** (max(1, tokens * most // size).bit_length() - 1)
        raise NotCoveredError(
            f"dp {worker.dp} with {tokens:,} batched tokens is not covered: vLLM's default "
            f"all-to-all ({vllm_profile.default_all_to_all(worker.card)}) sizes each GPU's expert "
            f"buffers for every rank's tokens, and some kernels would take {size / GIB:,.0f} GiB; "
            f"give max_num_batched_tokens of {fewer:,} or fewer"
        )


def _deployment(
    config: Config, served: Served, settings: Settings, context: int, text_only: bool
) -> Deployment:
    model = served.model
    if settings.ep and not model.has_experts:
        raise SplitError("ep cannot run: the model has no experts")
    is_multimodal = model.config.get("model_type") != config["model_type"]
    encoders = built.encoders(config) if is_multimodal and not text_only else ()
    # vLLM divides the vision encoder's heads even where text_only leaves out its weights.
    is_divided = is_multimodal and not model.family.startswith("gemma4")
    given = config.get("vision_config") if is_divided else None
    vision = Fields(as_object("vision_config", given or {}), {})
    heads = vision.optional_size("num_heads") or vision.optional_size("num_attention_heads")
    video = _video_tokens(config, model, text_only)
    return Deployment(served, settings, encoders, heads or 0, is_multimodal, context, video)

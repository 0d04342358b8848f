"""What a training estimate assumes, and what no oracle confirms."""

from collections.abc import Iterator

from roofproof.impl.model import Model
from roofproof.impl.training.deepspeed import DEEPSPEED_NOTES
from roofproof.impl.training.design import Design
from roofproof.spec.questions import Config
from roofproof.spec.recipe import FUSED_CE_CHUNKS, Recipe


def training_notes(config: Config, model: Model, design: Design, recipe: Recipe) -> Iterator[str]:
    yield from model.notes
    yield (
        "This follows transformers 5.27 and peft 0.22. The overhead stands for the CUDA context, "
        "kernels' workspace and fragmentation, and is unconfirmed."
    )
    if config.get("quantization_config"):
        yield "The config's quantization is ignored: the method decides how weights are stored."
    yield from model.length_notes(recipe.seq_len)
    if recipe.precision == "mixed":
        yield "The fp32 weights are their own master copy. Their bf16 casts count as activations."
        if recipe.shards > 1:
            yield "Autocast keeps those casts whole on every GPU; --precision master does not."
    if recipe.precision == "master":
        yield "As under FSDP2's bf16 policy. The fp32 weights and their copies count as weights."
    if recipe.fused_ce:
        yield f"The loss is taken in {FUSED_CE_CHUNKS} chunks. A fused kernel may need less."
        if recipe.keep_logits:
            yield "Keeping the logits changes nothing: a fused loss returns none."
    if design.caps_scores and not recipe.eager_attention:
        yield "Capped scores need FlashAttention; without it, transformers uses eager attention."
    if recipe.method != "full" and model.has_experts:
        yield "peft's all-linear adapts every expert, and bitsandbytes quantizes none."
    yield from _of_several_gpus(recipe)


def _of_several_gpus(recipe: Recipe) -> Iterator[str]:
    if recipe.sharding != "ddp" and not recipe.uses_fsdp:
        yield "Sharding changes nothing on one GPU."
    if recipe.sharding in DEEPSPEED_NOTES:
        yield DEEPSPEED_NOTES[recipe.sharding]
    plain = recipe.method != "qlora" and recipe.optimizer in ("adamw", "adamw_foreach", "sgd")
    if recipe.uses_fsdp and not plain:
        yield "Its weights and state are taken to shard evenly; no trace confirms that."
    if recipe.uses_fsdp and recipe.method == "qlora":
        yield "Published QLoRA runs under the older FSDP1 took up to 27% more, so leave room."
    if recipe.fused_ce and (recipe.gpus > 1 or recipe.uses_fsdp):
        yield "No trace confirms a fused loss on several GPUs, or under FSDP."
    if recipe.degree > 1:
        yield "The sequence is split as by Ulysses. No trace confirms that step's memory."

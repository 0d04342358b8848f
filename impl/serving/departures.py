"""Where a family's code in vLLM departs from the usual way of splitting a model."""

from roofproof.impl.formats.served import Served
from roofproof.impl.model import Attention, Experts, Layer, Mlp, Model, Tensor
from roofproof.impl.model.mixers import KvSource
from roofproof.impl.model.tensors import share
from roofproof.impl.serving.settings import Settings
from roofproof.spec.errors import SplitError

_BOTH_ENDS_ON_EVERY_STAGE = ("falcon", "mixtral", "phimoe")
_EMBEDDING_ON_EVERY_STAGE = ("cohere", "gemma2", "gemma4", "lfm2", "opt", "bloom", "gpt2")
# With both ep and dp these divide the tokens among the ranks, which then need whole matrices.
_WHOLE_MLPS = ("deepseek_v32", "glm_moe_dsa")
_WHOLE_SHARED_EXPERTS = (*_WHOLE_MLPS, "deepseek", "kimi", "llama4", "qwen3", "nemotron_h")


def with_whole_parts(split: Model, whole: Model, settings: Settings) -> Model:
    divides_tokens = settings.ep and settings.dp > 1
    keeps_mlps = split.family == "gpt_bigcode" or (divides_tokens and split.family in _WHOLE_MLPS)
    keeps_shared = divides_tokens and split.family.startswith(_WHOLE_SHARED_EXPERTS)

    def held(layer: Layer, unsplit: Layer) -> Layer:
        part, full = layer.feed_forward, unsplit.feed_forward
        if keeps_shared and isinstance(part, Experts) and isinstance(full, Experts):
            return layer._replace(feed_forward=part._replace(shared=full.shared))
        return layer._replace(feed_forward=full) if keeps_mlps and isinstance(part, Mlp) else layer

    pairs = zip(split.runs, whole.runs, strict=True)
    return split._replace(runs=tuple((held(a, b), n) for (a, n), (b, _) in pairs))


def check_split(split: Served, tp: int, settings: Settings) -> None:
    if split.model.family == "gpt_oss":  # it does not replicate them
        share(split.model.config.get("num_key_value_heads") or 8, tp, "KV heads")
    if split.format.is_fp8 and not settings.card.fp8_tflops:  # Marlin cannot cut blocks finer
        parts = (layer.feed_forward for layer, _ in split.model.runs)
        block = getattr(split.format.layout, "block_inputs", None) or 1
        if tp > 1 and any(part.expert.width % block for part in parts if isinstance(part, Experts)):
            raise SplitError(f"tp {tp} cannot run on this GPU: it cuts the experts' FP8 blocks")


def ends_of_a_stage(model: Model, first: bool, last: bool) -> tuple[Tensor, ...]:
    """A stage that has the head but not the embedding needs a copy of a tied weight."""
    embeds = first or model.family.startswith(_EMBEDDING_ON_EVERY_STAGE)
    if model.family in _BOTH_ENDS_ON_EVERY_STAGE:
        embeds = last = True
    after = model.after if embeds else model.untied().after
    return (model.before if embeds else ()) + (after if last else ())


def most_stages(layers: list[Layer]) -> int:
    """A layer that shares a cache must be in one stage with the last of its kind to have one."""
    mixers = [(index, layer.mixer) for index, layer in enumerate(layers)]
    attending = [(index, mixer) for index, mixer in mixers if isinstance(mixer, Attention)]
    owners = {m.window: index for index, m in attending if m.kv is not KvSource.EARLIER_LAYER}
    shared = (owners[m.window] for _, m in attending if m.kv is KvSource.EARLIER_LAYER)
    return len(layers) // (len(layers) - min(shared, default=len(layers) - 1))

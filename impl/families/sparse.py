"""Mixtures of experts."""

from roofproof.impl.families.dense import QWEN_WINDOWS
from roofproof.impl.families.fields import Fields
from roofproof.impl.families.pieces import (
    FULL,
    all_but_every,
    attention,
    by_layer,
    decoder,
    experts,
    mlp,
    stack,
    windowed,
    with_head_bias,
)
from roofproof.impl.families.registry import Defaults, Sizes, family
from roofproof.impl.model import FUSED_GATE, Attention, Experts, FeedForward, Layer, Model, norms
from roofproof.impl.model.mixers import OutputGate, QkNorm
from roofproof.spec.errors import BadInputError

_EITHER_COUNT = "num_local_experts num_experts"


def routed(total: int, per_token: int, width: int | None = None) -> Defaults:
    """A family's default experts."""
    counts = {"experts": total, "num_experts_per_tok": per_token}
    return counts | ({"moe_intermediate_size": width} if width else {})


def adapted(part: Experts) -> Experts:
    return part._replace(adapts_router=True, adapts_experts=True)


@family(
    "mixtral",
    Sizes(vocab=32000, hidden=4096, mlp=14336, layers=32, heads=32, kv_heads=8),
    spellings=_EITHER_COUNT,
    **routed(8, per_token=2),
    sliding_window=None,
)
def mixtral(config: Fields) -> Model:
    mixer = Attention(*config.heads(), window=config.optional_size("sliding_window"))
    return decoder(config, mixer, adapted(experts(config, mlp(config))))


@family(
    "minimax_m2",
    Sizes(vocab=200064, hidden=3072, mlp=1536, layers=62, heads=48, kv_heads=8, head_dim=128),
    spellings=_EITHER_COUNT,
    **routed(256, per_token=8),
)
def minimax_m2(config: Fields) -> Model:
    mixer = Attention(*config.heads(), qk_norm=QkNorm.ALL_HEADS)
    return decoder(config, mixer, adapted(experts(config, mlp(config))))


@family(
    "phimoe",
    Sizes(vocab=32064, hidden=4096, mlp=6400, layers=32, heads=32, kv_heads=8),
    spellings="num_local_experts",
    **routed(16, per_token=2),
    sliding_window=None,
)
def phimoe(config: Fields) -> Model:
    mixer = attention(config)._replace(window=config.optional_size("sliding_window"))
    part = experts(config, mlp(config))._replace(adapts_router=True)
    model = decoder(config, mixer, part, norm_bias=True)
    return with_head_bias(model) if config.flag("lm_head_bias") else model


@family(
    "gpt_oss",
    Sizes(vocab=201088, hidden=2880, mlp=2880, layers=36, heads=64, kv_heads=8, head_dim=64),
    spellings=_EITHER_COUNT,
    **routed(128, per_token=4),
    attention_bias=True,
    sliding_window=128,
    layer_types=None,
)
def gpt_oss(config: Fields) -> Model:
    mixers = windowed(config, attention(config)._replace(sinks=True), all_but_every(2))
    expert = mlp(config, bias=True)._replace(names=FUSED_GATE)
    return decoder(config, mixers, experts(config, expert)._replace(router_bias=True))


def qwen_experts(config: Fields, *, shared: bool) -> Experts:
    part = experts(config, mlp(config, "moe_intermediate_size"))
    if not shared:
        return part
    width = config.size("shared_expert_intermediate_size", minimum=0)
    return part._replace(shared=part.expert._replace(width=width), shared_gate=True)


def qwen_feed_forwards(config: Fields, *, shared: bool, adapts: bool) -> list[FeedForward]:
    dense, step = config.indices("mlp_only_layers"), config.size("decoder_sparse_step")
    if not config.size("experts", minimum=0):
        return [mlp(config)] * config.depth()
    part = qwen_experts(config, shared=shared)._replace(adapts_router=adapts, adapts_experts=adapts)
    return [mlp(config) if i in dense or (i + 1) % step else part for i in range(config.depth())]


@family(
    "qwen2_moe",
    Sizes(vocab=151936, hidden=2048, mlp=5632, layers=24, heads=16, kv_heads=16),
    spellings="num_experts",
    **routed(60, per_token=4, width=1408) | QWEN_WINDOWS,
    shared_expert_intermediate_size=5632,
    decoder_sparse_step=1,
    qkv_bias=True,
)
def qwen2_moe(config: Fields) -> Model:
    mixers = windowed(
        config,
        Attention(*config.heads(), qkv_bias=config.flag("qkv_bias")),
        lambda index: index % 2 == 0 and index < config.size("max_window_layers", minimum=0),
        switched_on=config.flag("use_sliding_window"),
    )
    return decoder(config, mixers, qwen_feed_forwards(config, shared=True, adapts=True))


@family(
    "qwen3_moe",
    Sizes(vocab=151936, hidden=2048, mlp=6144, layers=24, heads=32, kv_heads=4),
    spellings=_EITHER_COUNT,
    **routed(128, per_token=8, width=768),
    decoder_sparse_step=1,
    sliding_window=4096,
)
@family(
    "qwen3_vl_moe_text",
    Sizes(vocab=151936, hidden=2048, mlp=5632, layers=24, heads=16, kv_heads=16),
    spellings=_EITHER_COUNT,
    **routed(60, per_token=4, width=1408),
    decoder_sparse_step=1,
    tie_word_embeddings=True,
)
def qwen3_moe(config: Fields) -> Model:
    window = config.optional_size("sliding_window") if config.flag("use_sliding_window") else None
    mixer = attention(config)._replace(qk_norm=QkNorm.PER_HEAD, window=window)
    adapts = config.get("model_type") == "qwen3_moe"
    return decoder(config, mixer, qwen_feed_forwards(config, shared=False, adapts=adapts))


@family(
    "llama4_text",
    Sizes(vocab=202048, hidden=5120, mlp=8192, layers=48, heads=40, kv_heads=8, head_dim=128),
    spellings="num_local_experts",
    **routed(16, per_token=1),
    intermediate_size_mlp=16384,
    interleave_moe_layer_step=1,
    no_rope_layer_interval=4,
    attention_chunk_size=8192,
    layer_types=None,
)
def llama4(config: Fields) -> Model:
    full, depth = attention(config), config.depth()
    chunk = config.optional_size("attention_chunk_size")
    # Despite its name, no_rope_layers holds 1 for a layer with RoPE. Those are the chunked ones.
    rotates = (
        config.get("no_rope_layers")
        if config.indices("no_rope_layers")
        else [all_but_every(config.size("no_rope_layer_interval"))(index) for index in range(depth)]
    )
    if len(rotates) != depth:
        raise BadInputError(f"no_rope_layers must list all {depth} layers, or be empty")
    kinds = {FULL: full} | (
        {"chunked_attention": full._replace(window=chunk, chunked=True)} if chunk else {}
    )
    mixers = by_layer(
        config,
        "layer_types",
        kinds,
        lambda i: "chunked_attention" if chunk and rotates[i] else FULL,
    )
    step = config.size("interleave_moe_layer_step")
    listed = config.get("moe_layers") is not None
    sparse = config.indices("moe_layers") if listed else range(step - 1, depth, step)
    part = experts(config, mlp(config))._replace(shared=mlp(config), adapts_router=True)
    dense = mlp(config, "intermediate_size_mlp")
    return decoder(config, mixers, [part if index in sparse else dense for index in range(depth)])


@family(
    "muse_spark_text",
    Sizes(vocab=202048, hidden=8192, mlp=16384, layers=62, heads=128, kv_heads=16, head_dim=64),
    spellings="num_local_experts",
    **routed(256, per_token=8, width=4096),
    moe_hidden_size=4096,
    sliding_window=2048,
    layer_types=None,
)
def muse_spark(config: Fields) -> Model:
    depth, latent = config.depth(), config.size("moe_hidden_size")
    full = attention(config)._replace(gate=OutputGate.OWN_PROJ)
    mixers = windowed(config, full, lambda index: (depth - 1 - index) % 4 != 0)
    others = norms(config.size("hidden_size"), 5)  # three norms, and two gates on the residual
    part = experts(config, mlp(config, "moe_intermediate_size"))._replace(latent_width=latent)
    kinds = {
        "dense": Layer(None, mlp(config), others),
        "sparse": Layer(None, part, others + norms(latent, 2)),
    }
    layers = by_layer(config, "mlp_layer_types", kinds, lambda index: "sparse")
    return stack(config, [layer._replace(mixer=m) for layer, m in zip(layers, mixers, strict=True)])

"""DeepSeek and similar models: dense first layers, shared experts, and latent attention."""

from roofproof.impl.families.fields import Fields
from roofproof.impl.families.pieces import attention, by_layer, decoder, experts, mlp
from roofproof.impl.families.registry import Defaults, Sizes, family
from roofproof.impl.families.sparse import adapted, routed
from roofproof.impl.model import FeedForward, LatentAttention, Model
from roofproof.impl.model.mixers import Indexer, QkNorm

_COUNTS = "n_routed_experts num_local_experts"
_LATENT: Defaults = {
    "q_lora_rank": 1536,
    "kv_lora_rank": 512,
    "qk_nope_head_dim": 128,
    "qk_rope_head_dim": 64,
    "v_head_dim": 128,
}
_V3: Defaults = {
    **_LATENT,
    **routed(256, per_token=8, width=2048),
    "n_shared_experts": 1,
    "first_k_dense_replace": 3,
}
_INDEXED: Defaults = {
    "index_topk": 2048,
    "index_head_dim": 128,
    "index_n_heads": 64,
    "layer_types": None,
}
_GLM5: Defaults = {
    "q_lora_rank": 2048,
    "qk_nope_head_dim": 192,
    "v_head_dim": 256,
    "index_n_heads": 32,
}


def _feed_forwards(config: Fields, bias: bool = False) -> list[FeedForward]:
    part = experts(config, mlp(config, "moe_intermediate_size"))
    shared_width = part.expert.width * config.size("n_shared_experts", minimum=0)
    sparse = adapted(part)._replace(shared=part.expert._replace(width=shared_width, bias=bias))
    kinds: dict[str, FeedForward] = {"dense": mlp(config, bias=bias), "sparse": sparse}
    dense_first = config.size("first_k_dense_replace", minimum=0)
    return by_layer(
        config, "mlp_layer_types", kinds, lambda i: "dense" if i < dense_first else "sparse"
    )


def _latent_attention(config: Fields) -> LatentAttention:
    return LatentAttention(
        heads=config.size("num_attention_heads"),
        query_rank=config.optional_size("q_lora_rank"),
        latent_width=config.size("kv_lora_rank"),
        plain_dim=config.size("qk_nope_head_dim"),
        rotary_dim=config.size("qk_rope_head_dim"),
        value_dim=config.size("v_head_dim"),
        bias=config.flag("attention_bias"),
    )


@family(
    "glm4_moe",
    Sizes(vocab=151552, hidden=4096, mlp=10944, layers=46, heads=96, kv_heads=8),
    spellings=_COUNTS,
    **routed(128, per_token=8, width=1408),
    n_shared_experts=1,
    first_k_dense_replace=1,
)
def glm4_moe(config: Fields) -> Model:
    qk_norm = config.flag("use_qk_norm")
    mixer = attention(config)._replace(out_bias=False, qk_norm=QkNorm.PER_HEAD if qk_norm else None)
    return decoder(config, mixer, _feed_forwards(config.changed(mlp_layer_types=None)))


@family(
    "deepseek_v2",
    Sizes(vocab=102400, hidden=4096, mlp=11008, layers=32, heads=32),
    spellings="n_routed_experts num_experts",
    **_LATENT,
    experts=64,
    moe_intermediate_size=1407,
    n_shared_experts=2,
    first_k_dense_replace=0,
)
@family(
    "deepseek_v3",
    Sizes(vocab=129280, hidden=7168, mlp=18432, layers=61, heads=128),
    also="kimi_k2",
    spellings=_COUNTS,
    **_V3,
)
def deepseek(config: Fields) -> Model:
    bias = config.get("model_type") == "deepseek_v2" and config.flag("mlp_bias")
    parts = _feed_forwards(config.changed(mlp_layer_types=None), bias)
    return decoder(config, _latent_attention(config), parts)


@family(
    "deepseek_v32",
    Sizes(vocab=129280, hidden=7168, mlp=18432, layers=61, heads=128),
    spellings=f"{_COUNTS} num_experts",
    **_V3 | _INDEXED,
)
def deepseek_v32(config: Fields) -> Model:
    return decoder(config, _indexed_attention(config), _feed_forwards(config))


@family(
    "glm_moe_dsa",
    Sizes(vocab=154880, hidden=6144, mlp=12288, layers=78, heads=64),
    spellings=f"{_COUNTS} num_experts",
    **_V3 | _INDEXED | _GLM5,
    index_topk_freq=1,
    index_skip_topk_offset=2,
)
def glm_moe_dsa(config: Fields) -> Model:
    """A layer may take the tokens that an earlier layer's indexer chose."""
    period = config.size("index_topk_freq")
    offset = config.size("index_skip_topk_offset", minimum=0)
    own = _indexed_attention(config)
    sharing = own._replace(indexer=None)
    kinds = {"full": own, "F": own, "shared": sharing, "S": sharing}
    listed = config.get("indexer_types") or config.get("index_topk_pattern")
    mixers = by_layer(
        config.changed(indexer_types=list(listed) if isinstance(listed, str) else listed),
        "indexer_types",
        kinds,
        lambda index: "shared" if max(index - offset + 1, 0) % period else "full",
    )
    return decoder(config, mixers, _feed_forwards(config))


def _indexed_attention(config: Fields) -> LatentAttention:
    mixer = _latent_attention(config)._replace(
        query_rank=config.size("q_lora_rank"),
        chosen=config.size("index_topk"),
        indexer=Indexer(config.size("index_n_heads"), config.size("index_head_dim")),
    )
    kinds = {"indexed_attention": mixer}
    return by_layer(config, "layer_types", kinds, lambda index: "indexed_attention")[0]

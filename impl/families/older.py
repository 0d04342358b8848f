"""Decoders with LayerNorm and an MLP that has no gate."""

from roofproof.impl.families.pieces import attention, decoder, with_head_bias
from roofproof.impl.families.registry import Defaults, family
from roofproof.impl.feed_forward import Mlp
from roofproof.impl.fields import Fields, as_object
from roofproof.impl.mixers import Attention
from roofproof.impl.model import Model
from roofproof.impl.tensors import Role, Tensor, linear, norms
from roofproof.spec.calculator import NotCoveredError

_GPT2: Defaults = {"tie_word_embeddings": True, "max_position_embeddings": 1024}
_GPT2_SPELLINGS = "n_embd n_layer n_head n_inner n_positions"
_BLOOM_MLP = ("dense_h_to_4h", "dense_4h_to_h")


def _whole_heads(config: Fields, bias: bool, kv_heads: int | None = None) -> Attention:
    """These families have no head size of their own: the heads make up the hidden size."""
    sizes = config.changed(head_dim=None, num_key_value_heads=kv_heads).heads()
    if config.size("hidden_size") % sizes[0]:
        raise ValueError(f"hidden_size must be a multiple of the {sizes[0]} attention heads")
    return Attention(*sizes, qkv_bias=bias, out_bias=bias)


def _with_positions(model: Model, positions: int) -> Model:
    table = Tensor("embed_positions", (positions, model.hidden), Role.LOOKUP)
    return model._replace(before=(*model.before, table))


@family("gpt2", (50257, 768, None, 12, 12), _GPT2_SPELLINGS, **_GPT2)
@family("gpt_bigcode", (50257, 768, None, 12, 12), _GPT2_SPELLINGS, **_GPT2, multi_query=True)
def gpt2(config: Fields) -> Model:
    one_kv_head = config.get("model_type") == "gpt_bigcode" and config.flag("multi_query")
    mixer = _whole_heads(config, True, 1 if one_kv_head else None)
    mixer = mixer._replace(fused_qkv="c_attn", out_name="c_proj")
    width = config.optional_size("n_inner") or 4 * config.size("hidden_size")
    model = decoder(config, mixer, Mlp(width, True, ("c_fc", "c_proj")), norm_bias=True)
    return _with_positions(model, config.size("max_position_embeddings"))


@family("gpt_neox", (50432, 6144, 24576, 44, 64), attention_bias=True)
def gpt_neox(config: Fields) -> Model:
    mixer = _whole_heads(config, config.flag("attention_bias"))
    mixer = mixer._replace(fused_qkv="query_key_value", out_name="dense")
    return decoder(
        config, mixer, Mlp(config.size("intermediate_size"), True, _BLOOM_MLP), norm_bias=True
    )


@family("bloom", (250880, 64, None, 2, 8), "n_embed n_layer n_head", tie_word_embeddings=True)
def bloom(config: Fields) -> Model:
    mixer = _whole_heads(config, True)._replace(fused_qkv="query_key_value", out_name="dense")
    feed_forward = Mlp(4 * config.size("hidden_size"), True, _BLOOM_MLP)
    model = decoder(config, mixer, feed_forward, norm_bias=True)
    return model._replace(before=model.before + norms(model.hidden, bias=True))


@family(
    "falcon",
    (65024, 4544, None, 32, 71),
    "n_embed num_kv_heads ffn_hidden_size",
    tie_word_embeddings=True,
    multi_query=True,
    parallel_attn=True,
)
def falcon(config: Fields) -> Model:
    bias, grouped = config.optional_flag("bias"), config.optional_flag("new_decoder_architecture")
    kv_heads = 1 if config.optional_flag("multi_query") else None
    mixer = _whole_heads(
        config, bias, config.optional_size("num_kv_heads") if grouped else kv_heads
    )
    mixer = mixer._replace(fused_qkv="query_key_value", out_name="dense")
    parallel_norms = config.optional_size("num_ln_in_parallel_attn") or (2 if grouped else 1)
    shares_a_norm = config.optional_flag("parallel_attn") and parallel_norms != 2
    width = config.optional_size("ffn_hidden_size") or 4 * config.size("hidden_size")
    feed_forward = Mlp(width, bias, _BLOOM_MLP)
    return decoder(config, mixer, feed_forward, norms_a_layer=2 - shares_a_norm, norm_bias=True)


@family(
    "mpt",
    (50368, 2048, None, 24, 16),
    "d_model n_layers n_heads max_seq_len",
    tie_word_embeddings=True,
)
def mpt(config: Fields) -> Model:
    # MPT's own code honours these. transformers reads them and then builds the usual model.
    usual = {
        "expansion_ratio": 4,
        "no_bias": True,
        "attn_type": "multihead_attention",
        "qk_ln": False,
    }
    given = {**config.given, **as_object("attn_config", config.get("attn_config") or {})}
    for key, value in usual.items():
        if given.get(key, value) != value:
            raise NotCoveredError(f"{key} is not covered for mpt models, unless it is {value}")
    mixer = _whole_heads(config, False)._replace(fused_qkv="Wqkv", out_name="out_proj")
    return decoder(
        config, mixer, Mlp(4 * config.size("hidden_size"), False, ("up_proj", "down_proj"))
    )


@family(
    "opt",
    (50272, 768, 3072, 12, 12),
    "ffn_dim",
    tie_word_embeddings=True,
    max_position_embeddings=2048,
    enable_bias=True,
    do_layer_norm_before=True,
    layer_norm_elementwise_affine=True,
)
def opt(config: Fields) -> Model:
    bias, affine = config.flag("enable_bias"), config.flag("layer_norm_elementwise_affine")
    mixer = _whole_heads(config, bias)._replace(out_name="out_proj")
    feed_forward = Mlp(config.size("intermediate_size"), bias, ("fc1", "fc2"))
    model = decoder(config, mixer, feed_forward, norms_a_layer=2 * affine, norm_bias=True)
    hidden = model.hidden
    ends_in_a_norm = config.flag("do_layer_norm_before") and not config.flag(
        "_remove_final_layer_norm"
    )
    narrow = config.optional_size("word_embed_proj_dim") or hidden
    embedding, head = (
        t._replace(shape=(model.vocabulary, narrow)) for t in (model.before[0], model.after[-1])
    )
    before, after = [embedding], [*norms(hidden, affine and ends_in_a_norm, bias=True)]
    if narrow != hidden:
        before += linear("project_in", narrow, hidden)
        after += linear("project_out", hidden, narrow)
    model = model._replace(before=tuple(before), after=(*after, head))
    return _with_positions(model, config.size("max_position_embeddings") + 2)


@family("phi", (51200, 2048, 8192, 24, 32))
def phi(config: Fields) -> Model:
    mixer = Attention(*config.heads(), qkv_bias=True, out_bias=True, out_name="dense")
    if config.flag("qk_layernorm"):
        mixer = mixer._replace(qk_norm="head with bias")
    feed_forward = Mlp(config.size("intermediate_size"), True, ("fc1", "fc2"))
    return with_head_bias(decoder(config, mixer, feed_forward, norms_a_layer=1, norm_bias=True))


@family(
    "starcoder2",
    (49152, 3072, 12288, 30, 24, 2),
    tie_word_embeddings=True,
    use_bias=True,
    sliding_window=None,
)
def starcoder2(config: Fields) -> Model:
    mixer = attention(config, "use_bias")._replace(window=config.optional_size("sliding_window"))
    feed_forward = Mlp(
        config.size("intermediate_size"), config.flag("use_bias"), ("c_fc", "c_proj")
    )
    return decoder(config, mixer, feed_forward, norm_bias=True)

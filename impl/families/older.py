"""Decoders with LayerNorm and an MLP that has no gate."""

from roofproof.impl.families.fields import Fields, as_object
from roofproof.impl.families.pieces import attention, decoder, with_head_bias
from roofproof.impl.families.registry import Defaults, Sizes, family
from roofproof.impl.model import Attention, Mlp, Model, Role, Tensor, linear, norms
from roofproof.impl.model.mixers import QkNorm
from roofproof.spec.errors import BadInputError, NotCoveredError

_GPT2: Defaults = {"tie_word_embeddings": True, "max_position_embeddings": 1024}
_GPT2_SPELLINGS = "n_embd n_layer n_head n_inner n_positions"
_BLOOM_MLP = ("dense_h_to_4h", "dense_4h_to_h")


def _whole_heads(config: Fields, bias: bool, kv_heads: int | None = None) -> Attention:
    """These families have no head size of their own: the heads make up the hidden size."""
    sizes = config.changed(head_dim=None, num_key_value_heads=kv_heads).heads()
    if config.size("hidden_size") % sizes[0]:
        raise BadInputError(f"hidden_size must be a multiple of the {sizes[0]} attention heads")
    return Attention(*sizes, qkv_bias=bias, out_bias=bias)


def _with_positions(model: Model, positions: int) -> Model:
    learned = Tensor("embed_positions", (positions, model.hidden), Role.LOOKUP)
    return model._replace(before=(*model.before, learned))


@family(
    "gpt2", Sizes(vocab=50257, hidden=768, layers=12, heads=12), spellings=_GPT2_SPELLINGS, **_GPT2
)
@family(
    "gpt_bigcode",
    Sizes(vocab=50257, hidden=768, layers=12, heads=12),
    spellings=_GPT2_SPELLINGS,
    **_GPT2,
    multi_query=True,
)
def gpt2(config: Fields) -> Model:
    one_kv_head = config.get("model_type") == "gpt_bigcode" and config.flag("multi_query")
    mixer = _whole_heads(config, True, 1 if one_kv_head else None)
    mixer = mixer._replace(fused_qkv="c_attn", out_name="c_proj")
    width = config.optional_size("n_inner") or 4 * config.size("hidden_size")
    model = decoder(config, mixer, Mlp(width, True, ("c_fc", "c_proj")), norm_bias=True)
    return _with_positions(model, config.size("max_position_embeddings"))


@family(
    "gpt_neox", Sizes(vocab=50432, hidden=6144, mlp=24576, layers=44, heads=64), attention_bias=True
)
def gpt_neox(config: Fields) -> Model:
    mixer = _whole_heads(config, config.flag("attention_bias"))
    mixer = mixer._replace(fused_qkv="query_key_value", out_name="dense")
    return decoder(
        config, mixer, Mlp(config.size("intermediate_size"), True, _BLOOM_MLP), norm_bias=True
    )


@family(
    "bloom",
    Sizes(vocab=250880, hidden=64, layers=2, heads=8),
    spellings="n_embed n_layer n_head",
    tie_word_embeddings=True,
)
def bloom(config: Fields) -> Model:
    mixer = _whole_heads(config, True)._replace(fused_qkv="query_key_value", out_name="dense")
    feed_forward = Mlp(4 * config.size("hidden_size"), True, _BLOOM_MLP)
    model = decoder(config, mixer, feed_forward, norm_bias=True)
    return model._replace(before=model.before + norms(model.hidden, bias=True))


@family(
    "falcon",
    Sizes(vocab=65024, hidden=4544, layers=32, heads=71),
    spellings="n_embed num_kv_heads ffn_hidden_size",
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
    return decoder(
        config, mixer, feed_forward, norms_per_layer=1 if shares_a_norm else 2, norm_bias=True
    )


@family(
    "mpt",
    Sizes(vocab=50368, hidden=2048, layers=24, heads=16),
    spellings="d_model n_layers n_heads max_seq_len",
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
    Sizes(vocab=50272, hidden=768, mlp=3072, layers=12, heads=12),
    spellings="ffn_dim",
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
    model = decoder(config, mixer, feed_forward, norms_per_layer=2 if affine else 0, norm_bias=True)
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


@family("phi", Sizes(vocab=51200, hidden=2048, mlp=8192, layers=24, heads=32))
def phi(config: Fields) -> Model:
    mixer = Attention(*config.heads(), qkv_bias=True, out_bias=True, out_name="dense")
    if config.flag("qk_layernorm"):
        mixer = mixer._replace(qk_norm=QkNorm.PER_HEAD_WITH_BIAS)
    feed_forward = Mlp(config.size("intermediate_size"), True, ("fc1", "fc2"))
    return with_head_bias(decoder(config, mixer, feed_forward, norms_per_layer=1, norm_bias=True))


@family(
    "starcoder2",
    Sizes(vocab=49152, hidden=3072, mlp=12288, layers=30, heads=24, kv_heads=2),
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

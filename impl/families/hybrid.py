"""Models with recurrent layers, whose state does not grow with the sequence."""

from roofproof.impl.families.fields import Fields
from roofproof.impl.families.pieces import (
    FULL,
    LINEAR,
    all_but_every,
    attention,
    by_layer,
    decoder,
    experts,
    mlp,
    stack,
)
from roofproof.impl.families.registry import Defaults, Sizes, family
from roofproof.impl.families.sparse import qwen_experts, qwen_feed_forwards, routed
from roofproof.impl.model import (
    Attention,
    Experts,
    Layer,
    Mixer,
    Mlp,
    Model,
    Recurrent,
    linear,
    norms,
)
from roofproof.impl.model.mixers import OutputGate, QkNorm
from roofproof.spec.arguments import show
from roofproof.spec.errors import BadInputError

_DELTA_NET: Defaults = {
    "linear_conv_kernel_dim": 4,
    "linear_key_head_dim": 128,
    "linear_value_head_dim": 128,
    "linear_num_key_heads": 16,
    "linear_num_value_heads": 32,
    "full_attention_interval": 4,
    "layer_types": None,
}
_UNGATED = ("up_proj", "down_proj")


@family(
    "mamba",
    Sizes(vocab=50280, hidden=768, layers=32),
    tie_word_embeddings=True,
    state_size=16,
    expand=2,
    conv_kernel=4,
    use_conv_bias=True,
    time_step_rank="auto",
)
def mamba(config: Fields) -> Model:
    hidden, state = config.size("hidden_size"), config.size("state_size")
    width = config.optional_size("intermediate_size") or config.size("expand") * hidden
    automatic = config.get("time_step_rank") == "auto"
    step_rank = -(-hidden // 16) if automatic else config.size("time_step_rank")
    mixer = Recurrent(
        heads=width,
        in_widths=(("in_proj", 2 * width),),
        conv_width=width,
        conv_length=config.size("conv_kernel"),
        state_size=width * state,
        out_width=width,
        small_parameters=width * (state + 1) + (width if config.flag("use_conv_bias") else 0),
        bias=config.flag("use_bias"),
        inner=(
            *linear("linear_attn.x_proj", width, step_rank + 2 * state),
            *linear("linear_attn.dt_proj", step_rank, width, bias=True),
        ),
    )
    return stack(config, [Layer(mixer, None, norms(hidden))] * config.depth())


def _mamba2(
    heads: int, width: int, groups: int, state: int, kernel: int, conv_bias: bool, bias: bool
) -> Recurrent:
    conv_width = width + 2 * groups * state
    return Recurrent(
        heads=heads,
        in_widths=(("in_proj", width + conv_width + heads),),
        conv_width=conv_width,
        conv_length=kernel,
        state_size=width * state,
        out_width=width,
        small_parameters=3 * heads + width + (conv_width if conv_bias else 0),
        bias=bias,
        groups=groups,
    )


@family(
    "bamba",
    Sizes(vocab=128000, hidden=4096, mlp=14336, layers=32, heads=32, kv_heads=8),
    mamba_n_heads=128,
    mamba_expand=2,
    mamba_n_groups=1,
    mamba_d_state=256,
    mamba_d_conv=4,
    mamba_conv_bias=True,
)
def bamba(config: Fields) -> Model:
    recurrent = _mamba2(
        heads=config.size("mamba_n_heads"),
        width=config.size("mamba_expand") * config.size("hidden_size"),
        groups=config.size("mamba_n_groups"),
        state=config.size("mamba_d_state"),
        kernel=config.size("mamba_d_conv"),
        conv_bias=config.flag("mamba_conv_bias"),
        bias=config.flag("mamba_proj_bias"),
    )
    attending, full = config.indices("attn_layer_indices"), attention(config)
    mixers: list[Mixer] = [full if i in attending else recurrent for i in range(config.depth())]
    return decoder(config, mixers, mlp(config, bias=config.flag("mlp_bias")))


@family(
    "nemotron_h",
    Sizes(vocab=131072, hidden=4096, mlp=21504, heads=32, kv_heads=8, head_dim=128),
    spellings="n_routed_experts num_local_experts",
    **routed(8, per_token=2, width=7688),
    moe_shared_expert_intermediate_size=7688,
    mamba_num_heads=128,
    mamba_head_dim=64,
    n_groups=8,
    ssm_state_size=128,
    conv_kernel=4,
    use_conv_bias=True,
    hybrid_override_pattern="ME*-",
)
def nemotron_h(config: Fields) -> Model:
    """Each layer is a mixer or a feed-forward part, never both."""
    older = {
        "n_groups": "mamba_n_groups",
        "conv_kernel": "mamba_d_conv",
        "use_conv_bias": "mamba_conv_bias",
    }
    config = config.changed(
        **{new: config.get(old) for new, old in older.items() if old in config.given}
    )
    recurrent = _mamba2(
        heads=config.size("mamba_num_heads"),
        width=config.size("mamba_num_heads") * config.size("mamba_head_dim"),
        groups=config.size("n_groups"),
        state=config.size("ssm_state_size"),
        kernel=config.size("conv_kernel"),
        conv_bias=config.flag("use_conv_bias"),
        bias=config.flag("use_bias"),
    )
    norm = norms(config.size("hidden_size"))
    dense = Mlp(config.size("intermediate_size"), config.flag("mlp_bias"), _UNGATED)
    kinds = {
        **dict.fromkeys((LINEAR, "M"), Layer(recurrent, None, norm)),
        **dict.fromkeys((FULL, "*"), Layer(Attention(*config.heads()), None, norm)),
        **dict.fromkeys(("mlp", "-"), Layer(None, dense, norm)),
        **dict.fromkeys(("moe", "E"), Layer(None, _nemotron_experts(config, dense), norm)),
    }
    key = "layers_block_type" if config.get("layers_block_type") else "hybrid_override_pattern"
    listed = config.get(key)
    if not listed or not isinstance(listed, str | list):
        raise BadInputError(f"{key} must list the layers, not {show(listed)}")
    config = config.changed(**{key: list(listed), "num_hidden_layers": len(listed)})
    return stack(config, by_layer(config, key, kinds, str)).untied()  # whatever the config says


def _nemotron_experts(config: Fields, dense: Mlp) -> Experts:
    return experts(config, Mlp(config.size("moe_intermediate_size"), False, _UNGATED))._replace(
        shared=dense._replace(width=config.size("moe_shared_expert_intermediate_size")),
        latent_width=config.optional_size("moe_latent_size"),
        latent_names=("fc1_latent_proj", "fc2_latent_proj"),
    )


def _delta_net_mixers(config: Fields, fused: bool) -> list[Mixer]:
    key_heads = config.size("linear_num_key_heads")
    value_heads = config.size("linear_num_value_heads")
    key_dim, value_dim = config.size("linear_key_head_dim"), config.size("linear_value_head_dim")
    values = value_heads * value_dim
    conv_width = 2 * key_heads * key_dim + values
    in_widths = (
        {"in_proj_qkvz": conv_width + values, "in_proj_ba": 2 * value_heads}
        if fused
        else {
            "in_proj_qkv": conv_width,
            "in_proj_z": values,
            "in_proj_b": value_heads,
            "in_proj_a": value_heads,
        }
    )
    recurrent = Recurrent(
        heads=key_heads,
        in_widths=tuple(in_widths.items()),
        conv_width=conv_width,
        conv_length=config.size("linear_conv_kernel_dim"),
        state_size=values * key_dim,
        out_width=values,
        small_parameters=2 * value_heads + value_dim,
    )
    full = attention(config)._replace(qk_norm=QkNorm.PER_HEAD, gate=OutputGate.IN_Q_PROJ)
    kinds: dict[str, Mixer] = {FULL: full, LINEAR: recurrent}
    recurs = all_but_every(config.size("full_attention_interval"))
    return by_layer(config, "layer_types", kinds, lambda index: LINEAR if recurs(index) else FULL)


@family(
    "qwen3_next",
    Sizes(vocab=151936, hidden=2048, mlp=5632, layers=48, heads=16, kv_heads=2, head_dim=256),
    spellings="num_experts",
    **_DELTA_NET | routed(512, per_token=10, width=512),
    shared_expert_intermediate_size=512,
    decoder_sparse_step=1,
)
def qwen3_next(config: Fields) -> Model:
    parts = qwen_feed_forwards(config, shared=True, adapts=True)
    return decoder(config, _delta_net_mixers(config, fused=True), parts)


@family(
    "qwen3_5_text",
    Sizes(vocab=248320, hidden=4096, mlp=12288, layers=32, heads=16, kv_heads=4, head_dim=256),
    **_DELTA_NET,
)
def qwen3_5(config: Fields) -> Model:
    return decoder(config, _delta_net_mixers(config, fused=False), mlp(config))


@family(
    "qwen3_5_moe_text",
    Sizes(vocab=248320, hidden=2048, layers=40, heads=16, kv_heads=2, head_dim=256),
    spellings="num_experts",
    **_DELTA_NET | routed(256, per_token=8, width=512),
    shared_expert_intermediate_size=512,
)
def qwen3_5_moe(config: Fields) -> Model:
    return decoder(
        config, _delta_net_mixers(config, fused=False), qwen_experts(config, shared=True)
    )

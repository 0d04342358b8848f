"""The configs and training steps that are recorded, beyond what the strategies draw."""

import random
from typing import Any

from roofproof.properties.strategies.recipes import TRAINED, sizable
from roofproof.spec.presets import preset
from roofproof.spec.recipe import OPTIMIZERS

Row = dict[str, Any]

_MROPE = {"rope_scaling": {"type": "mrope", "mrope_section": [16, 24, 24]}}
# What transformers needs before it can run a family's defaults.
WITHOUT_A_DEFAULT: dict[str, Row] = {
    "bamba": {"attn_layer_indices": [0]},
    "deepseek_v2": {"num_experts_per_tok": 2},
    "ministral": {"head_dim": 128},
    "qwen2_vl_text": _MROPE,
    "qwen2_5_vl_text": _MROPE,
}
_FOUR = {"num_hidden_layers": 4}
_FEW_EXPERTS = {"n_routed_experts": 8, "n_group": 1, "topk_group": 1}
# Keys and defaults that the strategies do not reach.
RARE: list[Row] = [
    {
        "model_type": "nemotron_h",
        "layers_block_type": ["mamba", "attention", "mamba", "mlp", "moe"],
    },
    {"model_type": "nemotron_h", "mamba_n_groups": 4, "mamba_d_conv": 3, "mamba_conv_bias": False},
    {"model_type": "nemotron_h", "moe_latent_size": 64, "mlp_bias": True},
    {"model_type": "mamba", "hidden_size": 100, "intermediate_size": 200},
    {"model_type": "glm_moe_dsa", **_FOUR, **_FEW_EXPERTS, "index_topk_pattern": "FSSF"},
    {"model_type": "glm_moe_dsa", **_FOUR, "indexer_types": ["full", "shared", "shared", "full"]},
    {"model_type": "glm_moe_dsa", "num_hidden_layers": 6, "index_topk_freq": 4},
    {"model_type": "glm_moe_dsa", **_FOUR, "index_topk_freq": 3, "index_skip_topk_offset": 1},
    {"model_type": "gemma4_text", **_FOUR, "use_bidirectional_attention": "vision"},
    {
        "model_type": "gemma4_text",
        **_FOUR,
        "per_layer_config": {"03": {"head_dim": 64, "num_key_value_heads": 2}},
    },
    {"model_type": "gpt2", "hidden_size": 24, "num_hidden_layers": 2, "max_position_embeddings": 9},
    {"model_type": "falcon", **_FOUR, "new_decoder_architecture": True, "n_embed": 142},
    {"model_type": "falcon", **_FOUR, "multi_query": False, "ffn_hidden_size": None},
    {
        "model_type": "mpt",
        **_FOUR,
        "no_bias": True,
        "attn_config": {"attn_type": "multihead_attention"},
    },
    {"model_type": "llama", **_FOUR, "n_embd": None, "num_layers": 4, "num_experts": 0},
    *(
        {"model_type": family, **_FOUR, "use_sliding_window": True, "max_window_layers": layers}
        for family in ("qwen2_moe", "qwen3")
        for layers in (0, 2)
    ),
    {"model_type": "qwen2_moe", **_FOUR, "num_experts": 0},
    {"model_type": "mamba", **_FOUR, "use_bias": True, "use_conv_bias": False, "time_step_rank": 3},
    *({"model_type": f, **_FOUR} for f in ("qwen3_5_text", "qwen3_next", "deepseek_v32", "bamba")),
    *(
        {"model_type": family, **_FOUR, "sliding_window": 5}
        for family in ("starcoder2", "phi3", "phimoe", "mixtral", "ministral3", "cohere2")
    ),
    {"model_type": "deepseek_v3", **_FOUR, "n_shared_experts": 0, "num_local_experts": 64},
    {"model_type": "llama", **_FOUR, "layer_types": ["full_attention"] * 4, "max_seq_len": 9},
    *(
        {"model_type": family, "use_sliding_window": True, "num_hidden_layers": depth}
        for family, depth in (("qwen2", 30), ("qwen3", 30), ("qwen2_moe", 30), ("qwen3_moe", 2))
    ),
    *({"model_type": family, "text_config": _FOUR} for family in ("llava", "mistral3", "gemma3")),
]


def training_case(seed: int) -> tuple[Row, Row]:
    """Sizes far apart, so that each part of the step is the peak of some case."""
    pick, sharded = random.Random(seed).choice, seed % 4 == 0
    family, heads = pick(TRAINED), pick([1, 4, 8, 16])
    config: Row = {
        "model_type": family,
        "num_attention_heads": heads,
        "num_key_value_heads": pick([n for n in (1, 2, 4, 8, 16) if heads % n == 0]),
        "hidden_size": heads * pick([16, 64, 128]),
        "head_dim": pick([16, 64, 128, 320]),
        "intermediate_size": pick([8, 512, 3000, 20000]),
        "num_hidden_layers": pick([1, 2, 3, 5]),
        "vocab_size": pick([10, 10, 1000, 32000, 150000]),
        "tie_word_embeddings": pick([True, False]),
        "pad_token_id": None,
    }
    if family in ("mistral", "ministral", "phi3", "mixtral", "gemma2", "gemma3_text"):
        config["sliding_window"] = pick([30, 4096])
    if family == "mixtral":
        config |= {"num_local_experts": pick([2, 8]), "num_experts_per_tok": pick([1, 2])}
    if "moe" in family:
        config |= {"num_experts": pick([4, 64]), "num_experts_per_tok": pick([1, 2, 4])}
        config |= {
            "moe_intermediate_size": pick([8, 512, 3000]),
            "mlp_only_layers": pick([[], [0]]),
        }
    config |= pick([{}, *_VARIANTS.get(family, [])])
    methods = ["full", "lora"] if sharded else ["full", "lora", "qlora"]
    recipe: Row = {"method": pick(methods)}
    recipe |= {"batch": pick([1, 2, 5]), "seq_len": pick([2, 40, 512, 3000])}
    options: Row = {"rank": pick([1, 64]), "checkpointing": False, "precision": "mixed"}
    options |= dict.fromkeys(("eager_attention", "grad_accum_buffer", "keep_logits"), True)
    options["optimizer"] = pick(["adamw_foreach", "sgd"] if sharded else OPTIMIZERS)
    options |= {} if sharded else {"fused_ce": True}
    recipe |= {key: value for key, value in options.items() if pick([True, False, False])}
    if family != "phi3" and pick([True, False, False, False]):
        recipe["targets"] = "q_proj,v_proj"
    if sharded:
        recipe |= {"gpus": pick([2, 4, 8]), "sharding": pick(["fsdp", "zero2", "ddp"])}
    return config, recipe


def master_case(seed: int) -> tuple[Row, Row]:
    """The same sizes under FSDP2's mixed-precision policy, sharded or not."""
    config, recipe = training_case(4 * seed)  # those seeds have only options that FSDP can run
    pick = random.Random(f"master {seed}").choice
    return config, recipe | {"precision": "master", "gpus": pick([1, 2, 3, 8, 64])}


_VARIANTS: dict[str, list[Row]] = {
    "llama": [{"attention_bias": True, "mlp_bias": True}],
    "phi3": [{"partial_rotary_factor": 0.5}],
    "gemma2": [{"attn_logit_softcapping": None}, {"final_logit_softcapping": None}],
    "gemma3_text": [{"sliding_window_pattern": 2}, {"final_logit_softcapping": 30.0}],
    "qwen2_moe": [{"shared_expert_intermediate_size": 8}],
}


_LAYER = sizable(hidden_size=512, intermediate_size=512, head_dim=64, vocab_size=10)
_NARROW = {"hidden_size": 32, "intermediate_size": 8, "moe_intermediate_size": 8, "head_dim": 8}
_NONE_SLIDES = {"num_hidden_layers": 1, "layer_types": ["full_attention"], "sliding_window": 4096}
_EIGHT = {"method": "full", "seq_len": 2, "gpus": 8, "sharding": "fsdp"}
# What the seeded cases do not reach.
RARE_STEPS: list[tuple[Row, Row]] = [
    *(
        (_LAYER | {"model_type": family}, {"seq_len": 512, "checkpointing": False, "targets": name})
        for family, names_of in (("llama", "k o gate up down"), ("phi3", "qkv gate_up down"))
        for name in names_of.split()
    ),
    *(
        (_LAYER | {"model_type": "mixtral", **keys}, {"method": method, "seq_len": 50})
        for keys in ({"num_local_experts": 1, "num_experts_per_tok": 1, "intermediate_size": 9000},)
        for method in ("lora", "full")
    ),
    (
        {"model_type": "mistral3", "text_config": _LAYER | {"model_type": "mistral"}},
        {"seq_len": 512, "method": "full"},
    ),
    (
        _LAYER | {"model_type": "phi3", "rope_parameters": {"partial_rotary_factor": 0.25}},
        {"seq_len": 4096, "checkpointing": False, "eager_attention": True},
    ),
    *(
        (_LAYER | {"model_type": family, **keys}, {"seq_len": tokens})
        for tokens in (4000, 5000)
        for family, keys in (
            ("qwen2_moe", _NARROW | {"num_experts": 4, "shared_expert_intermediate_size": 8}),
            (
                "qwen2_moe",
                _NARROW | {"shared_expert_intermediate_size": 8, "use_sliding_window": True},
            ),
            ("gemma2", _NARROW | {"sliding_window": 9000}),
            ("gemma2", _NARROW | {"layer_types": ["full_attention"]}),
            ("mistral", _NARROW),
        )
    ),
    *(
        (
            _LAYER
            | {"model_type": family, "num_attention_heads": heads, "num_key_value_heads": kv},
            {"seq_len": 64, "batch": batch, "eager_attention": True, "checkpointing": False},
        )
        for family in ("llama", "phi3")
        for heads, kv in ((1, 1), (32, 1), (32, 4), (32, 32))
        for batch in (1, 16)
    ),
    (
        _LAYER | {"vocab_size": 1, "hidden_size": 8192, "head_dim": 2, "intermediate_size": 8},
        _EIGHT,
    ),
    *(
        (
            _LAYER | {"attention_bias": True, "mlp_bias": True, "hidden_size": 4, **keys},
            {"method": "full", "seq_len": 2},
        )
        for keys in ({"intermediate_size": 2**18}, {"head_dim": 2**14})
    ),
    (_LAYER | {"num_hidden_layers": 9}, {"seq_len": 4096, "rank": 1}),
    (_LAYER | {"model_type": "mixtral", "hidden_size": 4096}, {"seq_len": 9000, "method": "full"}),
    # These peak in Adafactor's step on one large tensor, while it holds the update of another.
    *(
        (_LAYER | keys, {"method": "full", "seq_len": 2, "optimizer": "adafactor", **recipe})
        for keys in (
            {"intermediate_size": 9000},
            {"model_type": "phi3", "head_dim": 512},
            {"head_dim": 512, "vocab_size": 9000},
        )
        for recipe in ({}, {"precision": "mixed"})
    ),
    # No layer slides, and a sliding mask is made all the same.
    *(
        (_LAYER | _NARROW | {"model_type": family} | _NONE_SLIDES, {"seq_len": 5000})
        for family in ("ministral", "mistral")
    ),
    # It peaks while the gradient of the experts' rows is cast back, beside the one it came from.
    (
        _LAYER | {"model_type": "mixtral", "intermediate_size": 8, "num_hidden_layers": 1},
        {"seq_len": 3000, "rank": 1, "checkpointing": False},
    ),
]

_MASTER = {"precision": "master", "sharding": "fsdp"}
RARE_MASTER_STEPS: list[tuple[Row, Row]] = [
    # Under `mixed`, each of these GPUs holds a whole bf16 copy.
    (dict(preset("llama-3.1-70b")), _MASTER | {"method": "full", "seq_len": 16, "gpus": 1024}),
    # On few GPUs, this peaks while the head's gradient is being cast to fp32.
    (_LAYER | {"vocab_size": 100000}, _MASTER | {"method": "full", "seq_len": 2, "gpus": 2}),
    # On one GPU, these peak while the largest tensor is being cast.
    (_LAYER | {"vocab_size": 100000}, _MASTER | {"seq_len": 2, "gpus": 1}),
    (_LAYER | {"intermediate_size": 50000}, _MASTER | {"seq_len": 2, "rank": 1, "gpus": 1}),
    # In these, smaller tensors are cast after the largest.
    *(
        (_LAYER | {"num_hidden_layers": 1, **keys}, _MASTER | {"seq_len": 2, "rank": 1, "gpus": 1})
        for keys in (
            {"model_type": "phi3", "intermediate_size": 50000},
            {"model_type": "mixtral", "intermediate_size": 5000},
            {"model_type": "qwen2_moe", "shared_expert_intermediate_size": 50000},
        )
    ),
]

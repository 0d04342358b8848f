"""What the built-in calculators must refuse, since any number that they gave would be wrong."""

from roofproof.golden.conventions.configs import HYBRID, LATENT, MIXTRAL, SQUARE, compressed
from roofproof.golden.data import built_in
from roofproof.harness.declaring.law import law
from roofproof.properties.strategies.edges import PLAIN, small

INVALID, NOT_COVERED = "invalid", "not covered"


def refused(why, named, config, function="parameters", *arguments, **options):
    call = {"function": function, "config": config, "arguments": arguments, "options": options}
    return {**call, "why": why, "named": named}


def quantized(why, named, **described):
    config = SQUARE | {"quantization_config": {"quant_method": "fp8", **described}}
    return refused(why, named, config, "serving_memory")


def defaults(model_type, **keys):
    return {"model_type": model_type, **keys}


GROUP = compressed()["config_groups"]["only"]
STRUCTURE = [
    refused(INVALID, "model_type", {}),
    refused(NOT_COVERED, "chatglm", defaults("chatglm")),
    refused(NOT_COVERED, "sliding_window", PLAIN | {"sliding_window": 4}),
    refused(NOT_COVERED, "layer_types", PLAIN | {"layer_types": ["sliding_attention"] * 3}),
    refused(NOT_COVERED, "layer_types", PLAIN | {"layer_types": [], "sliding_window": 4}),
    refused(NOT_COVERED, "num_experts", PLAIN | {"num_experts": 8}),
    refused(NOT_COVERED, "n_embd", PLAIN | {"n_embd": 32}),
    refused(INVALID, "contradicts", defaults("gpt2", n_embd=24, hidden_size=48)),
    refused(INVALID, "num_key_value_heads", PLAIN | {"num_key_value_heads": 3}),
    refused(INVALID, "too small", small("llama", "head_dim", hidden_size=2)),
    refused(INVALID, "hidden_size", PLAIN | {"hidden_size": 2**31 + 1}),
    refused(INVALID, "num_hidden_layers", PLAIN | {"num_hidden_layers": 100_001}),
    refused(INVALID, "tie_word_embeddings", PLAIN | {"tie_word_embeddings": "false"}),
    refused(INVALID, "multiple", defaults("gpt_bigcode", n_embd=25)),
    refused(INVALID, "all 3 layers", small("mistral", layer_types=["full_attention"])),
    refused(INVALID, "switched on", small("qwen2", layer_types=["sliding_attention"] * 3)),
    refused(NOT_COVERED, "conv", small("mistral", layer_types=["conv"] * 3)),
    refused(INVALID, "experts", MIXTRAL | {"num_experts_per_tok": 5}),
    refused(INVALID, "mlp_only_layers", defaults("qwen3_moe", mlp_only_layers=1)),
    refused(INVALID, "no_rope_layers", defaults("llama4_text", no_rope_layers=[1])),
    refused(INVALID, "hybrid_override_pattern", defaults("nemotron_h", hybrid_override_pattern=1)),
    refused(NOT_COVERED, "expansion_ratio", defaults("mpt", expansion_ratio=3)),
    refused(NOT_COVERED, "no_bias", defaults("mpt", no_bias=False)),
    refused(NOT_COVERED, "qk_ln", defaults("mpt", attn_config={"qk_ln": True})),
    refused(NOT_COVERED, "attn_type", defaults("mpt", attn_config={"attn_type": "multiquery"})),
    refused(
        NOT_COVERED, "bidirectional", defaults("gemma4_text", use_bidirectional_attention="all")
    ),
    refused(NOT_COVERED, "no cache", defaults("gemma4_text", num_kv_shared_layers=28)),
    refused(NOT_COVERED, "other", defaults("gemma4_text", per_layer_config={"1": {"other": 1}})),
    refused(NOT_COVERED, "text_config", defaults("gemma3")),
    refused(
        NOT_COVERED, "text model", defaults("llava", text_config=defaults("llava", text_config={}))
    ),
]
FORMATS = [
    refused(NOT_COVERED, "quantization", PLAIN | {"quantization": {"bits": 4}}, "serving_memory"),
    quantized(NOT_COVERED, "aqlm", quant_method="aqlm"),
    quantized(NOT_COVERED, "quant_method", quant_method=None),
    *(
        quantized(NOT_COVERED, key, **{key: True})
        for key in (
            "dynamic",
            "lm_head",
            "modules_in_block_to_quantize",
            "expert_dtype",
        )
    ),
    quantized(NOT_COVERED, "quant_algo", quant_method="modelopt", quant_algo="W4A8"),
    quantized(INVALID, "bits", quant_method="awq", bits=99),
    quantized(INVALID, "group_size", quant_method="awq", group_size=100),
    quantized(INVALID, "weight_block_size", weight_block_size=[128]),
    quantized(INVALID, "list of names", ignore="lm_head"),
    quantized(INVALID, "list of names", ignore=[1]),
    quantized(INVALID, "pattern", ignore=["re:("]),
    quantized(NOT_COVERED, "strategy", **compressed(strategy="token")),
    quantized(NOT_COVERED, "dense", **compressed(), sparsity_config={"format": "2:4"}),
    *(
        quantized(why, named, **compressed() | {"config_groups": {"a": GROUP | {"targets": given}}})
        for why, named, given in (
            (NOT_COVERED, "Embedding", ["Embedding"]),
            (INVALID, "targets", 1),
        )
    ),
    quantized(NOT_COVERED, "cache format", **compressed(), kv_cache_scheme={"num_bits": 4}),
]
OPTIONS = [
    refused(INVALID, "not both", PLAIN, "serving_memory", bits=8, quant="fp8"),
    refused(INVALID, "attention heads", PLAIN, "serving_memory", tp=3),
    refused(INVALID, "attention heads", LATENT, "serving_memory", tp=3),
    refused(INVALID, "recurrent heads", HYBRID, "serving_memory", tp=4),
    refused(INVALID, "KV heads", small(num_attention_heads=6), "serving_memory", tp=3),
    refused(INVALID, "MLP's width", small(intermediate_size=25), "serving_memory", tp=2),
    refused(INVALID, "blocks", SQUARE, "serving_memory", tp=4, quant="awq"),
    refused(INVALID, "blocks", SQUARE, "serving_memory", tp=4, quant="fp8-block"),
    refused(INVALID, "no experts", PLAIN, "serving_memory", ep=True),
    refused(INVALID, "multiple of 16", PLAIN, "serving_memory", block_size=24),
    refused(INVALID, "cannot exceed", PLAIN, "serving_memory", max_num_seqs=8193),
    refused(INVALID, "3 layers", PLAIN, "serving_memory", pp=4),
    *(refused(INVALID, "utilization", PLAIN, "serving_memory", utilization=n) for n in (0, 1.5)),
    *(refused(INVALID, "kv_bits", PLAIN, f, kv_bits=4) for f in ("serving_memory", "pass_times")),
    *(refused(INVALID, "value_bytes", PLAIN, "ring_bytes", 8, 2, value_bytes=n) for n in (0, 17)),
    refused(INVALID, "4 heads", PLAIN, "ulysses_bytes", 9, 3),
    refused(NOT_COVERED, "no attention", defaults("mamba"), "ring_bytes", 8, 2),
    refused(NOT_COVERED, "out_proj", defaults("mamba"), "lora_parameters", 8),
    refused(NOT_COVERED, "out_proj", defaults("nemotron_h"), "lora_parameters", 8),
    refused(NOT_COVERED, "experts", MIXTRAL, "lora_parameters", 8, targets="q,k,v,o,gate,up,down"),
    refused(INVALID, "targets", PLAIN, "lora_parameters", 8, targets=[]),
    refused(INVALID, "4 heads", PLAIN, "training_memory", degree=3),
    *(
        refused(INVALID, "partial_rotary_factor", small("phi3", **keys), "training_memory")
        for share in [{"partial_rotary_factor": 1.5}]
        for keys in (share, {"rope_parameters": share})
    ),
    refused(NOT_COVERED, "olmo2", defaults("olmo2"), "training_memory"),
    *(
        refused(NOT_COVERED, key, config, "training_memory")
        for key, value in (
            ("attention_dropout", 0.1),
            ("hidden_act", "relu2"),
            ("hidden_activation", "x"),
        )
        for config in (PLAIN | {key: value}, defaults("llava", text_config=PLAIN | {key: value}))
    ),
]

COURSE = [
    refused(NOT_COVERED, "num_local_experts", MIXTRAL, "course.parameters"),
    refused(NOT_COVERED, "vocab_size", small("llama", "vocab_size"), "course.parameters"),
    refused(NOT_COVERED, "foreach", PLAIN, "course.training_memory", optimizer="adamw_foreach"),
    *(
        refused(INVALID, "utilization", PLAIN, "course.serving_memory", utilization=n)
        for n in (0, 1.5)
    ),
    *(
        refused(INVALID, "value_bytes", PLAIN, "course.ring_bytes", 8, 2, value_bytes=n)
        for n in (0, 17)
    ),
    *(
        refused(INVALID, key, PLAIN, "course.training_memory", **{key: "false"})
        for key in ("checkpointing", "eager_attention", "fused_ce", "grad_accum_buffer")
    ),
]


@law(authority="convention", pinned=[*STRUCTURE, *FORMATS, *OPTIONS, *COURSE])
def test_golden_refusals(function, config, arguments, options, why, named):
    """Invalid or uncovered input is refused as such, with a message that names the cause."""
    try:
        answer = built_in(function)(config, *arguments, **options)
    except ValueError as error:
        kind, answer = NOT_COVERED if isinstance(error, NotImplementedError) else INVALID, error
    else:
        kind = "answered"
    assert (kind, named in str(answer)) == (why, True), (
        f"{function} should refuse {named!r} as {why}, but it is {kind}: {answer}"
    )

"""The exact calculator against examples worked from its conventions, where no oracle can be asked.

Each figure is written as the arithmetic that the manual or the format's own layout gives.
"""

from roofproof import impl
from roofproof.golden.data import assert_matches
from roofproof.properties.harness.declaration import law
from roofproof.properties.strategies.edges import EDGE_CONFIGS, small
from roofproof.spec.presets import preset

# Seven matrices of 256 × 256 in each of three layers.
SQUARE = small(hidden_size=256, intermediate_size=256, num_key_value_heads=4, head_dim=64)
VALUES, ROWS, MATRICES = 256 * 256, 256, 21
UNQUANTIZED = 2 * 256 * (2 * 10 + 7)  # two tables and the norms
LATENT, HYBRID = EDGE_CONFIGS[-2:]
MIXTRAL = small("mixtral", num_local_experts=4)


def compressed(**weights):
    group = {"targets": ["Linear"], "weights": {"num_bits": 4, "type": "int", **weights}}
    return {"quant_method": "compressed-tensors", "config_groups": {"only": group}}


def in_groups(bits, group, zero_bits):
    return VALUES * bits // 8 + VALUES // group * (16 + zero_bits) // 8


NF4 = VALUES // 2 + VALUES // 64 * 4 + 64
NVFP4 = VALUES // 2 + VALUES // 16 + 8
A_MATRIX = [
    ({"quant_method": "FP8"}, VALUES + 4),
    ({"quant_method": "fp8", "activation_scheme": "static"}, VALUES + 8),
    ({"quant_method": "fp8", "weight_block_size": [64, 128]}, VALUES + 4 * 4 * 2),
    ({"quant_method": "fbgemm_fp8"}, VALUES + 4 * ROWS),
    ({"quant_method": "awq"}, in_groups(4, 128, 4)),
    ({"quant_method": "awq", "bits": 8, "group_size": 32}, in_groups(8, 32, 8)),
    ({"quant_method": "awq", "zero_point": False}, in_groups(4, 128, 0)),
    ({"quant_method": "gptq", "bits": 8, "group_size": -1}, in_groups(8, 256, 8) + 4 * 256),
    ({"quant_method": "gptq", "bits": 4, "group_size": 64}, in_groups(4, 64, 4) + 4 * 256),
    ({"load_in_8bit": True}, VALUES + 4 * ROWS),
    ({"load_in_4bit": True}, NF4),
    (
        {"quant_method": "bitsandbytes", "bnb_4bit_use_double_quant": True},
        VALUES // 2 + VALUES // 64 + 4 * 4 + 1092,
    ),
    ({"quant_method": "modelopt", "quant_algo": "FP8"}, VALUES + 4),
    ({"quant_method": "modelopt", "quant_algo": "NVFP4"}, NVFP4),
    ({"quant_method": "mxfp4"}, 2 * VALUES),  # it is for experts alone
    (compressed(group_size=32), in_groups(4, 32, 0)),
    (compressed(group_size=32, actorder="group"), in_groups(4, 32, 0) + 4 * 256),
    (compressed(group_size=32, actorder=True), in_groups(4, 32, 0) + 4 * 256),
    (compressed(group_size=-1), VALUES // 2 + 2),
    (compressed(type="float"), NVFP4),
]
BY_NAME = {"int8": VALUES + 2 * ROWS, "mxfp4": VALUES // 2 + VALUES // 32, "nvfp4": NVFP4}


@law(
    pinned=[
        *({"keys": {"quantization_config": q}, "quant": None, "size": n} for q, n in A_MATRIX),
        {"keys": {"compression_config": {"load_in_4bit": True}}, "quant": None, "size": NF4},
        *({"keys": {}, "quant": name, "size": size} for name, size in BY_NAME.items()),
    ]
)
def test_golden_format_layouts(keys, quant, size):
    """In each format, a matrix takes its values, its scales and its zero points."""
    for config in (SQUARE | keys, {"model_type": "llava", "text_config": SQUARE | keys}):
        got = impl.serving_memory(config, quant=quant)["bytes"]["weights"]
        assert_matches(f"the weights under {quant or keys}", got, UNQUANTIZED + MATRICES * size)


@law(
    pinned=[
        {"entries": ["up_proj"], "left": 3},
        {"entries": ["model.layers.1.mlp"], "left": 3},
        {"entries": ["model.layers.10.mlp", "proj", "re:mlp"], "left": 0},
        {"entries": ["language_model.model.layers.2.feed_forward.up_proj"], "left": 1},
        {"entries": ["model.layers.*.self_attn", "layers.0.*.up_proj"], "left": 13},
        {"entries": ["*.up", "layers.**.o_proj", "l.yers.*"], "left": 3},
        {"entries": ["re:.*mlp.(up|down)_proj$", "re:.*q_proj"], "left": 9},
    ]
)
def test_golden_unquantized_modules(entries, left):
    """An unquantized module is named by whole parts of its path, by a wildcard or by a pattern."""
    described = {"quant_method": "fp8", "modules_to_not_convert": entries}
    got = impl.serving_memory(SQUARE | {"quantization_config": described})["bytes"]["weights"]
    want = UNQUANTIZED + left * 2 * VALUES + (MATRICES - left) * (VALUES + 4)
    assert_matches(f"the weights with {entries} left alone", got, want)


def worked(function, config, *arguments, want, **options):
    call = {"function": function, "config": config, "arguments": arguments, "options": options}
    return {**call, "want": want}


def stage(layers, tables, norms=0):
    weights = 2 * (layers * (7 * VALUES + 2 * 256) + tables * 10 * 256 + norms * 256)
    return {"bytes": {"weights": weights, "kv_cache": layers * 2 * 2 * 256 * 2**20}}


LLAMA = preset("llama-3.1-8b")
CROSSING = small("mllama_text_model", "head_dim", cross_attention_layers=[1])
ALL_16_BIT = UNQUANTIZED + 2 * MATRICES * VALUES
LATENT_MATRICES = 16 * 12 + 12 * 40 + 16 * 14 + 10 * 56 + 32 * 16 + 3 * 16 * 24 + 160
LONG = {"context": 2**20}
WORKED = [
    # Spare layers go to the stages before the last, and the fullest stage is the one reported.
    worked("serving_memory", SQUARE, pp=2, **LONG, want=stage(2, 1)),
    worked("serving_memory", SQUARE | {"num_hidden_layers": 7}, pp=3, **LONG, want=stage(3, 0)),
    worked("serving_memory", SQUARE | {"num_hidden_layers": 5}, pp=3, **LONG, want=stage(2, 1)),
    worked(
        "serving_memory", SQUARE | {"tie_word_embeddings": True}, pp=3, **LONG, want=stage(1, 1, 1)
    ),
    worked(
        "serving_memory",
        LLAMA,
        want={
            "bytes": {
                "kv_cache": 2**30,
                "activations": 128256 * (14 * 1024 + 4 * 132) + 4 * 8192 * 4096,
                "overhead": 2**28,
            },
            "split": {"tp": 1, "pp": 1},
        },
    ),
    worked(
        "serving_memory",
        LLAMA | {"vocab_size": 10},
        gpu="a100-80gb",
        want={"bytes": {"activations": 2 * 2048 * (3 * 14336 + 6 * 4096)}},
    ),
    worked(
        "serving_memory",
        MIXTRAL,
        want={"bytes": {"activations": 2 * 8192 * (6 * 16 + 2 * (24 + 48))}},
    ),
    worked(
        "serving_memory",
        small("mistral", sliding_window=4, max_position_embeddings=9000),
        want={"max_context": 9000},
    ),
    worked(
        "serving_memory",
        HYBRID,
        context=1,
        tp=2,
        want={"bytes": {"kv_cache": 2 * 2 * 8 + 2 * (2 * 40 * 4 + 4 * 24 * 4) // 2}},
    ),
    worked("serving_memory", LATENT, context=1, tp=4, want={"bytes": {"kv_cache": 3 * 2 * 14}}),
    worked("kv_cache_bytes", HYBRID, 0, want=0),
    worked("kv_cache_bytes", LLAMA, 2**53 - 1, want=131072 * (2**53 - 1)),
    worked("ring_bytes", LLAMA, 2**53, 3, want=2 * 2 * 2 * 1024 * -(-(2**53) // 3)),
    worked("active_parameters", CROSSING, want=2 * (768 + 1152) + 3 * 32 + 2 + 16 + 18 * 16 + 160),
    # Its checkpoints hold a head, which transformers would tie when the key is omitted.
    *(
        worked("serving_memory", config | keys, want={"bytes": {"weights": size}})
        for config in [
            {"model_type": "mistral3", "text_config": SQUARE | {"model_type": "mistral"}}
        ]
        for keys, size in (({}, ALL_16_BIT), ({"tie_word_embeddings": True}, ALL_16_BIT - 2 * 2560))
    ),
    # MXFP4's kernel pads the hidden size to 256 and an expert's width to 128.
    worked(
        "serving_memory",
        MIXTRAL | {"hidden_size": 288, "intermediate_size": 160},
        quant="mxfp4",
        want={"bytes": {"overhead": 2**28 + 3 * 4 * 3 * (512 * 256 - 288 * 160) * 17 // 32}},
    ),
    # A decode step's products, and four FLOPs for each entry of a recurrent state.
    worked(
        "pass_times",
        {"model_type": "mamba", "hidden_size": 16, "num_hidden_layers": 1, "vocab_size": 10},
        want={"decode": {"flops": 2 * (16 * 64 + 32 * 33 + 32 + 32 * 16 + 160) + 4 * 32 * 16}},
    ),
    # Latent attention decodes against the 14 cached values, and reads back the 10 latent ones.
    worked(
        "pass_times",
        LATENT | {"num_hidden_layers": 1},
        prompt=9,
        want={"decode": {"flops": 2 * LATENT_MATRICES + 10 * 2 * 4 * (14 + 10)}},
    ),
    worked("max_ulysses_degree", LLAMA, want={"plain": 8, "replicated": 32}),
    worked("ring_bytes", LATENT, 8, 2, want=2 * 4 * 4 * (6 + 4 + 8)),
    worked("ring_bytes", LLAMA, 7, 2, value_bytes=0.5, want=4 * 2 * 1024 // 2),
    worked("ulysses_bytes", LLAMA, 8, 2, value_bytes=1, want=4 * (2 * 4096 + 2 * 1024) // 2),
    worked(
        "sequence_bytes",
        HYBRID,
        10,
        2,
        want={"kv_cache": 5 * 2 * 2 * 16 + 2 * (2 * 40 * 4 + 4 * 24 * 4)},
    ),
    worked("sequence_bytes", LLAMA, 8, 2, value_bytes=1, want={"kv_cache": 4 * 131072 // 2}),
    worked("sequence_bytes", MIXTRAL, 1, 1, want={"mlp_recompute": 2 * 2 * 4 * 24}),
    worked("sequence_bytes", small("phi"), 1, 1, want={"mlp_recompute": 2 * 2 * 24}),
    worked(
        "pass_times",
        LLAMA,
        tp=8,
        gpu="l40s",
        batch=2,
        want={"prefill": {"bound": "link", "seconds": 2 * 1000 * 64 * 2 * 4096 / 64e9}},
    ),
    worked("pass_times", LLAMA, quant="fp8", want={"ridge": 1979e12 / 3350e9}),
    worked("pass_times", LLAMA, quant="fp8", gpu="a100-80gb", want={"ridge": 312e12 / 2039e9}),
    worked("training_memory", LLAMA, want={"bytes": {"logits": 12 * 2048 * 128256 + 4}}),
    worked(
        "training_memory",
        LLAMA,
        degree=4,
        seq_len=2045,
        want={"bytes": {"logits": 12 * 512 * 128256 + 4}},
    ),
    worked(
        "training_memory",
        LLAMA,
        want={
            "state_bytes": 2 * 8_030_261_248 + 16 * 41_943_040,
            "bytes": {"overhead": 1_500_000_000},
            "peak_moment": "the backward pass of the loss",
        },
    ),
]


@law(pinned=WORKED)
def test_golden_worked_examples(function, config, arguments, options, want):
    """Stages, workspace, links and splits come out as their conventions say."""
    got = getattr(impl, function)(config, *arguments, **options)
    assert_matches(f"{function}({config['model_type']}, {arguments}, {options})", got, want)

"""Weight formats, against the arithmetic of each one's own layout."""

from roofproof.golden.conventions.configs import (
    MATRICES,
    ROWS,
    SQUARE,
    UNQUANTIZED,
    VALUES,
    compressed,
)
from roofproof.golden.data import assert_matches
from roofproof.harness.declaring.law import law
from roofproof.impl.formats.served import as_served, stored, stored_bytes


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
    (compressed(type="float", group_size=32), VALUES // 2 + VALUES // 32),
]
BY_NAME = {"int8": VALUES + 2 * ROWS, "mxfp4": VALUES // 2 + VALUES // 32, "nvfp4": NVFP4}


@law(
    authority="convention",
    pinned=[
        *({"keys": {"quantization_config": q}, "quant": None, "size": n} for q, n in A_MATRIX),
        {"keys": {"compression_config": {"load_in_4bit": True}}, "quant": None, "size": NF4},
        *({"keys": {}, "quant": name, "size": size} for name, size in BY_NAME.items()),
    ],
)
def test_golden_format_layouts(keys, quant, size):
    """In each format, a matrix takes the bytes of its values, its scales and its zero points."""
    for config in (SQUARE | keys, {"model_type": "llava", "text_config": SQUARE | keys}):
        got = as_served(config, None, quant).total_bytes(stored)
        assert_matches(f"the weights under {quant or keys}", got, UNQUANTIZED + MATRICES * size)


@law(
    authority="convention",
    pinned=[
        {"entries": ["up_proj"], "left": 3},
        {"entries": ["model.layers.1.mlp"], "left": 3},
        {"entries": ["model.layers.10.mlp", "proj", "re:mlp"], "left": 0},
        {"entries": ["language_model.model.layers.2.feed_forward.up_proj"], "left": 1},
        {"entries": ["model.layers.*.self_attn", "layers.0.*.up_proj"], "left": 13},
        {"entries": ["*.up", "layers.**.o_proj", "l.yers.*"], "left": 3},
        {"entries": ["re:.*mlp.(up|down)_proj$", "re:.*q_proj"], "left": 9},
    ],
)
def test_golden_unquantized_modules(entries, left):
    """An unquantized module is named by whole parts of its path, by a wildcard or by a pattern."""
    described = {"quant_method": "fp8", "modules_to_not_convert": entries}
    got = stored_bytes(SQUARE | {"quantization_config": described})
    want = UNQUANTIZED + left * 2 * VALUES + (MATRICES - left) * (VALUES + 4)
    assert_matches(f"the weights with {entries} left alone", got, want)

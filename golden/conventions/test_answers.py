"""The form of the exact calculator's answers: whole numbers, and notes on what was assumed."""

from roofproof.golden.conventions.configs import HYBRID, LATENT, MIXTRAL, SQUARE, compressed
from roofproof.golden.data import built_in
from roofproof.harness.declaring.law import law
from roofproof.properties.strategies.edges import small

FRACTIONS = (
    "seconds",
    "expected_seconds",
    "intensity",
    "busy",
    "utilization",
    "ridge",
    "tokens_per_second",
    "prefill_in_decode_steps",
)
SPLIT = {"tokens": 7, "degree": 2}
CALLS = [
    ("weight_bytes", {"bits": 4}),
    ("kv_cache_bytes", {"tokens": 7}),
    ("prefill_flops", {"tokens": 7}),
    *((name, SPLIT) for name in ("sequence_bytes", "ulysses_bytes", "ring_bytes")),
    *((name, {"tp": 2, "kv_bits": 8, "quant": "nf4"}) for name in ("serving_memory", "pass_times")),
]
STEPS = [
    {"method": "qlora", "optimizer": "adamw_8bit", "fused_ce": True, "gpu": "t4"},
    {"method": "full", "optimizer": "adafactor", "gpus": 4, "degree": 2, "sharding": "fsdp"},
]


def floats_in(answer, path):
    if isinstance(answer, dict):
        return [
            p for k, v in answer.items() if k not in FRACTIONS for p in floats_in(v, f"{path}.{k}")
        ]
    return [path] if isinstance(answer, float) else []


@law(
    authority="convention",
    pinned=[
        {"function": function, "config": config, "options": options}
        for configs, calls in (
            ((SQUARE, MIXTRAL, LATENT, HYBRID), CALLS),
            ((SQUARE, MIXTRAL, small("phi3")), [("training_memory", step) for step in STEPS]),
            ((SQUARE,), [("course.prefill_flops", {"tokens": 7, "extras": True})]),
        )
        for config in configs
        for function, options in calls
    ],
)
def test_golden_whole_numbers(function, config, options):
    """Bytes, FLOPs and counts are integers, so that none is rounded however large it is."""
    floats = floats_in(built_in(function)(config, **options), function)
    assert not floats, f"{', '.join(floats)} came out as floats"


@law(
    authority="convention",
    pinned=[
        {"keys": {"dtype": "float32"}, "said": "fp32"},
        {"keys": {"torch_dtype": "float32"}, "said": "fp32"},
        {"keys": {"quantization_config": compressed()}, "said": "lists no unquantized"},
        {"keys": {"architectures": ["LlamaForCausalLM"]}, "said": "hf_quant_config.json"},
        {"keys": {"model_type": "llava", "text_config": SQUARE}, "said": "Only the language model"},
    ],
)
def test_golden_notes(keys, said):
    """An answer has a note for an assumption only where that assumption is made."""
    listed = {"quantization_config": compressed() | {"ignore": ["lm_head"]}}
    for changed, wanted in ((keys, True), ({}, False), (listed, False)):
        for function, options in (("serving_memory", {"text_only": True}), ("pass_times", {})):
            notes = " ".join(built_in(function)(SQUARE | changed, **options)["notes"])
            assert (said in notes) == wanted, f"with {changed}, {function} notes: {notes}"

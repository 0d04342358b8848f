"""Keys that published configs have, and that change no tensor that a function counts."""

import contextlib
import functools
import json
import operator

from roofproof.harness.declaring.law import law
from roofproof.harness.errors import DeclinedError, MissingKeyError, RaisedError, require
from roofproof.properties import oracles
from roofproof.properties.oracles.models import unquantized
from roofproof.properties.strategies.configs import configs
from roofproof.properties.strategies.shapes import PRODUCTION
from roofproof.spec.figures import figures_of
from roofproof.spec.presets import preset

TOKENS, SHORTER_LIMIT = 2**18, 2**15
CALLS = {
    "parameters": ((), {}),
    "active_parameters": ((), {}),
    "weight_bytes": ((8,), {}),
    "lora_parameters": ((16,), {}),
    **dict.fromkeys(
        ("kv_cache_bytes", "prefill_flops", "training_flops", "decode_flops"), ((TOKENS,), {})
    ),
    **dict.fromkeys(("ulysses_bytes", "ring_bytes", "sequence_bytes"), ((TOKENS, 2), {})),
    "training_memory": ((), {"method": "lora", "batch": 1, "seq_len": TOKENS}),
    "serving_memory": ((), {"gpu": "h100", "context": TOKENS, "chats": 1}),
    "pass_times": ((), {"gpu": "h100", "prompt": TOKENS}),
}
MAY_READ_THE_FORMAT = ("training_memory", "serving_memory", "pass_times")

UNUSED = [
    {"num_nextn_predict_layers": 1, "mtp_num_hidden_layers": 1},
    {"use_mtp": True, "num_mtp_modules": 3, "mtp_transformer_layers": 1},
    {"pretraining_tp": 4, "query_pre_attn_scalar": 168, "routed_scaling_factor": 2.5},
]
STRETCHED = {"factor": 4.0, "original_max_position_embeddings": 8192}
POSITIONS = [
    {"max_position_embeddings": SHORTER_LIMIT},
    {"rope_scaling": {"rope_type": "yarn", **STRETCHED}},
    {
        "rope_scaling": {
            "rope_type": "llama3",
            "low_freq_factor": 1,
            "high_freq_factor": 4,
            **STRETCHED,
        }
    },
]
STORAGE = [
    {"torch_dtype": "float32"},
    {"quantization_config": {"quant_method": "awq", "bits": 4, "group_size": 128}},
    {"quantization_config": {"quant_method": "gptq", "bits": 4, "group_size": 128}},
    {"quantization_config": {"quant_method": "fp8", "weight_block_size": [128, 128]}},
]


@law(
    authority="mathematics",
    config=configs(shapes=PRODUCTION),
    pinned=[{"config": preset(name)} for name in ("llama-3.1-8b", "qwen3-8b")],
    examples=1,
)
def test_idle_keys_change_no_answer(calculator, config):
    """No count depends on draft layers, on RoPE's scaling or limit, on a sliding window that is
    switched off, or on how the checkpoint is stored, except where a function reads its format. A
    calculator may raise for such a config."""
    plain, changes = unquantized(config), list(UNUSED)
    if oracles.setting(config, "rope_parameters"):
        plain = _with_text_keys(plain, {"max_position_embeddings": 4 * TOKENS})
        changes += POSITIONS
    if (config.get("text_config") or config).get("use_sliding_window") is False:
        plain = _with_text_keys(plain, {"sliding_window": None})
        changes.append({"sliding_window": SHORTER_LIMIT})
    compared = False
    for question in [name for name in calculator.questions if name in CALLS]:
        want = _figures(calculator, question, plain)
        own = changes if question in MAY_READ_THE_FORMAT else changes + STORAGE
        for change in own if want else ():
            got = _figures(calculator, question, _with_text_keys(plain, change))
            for figure in [name for name in want if name in got]:
                compared = True
                of = f"{figure or 'a config'} with {json.dumps(change)}"
                calculator.assert_agrees(got[figure], want[figure], "without that it gives", of=of)
    require(compared, "it answers no such config")


def _with_text_keys(config, keys):
    if config.get("text_config"):
        return config | {"text_config": config["text_config"] | keys}
    return config | keys


def _figures(calculator, question, config):
    """Empty if it raises. That is no decline of the family, so it stays off the ledger."""
    arguments, keywords = CALLS[question]
    try:
        answer = calculator.off_the_ledger(question)(config, *arguments, **keywords)
    except (DeclinedError, RaisedError):
        return {}
    figures = {}
    for figure in figures_of(question):
        with contextlib.suppress(MissingKeyError):
            keys = filter(None, figure.split("."))
            figures[figure] = functools.reduce(operator.getitem, keys, answer)
    if question == "serving_memory":
        figures.pop("bytes.weights", None)  # which may count a table for RoPE
    return figures

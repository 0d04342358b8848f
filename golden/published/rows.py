"""The published rows, in the terms of the contract."""

from typing import Any

from roofproof.golden.data import document
from roofproof.spec.questions import Config

Row = dict[str, Any]

FILE = "published/published.json"
PUBLISHED = document(FILE)
MODELS = PUBLISHED["models"]
GPUS = {"A100": "a100-80gb", "H100": "h100", "RTX ": "rtx-4090", "L40S": "l40s", "B200": "b200"}
FORMATS: dict[str, dict[str, Any]] = {
    **{name: {"bits": 16} for name in ("16-bit", "fp16", "bf16")},
    **{name: {"quant": name} for name in ("int8", "fp8", "awq")},
    "int4 g32": {"bits": 4},
    "as published": {},
}


def config_of(row: Row) -> Config:
    config: Config = MODELS[row["config"]]["config"]
    return config


def encoder_bytes(row: Row) -> int:
    model = MODELS[row["config"]]
    return int(
        2 * (model.get("parameters_with_encoders", model["parameters"]) - model["parameters"])
    )


def measured_seconds(row: Row) -> dict[str, float]:
    """For each pass that was timed."""
    decode = 1 / row["tokens_per_s"] if "tokens_per_s" in row else row.get("tpot_ms", 0) / 1000
    seconds = {"prefill": row.get("ttft_ms", 0) / 1000, "decode": decode}
    return {name: each for name, each in seconds.items() if each}


def trainer_recipe(row: Row) -> Row:
    recipe: Row = {
        "method": row["method"].removesuffix("-nf4"),
        "rank": row.get("lora_rank", 16),
        "targets": [name for name in row.get("lora_targets", ["q_proj"]) if name != "c_attn"],
        "batch": row["batch_per_gpu"],
        "seq_len": row["seq_len"],
        "keep_logits": True,
        "optimizer": "adamw_foreach",
    }
    return recipe | ({"gpus": row["num_gpus"], "sharding": "fsdp"} if row["num_gpus"] > 1 else {})

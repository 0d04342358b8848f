"""The exact calculator's estimate for each published row, for the laws and the accuracy page."""

from typing import Any

from roofproof import impl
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


def estimated_checkpoint(row: Row) -> int:
    return impl.serving_memory(config_of(row), quant=row.get("quant"))["bytes"]["weights"]


def estimated_weights_and_budget(row: Row) -> tuple[int, int]:
    """`serve` leaves out vision encoders, so the bytes of any are added here, at 16 bits."""
    memory = impl.serving_memory(
        config_of(row),
        gpu=GPUS[row["gpu"][:4]],
        quant=row.get("quantization"),
        kv_bits=8 if row["kv_cache_dtype"] == "fp8" else 16,
        tp=row["tp"],
        pp=row["pp"],
        utilization=row["gpu_memory_utilization"],
    )
    encoders = encoder_bytes(row)
    return memory["bytes"]["weights"] + encoders, memory["cache_budget_bytes"] - encoders


def encoder_bytes(row: Row) -> int:
    model = MODELS[row["config"]]
    return int(
        2 * (model.get("parameters_with_encoders", model["parameters"]) - model["parameters"])
    )


def shares_of_the_floor(row: Row) -> dict[str, float]:
    """For each pass that was timed, its floor over its measured time."""
    prompt = max(1, row["input_tokens"])
    options = {"gpu": GPUS[row["gpu"][:4]], "tp": row["tp"], **FORMATS[row["weights"]]}
    floors: Any = impl.pass_times(config_of(row), prompt=prompt, batch=row["batch"], **options)
    measured = {
        "prefill": row.get("ttft_ms", 0) / 1000,
        "decode": 1 / row["tokens_per_s"]
        if "tokens_per_s" in row
        else row.get("tpot_ms", 0) / 1000,
    }
    return {
        name: floors[name]["seconds"] / seconds for name, seconds in measured.items() if seconds
    }


def estimated_peak(row: Row) -> float:
    recipe: Row = {
        "method": row["method"].removesuffix("-nf4"),
        "rank": row.get("lora_rank", 16),
        "targets": [name for name in row.get("lora_targets", ["q_proj"]) if name != "c_attn"],
        "batch": row["batch_per_gpu"],
        "seq_len": row["seq_len"],
        "gpus": row["num_gpus"],
    }
    as_the_trainer: Row = {"keep_logits": True, "optimizer": "adamw_foreach", "sharding": "fsdp"}
    memory = impl.training_memory(config_of(row), **recipe, **as_the_trainer, overhead=0)
    return memory["bytes"]["total"]

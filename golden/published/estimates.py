"""The exact calculator's estimate for each published row, for the laws and the accuracy page."""

from typing import Any

from roofproof import impl
from roofproof.golden.published.rows import (
    FORMATS,
    GPUS,
    Row,
    config_of,
    encoder_bytes,
    measured_seconds,
    trainer_recipe,
)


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


def shares_of_the_floor(row: Row) -> dict[str, float]:
    """For each pass that was timed, its floor over its measured time."""
    prompt = max(1, row["input_tokens"])
    options = {"gpu": GPUS[row["gpu"][:4]], "tp": row["tp"], **FORMATS[row["weights"]]}
    floors: Any = impl.pass_times(config_of(row), prompt=prompt, batch=row["batch"], **options)
    return {name: floors[name]["seconds"] / each for name, each in measured_seconds(row).items()}


def estimated_peak(row: Row) -> float:
    return impl.training_memory(config_of(row), **trainer_recipe(row), overhead=0)["bytes"]["total"]

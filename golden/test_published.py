"""The exact calculator against what other people measured. Each row names its source."""

import math

from roofproof import impl
from roofproof.golden.data import assert_matches, assert_near, document, rows_of
from roofproof.impl.formulas.latency import PUBLISHED_SHARES
from roofproof.properties.harness.declaration import law
from roofproof.spec.cards import GIB

FILE = "published.json"
PUBLISHED = document(FILE)
MODELS = PUBLISHED["models"]
CARDS = {"A100": "a100-80gb", "H100": "h100", "RTX ": "rtx-4090", "L40S": "l40s", "B200": "b200"}
FORMATS = {
    **{name: {"bits": 16} for name in ("16-bit", "fp16", "bf16")},
    **{name: {"quant": name} for name in ("int8", "fp8", "awq")},
    "int4 g32": {"bits": 4},
    "as published": {},
}


def config_of(row):
    return MODELS[row["config"]]["config"]


@law(pinned=[{"name": name} for name in MODELS])
def test_golden_real_models(name):
    """Real models have the parameters that transformers built for them."""
    pinned = MODELS[name]
    assert_matches(
        f"published.json: {name}", impl.parameters(pinned["config"]), pinned["parameters"]
    )


@law(pinned=rows_of(FILE, "checkpoints"))
def test_golden_checkpoint_sizes(entry, row):
    """Quantized weights take the bytes of the published checkpoints."""
    weights = impl.serving_memory(config_of(row), quant=row.get("quant"))["bytes"]["weights"]
    assert_matches(entry, weights, row["bytes"])


@law(pinned=rows_of(FILE, "serving"))
def test_golden_vllm_logs(entry, row):
    """Weights are within 2% of vLLM's logs, and the cache's budget within 1 GiB, towers aside."""
    memory = impl.serving_memory(
        config_of(row),
        gpu=CARDS[row["gpu"][:4]],
        quant=row.get("quantization"),
        kv_bits=8 if row["kv_cache_dtype"] == "fp8" else 16,
        tp=row["tp"],
        pp=row["pp"],
        utilization=row["gpu_memory_utilization"],
    )
    model = MODELS[row["config"]]
    towers = 2 * (
        model.get("parameters_with_other_towers", model["parameters"]) - model["parameters"]
    )
    weights, budget = memory["bytes"]["weights"] + towers, memory["cache_budget_bytes"] - towers
    assert_near(
        f"{entry}.weights_gib", weights / GIB, row["weights_gib"], 0.02 * row["weights_gib"]
    )
    assert_near(f"{entry}.kv_gib", budget / GIB, row["kv_gib"], 1)


def shares_of_the_floor(row):
    prompt = max(1, row["input_tokens"])
    options = {"gpu": CARDS[row["gpu"][:4]], "tp": row["tp"], **FORMATS[row["weights"]]}
    floors = impl.pass_times(config_of(row), prompt=prompt, batch=row["batch"], **options)
    measured = {
        "prefill": row.get("ttft_ms", 0) / 1000,
        "decode": 1 / row["tokens_per_s"]
        if "tokens_per_s" in row
        else row.get("tpot_ms", 0) / 1000,
    }
    return {
        name: floors[name]["seconds"] / seconds for name, seconds in measured.items() if seconds
    }


@law(pinned=rows_of(FILE, "latency"))
def test_golden_no_engine_beats_its_floor(entry, row):
    """No published prefill or decode step is faster than its floor."""
    shares = shares_of_the_floor(row)
    assert shares, f"{entry} holds no time"
    for name, share in shares.items():
        assert share <= 1, f"{entry}: the {name}'s floor is {share:.1%} of its measured time"


@law(
    pinned=[
        {"gpus": gpus, "name": name} for gpus in PUBLISHED_SHARES for name in ("prefill", "decode")
    ]
)
def test_golden_published_shares(gpus, name):
    """The shares of the floor that `latency` quotes are those of the published runs."""
    alike = [row for row in PUBLISHED["latency"] if (row["tp"] == 1) == (gpus == "one GPU")]
    shares = [found[name] for found in map(shares_of_the_floor, alike) if name in found]
    published = (math.floor(100 * min(shares)) / 100, math.ceil(100 * max(shares)) / 100)
    times = impl.pass_times(config_of(alike[0]), tp=alike[0]["tp"])
    assert_matches(
        f"published.json: {name} on {gpus}", times["published_share_of_floor"][name], published
    )


def estimated_peak(row):
    recipe = {
        "method": row["method"].removesuffix("-nf4"),
        "rank": row.get("lora_rank", 16),
        "targets": [name for name in row.get("lora_targets", ["q_proj"]) if name != "c_attn"],
        "batch": row["batch_per_gpu"],
        "seq_len": row["seq_len"],
        "gpus": row["num_gpus"],
    }
    as_the_trainer = {"keep_logits": True, "optimizer": "adamw_foreach", "sharding": "fsdp"}
    memory = impl.training_memory(config_of(row), **recipe, **as_the_trainer, overhead=0)
    return memory["bytes"]["total"]


@law(pinned=rows_of(FILE, "training"))
def test_golden_training_runs(entry, row):
    """Training peaks are within 2% of published A100 runs, or 10% with QLoRA or FSDP."""
    share = 0.02 if row["num_gpus"] == 1 and row["method"] != "qlora-nf4" else 0.1
    want = row["peak_allocated_bytes"]
    assert_near(f"{entry}.peak_allocated_bytes", estimated_peak(row), want, share * want)

"""The exact calculator against what other people measured. Each row names its source."""

import math

from roofproof import impl
from roofproof.golden.data import assert_matches, assert_near, rows_of
from roofproof.golden.published.estimates import (
    estimated_budget,
    estimated_checkpoint,
    estimated_peak,
    shares_of_the_floor,
)
from roofproof.golden.published.rows import FILE, MODELS, PUBLISHED, config_of
from roofproof.golden.published.startups import from_published
from roofproof.impl.formulas.latency import PUBLISHED_SHARES
from roofproof.properties.harness.declaration import law


@law(authority="framework", pinned=[{"name": name} for name in MODELS])
def test_golden_real_models(name):
    """For published models, the parameter count equals the one recorded from transformers."""
    pinned = MODELS[name]
    assert_matches(f"{FILE}: {name}", impl.parameters(pinned["config"]), pinned["parameters"])


@law(authority="published", pinned=rows_of(FILE, "checkpoints"))
def test_golden_checkpoint_sizes(entry, row):
    """Quantized weights take the bytes of the published checkpoints."""
    assert_matches(entry, estimated_checkpoint(row), row["bytes"])


@law(authority="published", pinned=rows_of(FILE, "serving"))
def test_golden_vllm_logs(entry, row):
    """Weights are within 2% of vLLM 0.19's logs, or 8% in MXFP4, which that release pads more.
    Given the logged weights, the cache budget is within 1 GiB of the logged one minus CUDA
    graphs."""
    budget = estimated_budget(from_published(row))
    share = 0.08 if row.get("quantization") == "mxfp4" else 0.02
    logged = row["weights_gib"]
    assert_near(f"{entry}.weights_gib", budget.weights, logged, share * logged)
    left = row["kv_gib"] - row["cuda_graph_gib"]
    assert_near(f"{entry}.kv_gib", budget.with_logged_weights().likely, left, 1)


@law(authority="published", pinned=rows_of(FILE, "latency"))
def test_golden_no_engine_beats_its_floor(entry, row):
    """No published prefill or decode step is faster than its floor."""
    shares = shares_of_the_floor(row)
    assert shares, f"{entry} holds no time"
    for name, share in shares.items():
        assert share <= 1, f"{entry}: the {name}'s floor is {share:.1%} of its measured time"


@law(
    authority="published",
    pinned=[
        {"gpus": gpus, "name": name} for gpus in PUBLISHED_SHARES for name in ("prefill", "decode")
    ],
)
def test_golden_published_shares(gpus, name):
    """The fractions of roofline speed that `latency` quotes for real engines match the published
    runs."""
    alike = [row for row in PUBLISHED["latency"] if (row["tp"] == 1) == (gpus == "one GPU")]
    shares = [found[name] for found in map(shares_of_the_floor, alike) if name in found]
    published = (math.floor(100 * min(shares)) / 100, math.ceil(100 * max(shares)) / 100)
    times = impl.pass_times(config_of(alike[0]), tp=alike[0]["tp"])
    assert_matches(f"{FILE}: {name} on {gpus}", times["published_share_of_floor"][name], published)


@law(authority="published", pinned=rows_of(FILE, "training"))
def test_golden_training_runs(entry, row):
    """Training peaks are within 2% of six published A100 runs of Mistral-7B, or 10% with QLoRA or
    FSDP."""
    share = 0.02 if row["num_gpus"] == 1 and row["method"] != "qlora-nf4" else 0.1
    want = row["peak_allocated_bytes"]
    assert_near(f"{entry}.peak_allocated_bytes", estimated_peak(row), want, share * want)

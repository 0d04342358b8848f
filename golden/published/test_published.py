"""The exact calculator against what other people measured. Each row names its source."""

from roofproof import impl
from roofproof.golden.data import assert_matches, assert_near, rows_of
from roofproof.golden.published import training_ranges
from roofproof.golden.published.estimates import (
    estimated_budget,
    estimated_checkpoint,
    estimated_peak,
    floor_over_throughput,
    shares_of_the_floor,
)
from roofproof.golden.published.rows import FILE, MODELS, PUBLISHED, config_of, measured_seconds
from roofproof.golden.published.startups import from_published
from roofproof.harness.declaring.law import law
from roofproof.impl.families import read_model
from roofproof.impl.formulas.published_speeds import RUNS, Kind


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


@law(authority="published", pinned=rows_of("published/throughputs.json", "runs"))
def test_golden_no_throughput_beats_its_floor(entry, row):
    """At its published throughput, an engine spends longer on a request than the prefill's floor,
    in FP4 too."""
    share = floor_over_throughput(row)
    assert share <= 1, f"{entry}: the prefill's floor is {share:.1%} of a whole request's time"


@law(authority="published", pinned=[{"name": name} for name in ("prefill", "decode")])
def test_golden_published_shares(name):
    """The fractions of roofline speed that `latency` quotes for real engines match the published
    runs."""
    published = {}
    for row in PUBLISHED["latency"]:
        if seconds := measured_seconds(row).get(name):
            kind = Kind(name, read_model(config_of(row)).has_experts, row["tp"] > 1)
            floor = seconds * shares_of_the_floor(row)[name]
            run = round(1000 * floor, 2), round(1000 * seconds, 2)
            published[kind] = sorted([*published.get(kind, []), run])
    quoted = {kind: runs for kind, runs in RUNS.items() if kind.name == name}
    assert quoted == published, f"{FILE} gives {published}"


@law(authority="published", pinned=rows_of(FILE, "training"))
def test_golden_training_runs(entry, row):
    """Training peaks are within 2% of six published A100 runs of Mistral-7B, or 10% with QLoRA or
    FSDP."""
    share = 0.02 if row["num_gpus"] == 1 and row["method"] != "qlora-nf4" else 0.1
    want = row["peak_allocated_bytes"]
    assert_near(f"{entry}.peak_allocated_bytes", estimated_peak(row), want, share * want)


@law(authority="published", pinned=rows_of(training_ranges.FILE, "fitted"))
def test_golden_training_ranges(entry, row):
    """Where no trace confirms a step, its range holds the published peaks that it was fitted to."""
    found = training_ranges.compared(row)
    assert found.holds, (
        f"{entry} is {found.published:,.0f}, outside {found.lowest:,} to {found.highest:,}"
    )

"""The estimates of activations and overhead, against vLLM's public start-up logs."""

import statistics

from roofproof import impl
from roofproof.golden.data import assert_near, rows_of
from roofproof.golden.published.estimates import estimated_budgets
from roofproof.golden.published.rows import MODELS
from roofproof.golden.published.startups import FILE, card_of, counts_graphs
from roofproof.harness.declaring.law import law
from roofproof.spec.cards import GIB

HALVES = [{"held_out": True}, {"held_out": False}]


@law(authority="published", pinned=HALVES)
def test_golden_budget_ranges_hold_the_logs(held_out):
    """The cache budget's range contains the logged budget in nine of ten start-up logs, with their
    weights or ours."""
    budgets = estimated_budgets(held_out=held_out)
    for each in (budgets, [budget.with_logged_weights() for budget in budgets]):
        misses = [budget.log["source"] for budget in each if not budget.holds]
        assert 10 * len(misses) <= len(each), f"{len(misses)} of {len(each)} miss: {misses}"


@law(authority="published", pinned=HALVES)
def test_golden_budget_ranges_are_narrow(held_out):
    """For logs of up to 16,384 batched tokens, the range is under 4 GiB wide around the budget."""
    for budget in estimated_budgets(held_out=held_out):
        source = budget.log["source"]
        assert budget.lowest < budget.likely < budget.highest, f"{source}: {budget[2:]}"
        if budget.log["max_num_batched_tokens"] <= 16384:
            assert budget.width < 4, f"{source}: the range is {budget.width:.2f} GiB wide"


@law(authority="published", pinned=HALVES)
def test_golden_budgets_of_recent_releases(held_out):
    """For vLLM releases that deduct CUDA graphs from the cache budget, the median error is under
    0.5 GiB."""
    recent = [each for each in estimated_budgets(held_out=held_out) if counts_graphs(each.log)]
    error = statistics.median(abs(budget.with_logged_weights().error) for budget in recent)
    assert error < 0.5, f"the median error of {len(recent)} logs is {error:.2f} GiB"


@law(authority="published", pinned=rows_of(FILE, "pcie_pairs"))
def test_golden_tensor_parallelism_over_pcie(entry, row):
    """Two PCIe GPUs take 0.25 to 0.30 GiB each outside torch, not the 2.1 GiB of NVLink GPUs."""
    config = MODELS["meta-llama--Meta-Llama-3.1-8B"]["config"]
    # With one sequence, CUDA graphs add next to nothing, and at 0.9 there is no reserve.
    options = {"tp": row["tp"], "max_num_seqs": 1, "utilization": 0.9}
    memory = impl.serving_memory(config, gpu=row["gpu"], **options)
    overhead = memory["bytes"]["overhead"] / GIB
    assert_near(f"{entry}.non_torch_gib", overhead, row["non_torch_gib"], 0.1)


@law(
    authority="published",
    pinned=[each for each in rows_of(FILE, "startups") if "total_gib" in each["row"]],
)
def test_golden_memory_that_cuda_sees(entry, row):
    """A GPU's usable memory is within 0.1 GiB of the total that vLLM logs."""
    assert_near(f"{entry}.total_gib", card_of(row).memory_bytes / GIB, row["total_gib"], 0.1)

"""A calculator that follows vLLM, against vLLM's recorded answers. No vLLM is needed."""

from roofproof.golden.data import rows_of
from roofproof.golden.vllm.rows import examples
from roofproof.harness.declaring.law import law
from roofproof.properties.calculator import following
from roofproof.properties.calculator.following import SHARE
from roofproof.properties.calculator.serving import (
    FOLLOWS_VLLM,
    SPLITS,
    is_multimodal,
    offered_bytes,
)
from roofproof.properties.oracles.vllm import VllmAnswer
from roofproof.spec.cards import GIB
from roofproof.spec.presets import preset

ROWS = examples()
RUNNING = [each for each in ROWS if "refusal" not in each["vllm"]]
# Each of these takes several calls, and an encoder or a split would add nothing to what it shows.
UNSPLIT = [
    each
    for each in RUNNING
    if not each["options"].keys() & SPLITS and not is_multimodal(each["config"])
]
ON_ROWS = {"authority": "framework", "needs": FOLLOWS_VLLM}


@law(**ON_ROWS, oracle="vLLM", repeats="weights_match_vllm", pinned=RUNNING)
def test_recorded_vllm_weights(calculator, config, options, vllm, **_):
    """The weights per GPU are within 1% of all that vLLM held after loading."""
    following.judge_weights(calculator, config, options, VllmAnswer.from_json(vllm))


@law(**ON_ROWS, oracle="vLLM", repeats="startup_cache_matches_vllm", pinned=RUNNING)
def test_recorded_vllm_startup_cache(calculator, config, options, vllm, **_):
    """`startup_cache_bytes` is within 1% of what vLLM demanded for one request."""
    following.judge_startup_cache(calculator, config, options, VllmAnswer.from_json(vllm))


@law(
    **ON_ROWS,
    repeats="splits_match_vllm",
    pinned=[each for each in ROWS if each["options"].keys() & SPLITS],
)
def test_recorded_vllm_splits(calculator, config, options, vllm, **_):
    """A split is refused if and only if vLLM refused it."""
    following.judge_split(calculator, config, options, VllmAnswer.from_json(vllm))


def near_budgets(calculator, config, options, *budgets):
    """Answers whose budgets are as near to these as `utilization` can bring them."""
    if calculator.lacks("serving_memory(utilization)"):
        yield following.served(calculator, config, options)
        return
    whole = following.served(calculator, config, options | {"utilization": 1})
    yield whole
    for budget in budgets:
        share, got = 1, whole
        # A reserve that applies only near 1 makes the first step fall short.
        for _ in range(3):
            excess = got["cache_budget_bytes"] - budget
            share -= excess / max(1, offered_bytes(whole))
            if abs(excess) <= budget / 1000 or not 0 < share < 1:
                break
            got = following.served(calculator, config, options | {"utilization": share})
            yield got


@law(**ON_ROWS, repeats="startup_cache_matches_vllm", pinned=UNSPLIT)
def test_what_fits_starts_in_vllm(calculator, config, options, vllm, **_):
    """With less budget than vLLM needs to start, one request does not fit, and `max_context` is
    shorter. With a little more than it needs, the request fits."""
    vllm, context = VllmAnswer.from_json(vllm), options["context"]
    (stage,), slack = vllm.stages, max(SHARE, calculator.settings.tolerance)
    too_little = (1 - slack) * stage.startup_cache_bytes
    # vLLM keeps one block back.
    needed = max(
        stage.startup_cache_bytes + stage.block_bytes, vllm.least_blocks * stage.block_bytes
    )
    enough = (1 + slack) * needed
    for got in near_budgets(calculator, config, options, 0.99 * too_little, 1.01 * enough):
        budget, longest = got["cache_budget_bytes"], got["max_context"]
        said = f"a budget of {budget:,} bytes; vLLM needs {needed:,} for {context:,} tokens"
        if budget < too_little:
            assert not got["fits"], f"it is said to fit in {said}"
            assert longest < context, f"max_context is {longest:,} with {said}"
        elif budget >= max(enough, got["bytes"]["kv_cache"]):
            assert got["fits"], f"it is said not to fit in {said}"


@law(
    authority="framework",
    needs=FOLLOWS_VLLM,
    pinned=[each for each in UNSPLIT if each["vllm"].get("least_blocks")],
)
def test_each_sequence_has_a_block_of_state(calculator, config, options, vllm, **_):
    """A recurrent model fits only if its cache budget has at least `max_num_seqs` blocks."""
    vllm = VllmAnswer.from_json(vllm)
    needed = vllm.least_blocks * vllm.stages[0].block_bytes
    # A calculator may leave the block that vLLM keeps back out of its budget.
    too_little = (1 - max(SHARE, calculator.settings.tolerance)) * needed
    too_little -= vllm.stages[0].block_bytes
    for got in near_budgets(calculator, config, options, 0.99 * too_little):
        budget = got["cache_budget_bytes"]
        assert budget >= too_little or not got["fits"], (
            f"it is said to fit in a budget of {budget:,} bytes; "
            f"vLLM needs {needed:,} for the states of {vllm.least_blocks:,} sequences"
        )


@law(
    authority="published",
    needs=["serving_memory(tp)", FOLLOWS_VLLM],
    pinned=[
        each | {"config": preset("llama-3.2-1b")}
        for each in rows_of("published/startups.json", "pcie_pairs")
    ],
)
def test_tensor_parallelism_over_pcie_takes_little(calculator, config, row, **_):
    """Going from one PCIe GPU to two raises the overhead by at most 1 GiB plus the non-torch memory
    that vLLM logged.

    The logs have 0.25 to 0.30 GiB, where NVLink's buffers take about 2. The 1 GiB is for graphs and
    workspaces, which have no oracle.
    """
    alone, split = (
        following.served(calculator, config, {"gpu": row["gpu"], "context": 1000, "tp": tp})
        for tp in (1, row["tp"])
    )
    calculator.assert_agrees(
        split["bytes"]["overhead"],
        0,
        f"its overhead unsplit and vLLM's log on the {row['gpu']} bound that at",
        up_to=alone["bytes"]["overhead"] + (row["non_torch_gib"] + 1) * GIB,
        of="the overhead",
    )

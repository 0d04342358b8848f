"""Serving memory."""

from roofproof.harness.declaring.law import law
from roofproof.properties import oracles
from roofproof.properties.calculator import tensors
from roofproof.properties.calculator.cards_needed import (
    assert_cards_suffice,
    assert_replicas_are_counted,
)
from roofproof.properties.calculator.serving import (
    ONE_SEQUENCE,
    SPLITS,
    assert_offered,
    assert_served_cache,
    assert_served_weights,
    check_fits,
    follows_vllm,
    may_stop_short,
    require_its_own_answer,
    serve,
    served_split,
)
from roofproof.properties.oracles.models import unquantized
from roofproof.properties.strategies.configs import configs
from roofproof.properties.strategies.edges import EDGE_LENGTHS, on_edge_configs
from roofproof.properties.strategies.shapes import PRODUCTION
from roofproof.properties.strategies.workloads import (
    any_lengths,
    batches,
    bit_widths,
    gpus,
    lengths,
    serving_options,
)
from roofproof.spec.cards import find_card
from roofproof.spec.presets import preset
from roofproof.spec.questions import SERVING_PARTS

LLAMA_3_ROPE = {
    "rope_scaling": {
        "rope_type": "llama3",
        "factor": 8.0,
        "low_freq_factor": 1.0,
        "high_freq_factor": 4.0,
        "original_max_position_embeddings": 8192,
    }
}
WORKLOADS = {
    "config": configs(),
    "gpu": gpus,
    "context": any_lengths,
    "chats": batches,
    "examples": 10,
    "pinned": [
        *on_edge_configs(gpu="h100", context=1000, chats=3),
        {"config": preset("llama-3.1-8b"), "gpu": "rtx-4090", "context": 32768, "chats": 8},
        {"config": preset("llama-3.1-8b") | LLAMA_3_ROPE, "gpu": "h100", "context": 1, "chats": 1},
        {"config": preset("llama-3.1-70b"), "gpu": "h100", "context": 8192, "chats": 1},
        {"config": preset("llama-3.1-405b"), "gpu": "h200", "context": 131072, "chats": 4},
    ],
}


@law(authority="mathematics", needs="serving_memory", **WORKLOADS)
def test_serving_parts_sum_to_the_total(calculator, config, **workload):
    """Weights, cache, activations and overhead sum to the serving total."""
    answer = serve(calculator, config, **workload)
    answer.get("notes")  # reading a key checks its form
    got = answer["bytes"]
    assert min(got["weights"], got["kv_cache"]) > 0, "the weights or the cache take no memory"
    parts = sum(got[part] for part in SERVING_PARTS)
    calculator.assert_agrees(got["total"], parts, "its parts sum to", of="the total")


@law(
    authority="framework",
    oracle="transformers",
    needs="serving_memory",
    config=configs(),
    tokens=lengths,
    chats=batches,
    pinned=[example | {"chats": 3} for example in EDGE_LENGTHS],
    examples=10,
    effort="every key",
)
def test_serving_holds_the_real_cache(calculator, config, tokens, chats):
    """Each concurrent sequence holds the cache that transformers holds, or that in whole blocks. A
    calculator that follows vLLM may use the checkpoint's cache format, and 8 bits for a sparse
    indexer's keys."""
    answer = serve(calculator, config, gpu="h100", context=tokens, chats=chats)
    real = oracles.prefill(config, tokens)
    held = real.cache_bytes, real.cache_bytes_with_whole_windows
    assert_served_cache(calculator, config, answer, tokens, chats, held)


@law(authority="convention", needs="serving_memory", **WORKLOADS)
def test_a_load_fits_when_its_cache_is_within_budget(calculator, config, **workload):
    """A workload fits if and only if its cache is within the budget, and usable GPU memory is 75%
    to 100% of nominal. The budget may be clamped at 0. A calculator that follows vLLM also needs
    room for `startup_cache_bytes`, and may count whole blocks."""
    got = serve(calculator, config, **workload)
    shortest = workload | {"context": 1}
    check_fits(got, config, workload["chats"], lambda: serve(calculator, config, **shortest))
    assert_offered(calculator, got, find_card(workload["gpu"]))


@law(authority="mathematics", needs="serving_memory", **WORKLOADS)
def test_the_chats_that_fit_do_fit(calculator, config, **workload):
    """`chats_that_fit` concurrent sequences do fit, and one more does not."""
    most = int(serve(calculator, config, **workload)["chats_that_fit"])
    at_most, beyond = (workload | {"chats": chats} for chats in (most, most + 1))
    assert not most or _fits(calculator, config, at_most), (
        f"the {most:,} concurrent sequences do not fit"
    )
    assert not _fits(calculator, config, beyond), (
        f"one more than the {most:,} concurrent sequences fits too"
    )


@law(authority="mathematics", needs="serving_memory", **WORKLOADS)
def test_the_longest_context_does_fit(calculator, config, **workload):
    """`max_context` tokens fit, and one more does not, unless the cache stops growing or that is
    the model's own limit."""
    most = int(serve(calculator, config, **workload)["max_context"])
    beyond = serve(calculator, config, **workload | {"context": most + 1})
    if most:
        longest = serve(calculator, config, **workload | {"context": most})
        assert longest["fits"], f"the context of {most:,} does not fit"
        if may_stop_short(
            most, config, lambda n: _fits(calculator, config, workload | {"context": n})
        ):
            return
    assert not beyond["fits"], f"max_context is {most:,}, but one token more fits too"


@law(authority="mathematics", needs="serving_memory", **WORKLOADS)
def test_the_cards_needed_suffice(calculator, config, **workload):
    """The workload fits on `cards_needed` GPUs, and does not fit on fewer. A calculator may count
    only the usual splits: `tp` alone, powers of two, or 1, 2 or 4 GPUs and then whole nodes of 8
    with the widest `tp` that runs."""
    assert_cards_suffice(calculator, config, workload)


@law(
    authority="mathematics",
    needs="serving_memory",
    config=configs(shapes=PRODUCTION),
    options=serving_options(),
    pinned=[
        {"config": preset("llama-3.1-8b"), "options": options}
        for options in ({"bits": 8}, {"quant": "awq"}, {"kv_bits": 8}, {"utilization": 0.6})
    ],
    repeats="the_cards_needed_suffice",
    examples=4,
)
def test_the_cards_needed_suffice_when_they_are_full(calculator, config, options):
    """`cards_needed` GPUs suffice, and fewer do not, under any format and utilization. It is tried
    for the most sequences that 1, 4 or 16 GPUs hold, and for one more. Under `dp`, it covers the
    sequences of every replica."""
    options = {name: value for name, value in options.items() if name not in SPLITS}
    workload = calculator.options_taken("serving_memory", ONE_SEQUENCE | options)
    config = unquantized(config)
    for tp in (1, 4, 16):
        if answer := served_split(calculator, config, workload, tp):
            most = int(answer["chats_that_fit"])
            for chats in {most, most + 1} - {0}:
                assert_cards_suffice(calculator, config, workload | {"chats": chats})
                assert_replicas_are_counted(calculator, config, workload | {"chats": chats})


@law(
    authority="framework",
    oracle="transformers",
    needs="serving_memory",
    config=configs(),
    bits=bit_widths,
    pinned=on_edge_configs(bits=8),
    examples=15,
    effort="every key",
)
def test_serving_holds_the_real_weights(calculator, config, bits):
    """Served weights are transformers' parameters: the embedding and the output head at 16 bits,
    and the rest at `bits`. A calculator that follows vLLM may add vLLM's buffers and padding."""
    if calculator.lacks("serving_memory(bits)"):
        bits, answer = 16, serve(calculator, unquantized(config), **ONE_SEQUENCE)
    else:
        answer = serve(calculator, config, **ONE_SEQUENCE, bits=bits)
    got = answer["bytes"]["weights"]
    embeddings = oracles.table_parameters(config)
    want = 2 * embeddings + bits * (oracles.parameters(config) - embeddings) // 8
    # Half a byte may be rounded either way in each layer.
    rounding = oracles.text_config(config).num_hidden_layers + 1 if bits < 8 else 0
    least, most = want - rounding, want + rounding
    if follows_vllm(answer):
        at_16 = serve(calculator, unquantized(config), **ONE_SEQUENCE)
        assert_served_weights(calculator, config, at_16, oracles.parameters(config))
        beyond = at_16["bytes"]["weights"] - 2 * oracles.parameters(config)
        least += min(0, beyond)  # its padding may shrink with the matrices
        most += max(0, beyond) + (2 * tensors.unquantized_at_most(config) if bits < 16 else 0)
    calculator.assert_agrees(
        got,
        least,
        "transformers' parameters take",
        up_to=most,
        of="the weights",
    )
    require_its_own_answer(answer)


@law(authority="mathematics", needs="serving_memory", **WORKLOADS)
def test_serving_memory_never_falls(calculator, config, **workload):
    """Serving memory rises with each concurrent sequence, and never falls as the context grows."""
    before, more_chats, longer = (
        serve(calculator, config, **workload | change)["bytes"]["total"]
        for change in ({}, {"chats": workload["chats"] + 1}, {"context": 2 * workload["context"]})
    )
    assert before < more_chats, (
        f"one more sequence takes the total from {before:,} to {more_chats:,}"
    )
    assert before <= longer, f"twice the context takes the total from {before:,} to {longer:,}"


@law(authority="mathematics", needs="serving_memory[cache_budget_range_bytes]", **WORKLOADS)
def test_the_budget_lies_in_its_range(calculator, config, **workload):
    """`cache_budget_range_bytes` contains `cache_budget_bytes`, and its upper end is at most the
    GPU's memory minus the weights."""
    got = serve(calculator, config, **workload)
    (lowest, highest), budget = got["cache_budget_range_bytes"], got["cache_budget_bytes"]
    assert lowest <= budget <= highest, (
        f"the budget of {budget:,} bytes lies outside its range, {lowest:,} to {highest:,}"
    )
    left = find_card(workload["gpu"]).nominal_bytes - got["bytes"]["weights"]
    assert highest <= max(0, left), (
        f"the range reaches {highest:,} bytes, and the weights leave {left:,}"
    )


def _fits(calculator, config, workload):
    return serve(calculator, config, **workload)["fits"]

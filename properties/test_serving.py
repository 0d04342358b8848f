"""Serving memory."""

from roofproof.properties import oracles
from roofproof.properties.harness.declaration import law, require
from roofproof.properties.loads import ONE_CHAT, offered_bytes, served_split
from roofproof.properties.strategies.configs import configs, unquantized
from roofproof.properties.strategies.edges import EDGE_LENGTHS, on_edge_configs
from roofproof.properties.strategies.workloads import (
    any_lengths,
    batches,
    bit_widths,
    cards,
    divisors,
    lengths,
)
from roofproof.spec.cards import find_card
from roofproof.spec.presets import preset
from roofproof.spec.questions import SERVING_PARTS

LOADS = {
    "config": configs(),
    "gpu": cards,
    "context": any_lengths,
    "chats": batches,
    "examples": 20,
    "pinned": [
        *on_edge_configs(gpu="h100", context=1000, chats=3),
        {"config": preset("llama-3.1-8b"), "gpu": "rtx-4090", "context": 32768, "chats": 8},
        {"config": preset("llama-3.1-70b"), "gpu": "h100", "context": 8192, "chats": 1},
        {"config": preset("llama-3.1-405b"), "gpu": "h200", "context": 131072, "chats": 4},
    ],
}


@law(needs="serving_memory", **LOADS)
def test_serving_parts_sum_to_the_total(calculator, config, **load):
    """The parts of a serving load sum to its total."""
    got = calculator.serving_memory(config, **load)["bytes"]
    assert min(got["weights"], got["kv_cache"]) > 0, "the weights or the cache take no memory"
    parts = sum(got[part] for part in SERVING_PARTS)
    calculator.assert_agrees(got["total"], parts, "its parts sum to", of="the total")


@law(
    needs="serving_memory",
    config=configs(),
    tokens=lengths,
    chats=batches,
    pinned=[example | {"chats": 3} for example in EDGE_LENGTHS],
    examples=10,
)
def test_serving_holds_the_real_cache(calculator, config, tokens, chats):
    """Each chat of a serving load holds the cache that transformers holds."""
    got = calculator.serving_memory(config, gpu="h100", context=tokens, chats=chats)["bytes"]
    real = oracles.prefill(config, tokens)
    calculator.assert_agrees(
        got["kv_cache"],
        chats * real.cache_bytes,
        "transformers holds",
        up_to=chats * real.cache_bytes_with_whole_windows,
        of="the cache",
    )


@law(needs="serving_memory", **LOADS)
def test_a_load_fits_when_its_cache_is_within_budget(calculator, config, **load):
    """A load fits just when its cache is within the budget, out of most of the card's memory."""
    got, card = calculator.serving_memory(config, **load), find_card(load["gpu"]).nominal_bytes
    cache, budget = got["bytes"]["kv_cache"], got["cache_budget_bytes"]
    assert got["fits"] == (cache <= budget), (
        f"fits is {got['fits']} for a cache of {cache:,} bytes and a budget of {budget:,}"
    )
    offered = offered_bytes(got)
    assert 0.75 * card < offered <= card, f"a card of {card:,} bytes is said to offer {offered:,}"


@law(needs="serving_memory", **LOADS)
def test_the_chats_that_fit_do_fit(calculator, config, **load):
    """The chats that fit do fit, and one more does not."""
    most = int(calculator.serving_memory(config, **load)["chats_that_fit"])
    at_most, beyond = (load | {"chats": chats} for chats in (most, most + 1))
    assert not most or _fits(calculator, config, at_most), f"the {most:,} chats do not fit"
    assert not _fits(calculator, config, beyond), f"one more than the {most:,} chats fits too"


@law(needs="serving_memory", **LOADS)
def test_the_longest_context_does_fit(calculator, config, **load):
    """The longest context fits, and one token more does not, unless the cache or the model ends."""
    most = int(calculator.serving_memory(config, **load)["max_context"])
    beyond = calculator.serving_memory(config, **load | {"context": most + 1})
    if most:
        longest = calculator.serving_memory(config, **load | {"context": most})
        assert longest["fits"], f"the context of {most:,} does not fit"
        far_beyond = calculator.serving_memory(config, **load | {"context": 2**40})
        if far_beyond["fits"] or most == config.get("max_position_embeddings"):
            return
    assert not beyond["fits"], f"one token more than the context of {most:,} fits too"


@law(needs="serving_memory", **LOADS)
def test_the_cards_needed_suffice(calculator, config, **load):
    """The cards needed suffice, and one fewer does not."""
    got = calculator.serving_memory(config, **load)
    needed = got["cards_needed"]

    def fits_on(cards):
        if calculator.lacks("serving_memory(tp)"):  # it pools the cards' memory
            return got["bytes"]["total"] <= cards * offered_bytes(got)
        return any(_fits_split(calculator, config, load, tp, cards // tp) for tp in divisors(cards))

    if needed is not None:
        assert needed >= 1, "the load is said to need no card"
        assert fits_on(int(needed)), f"the load does not fit on the {needed} cards that it needs"
    for fewer in {1, 2, 4, 8} if needed is None else {needed - 1, needed // 2} - {0}:
        assert not fits_on(int(fewer)), (
            f"the load fits on {fewer} cards, but is said to need {needed}"
        )


@law(
    needs="serving_memory",
    config=configs(),
    bits=bit_widths,
    pinned=on_edge_configs(bits=8),
    examples=15,
)
def test_serving_holds_the_real_weights(calculator, config, bits):
    """A serving load holds transformers' parameters: tables at 16 bits, and the rest at `bits`."""
    require(
        config.get("model_type") != "mistral3", "vLLM and transformers tie its head differently"
    )
    if calculator.lacks("serving_memory(bits)"):
        bits, answer = 16, calculator.serving_memory(unquantized(config), **ONE_CHAT)
    else:
        answer = calculator.serving_memory(config, **ONE_CHAT, bits=bits)
    got = answer["bytes"]["weights"]
    tables = oracles.table_parameters(config)
    want = 2 * tables + bits * (oracles.parameters(config) - tables) // 8
    # Half a byte may be rounded either way in each layer.
    rounding = oracles.text_config(config).num_hidden_layers + 1 if bits < 8 else 0
    calculator.assert_agrees(
        got, want - rounding, "transformers' take", up_to=want + rounding, of="the weights"
    )


@law(needs="serving_memory", **LOADS)
def test_serving_memory_never_falls(calculator, config, **load):
    """Serving memory rises with every chat, and never falls as the context grows."""
    before, more_chats, longer = (
        calculator.serving_memory(config, **load | change)["bytes"]["total"]
        for change in ({}, {"chats": load["chats"] + 1}, {"context": 2 * load["context"]})
    )
    assert before < more_chats, f"one more chat takes the total from {before:,} to {more_chats:,}"
    assert before <= longer, f"twice the context takes the total from {before:,} to {longer:,}"


def _fits(calculator, config, load):
    return calculator.serving_memory(config, **load)["fits"]


def _fits_split(calculator, config, load, tp, pp):
    answer = served_split(calculator, config, load, tp, pp)
    return bool(answer and answer["fits"])

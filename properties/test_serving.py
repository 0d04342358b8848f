"""Serving memory."""

from roofproof.properties import oracles
from roofproof.properties.harness.declaration import law, require
from roofproof.properties.strategies.configs import UNIFORM, configs
from roofproof.properties.strategies.edges import EDGE_LENGTHS, on_edge_configs
from roofproof.properties.strategies.workloads import (
    any_lengths,
    batches,
    bit_widths,
    cards,
    divisors,
    head_degrees,
    lengths,
)
from roofproof.spec.calculator import SERVING_PARTS
from roofproof.spec.cards import find_card
from roofproof.spec.presets import preset

ONE_CHAT = {"gpu": "h100", "context": 1000, "chats": 1}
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
    offered = _offered(got)
    assert card / 2 < offered <= card, f"a card of {card:,} bytes is said to offer {offered:,}"


@law(needs="serving_memory", **LOADS)
def test_the_chats_that_fit_do_fit(calculator, config, **load):
    """The chats that fit do fit, and one more does not."""
    most = int(calculator.serving_memory(config, **load)["chats_that_fit"])
    at_most, beyond = (load | {"chats": chats} for chats in (most, most + 1))
    assert not most or _fits(calculator, config, at_most), f"the {most:,} chats do not fit"
    assert not _fits(calculator, config, beyond), f"one more than the {most:,} chats fits too"


@law(needs="serving_memory", **LOADS)
def test_the_longest_context_does_fit(calculator, config, **load):
    """The longest context fits, and one token more does not, unless the cache stops growing."""
    most = int(calculator.serving_memory(config, **load)["max_context"])
    beyond = calculator.serving_memory(config, **load | {"context": most + 1})
    if most:
        longest = calculator.serving_memory(config, **load | {"context": most})
        assert longest["fits"], f"the context of {most:,} does not fit"
        far_beyond = calculator.serving_memory(config, **load | {"context": 2**40})
        if far_beyond["fits"]:
            return
    assert not beyond["fits"], f"one token more than the context of {most:,} fits too"


@law(needs="serving_memory", **LOADS)
def test_the_cards_needed_suffice(calculator, config, **load):
    """The cards needed suffice, and one fewer does not."""
    got = calculator.serving_memory(config, **load)
    needed = got["cards_needed"]

    def fits_on(cards):
        if calculator.lacks("serving_memory(tp)"):  # it pools the cards' memory
            return got["bytes"]["total"] <= cards * _offered(got)
        return any(_fits_split(calculator, config, load, tp, cards // tp) for tp in divisors(cards))

    if needed is not None:
        assert needed >= 1, "the load is said to need no card"
        assert fits_on(int(needed)), f"the load does not fit on the {needed} cards that it needs"
    for fewer in {1, 2, 4, 8} if needed is None else {needed - 1, needed // 2} - {0}:
        assert not fits_on(int(fewer)), (
            f"the load fits on {fewer} cards, but is said to need {needed}"
        )


@law(
    needs="serving_memory(tp)",
    config=configs(*UNIFORM),
    degree=head_degrees,
    pinned=[
        *({"config": preset("llama-3.1-70b"), "degree": degree} for degree in (2, 8, 32)),
        *on_edge_configs(degree=4),
    ],
    examples=20,
)
def test_the_cache_splits_no_finer_than_its_heads(calculator, config, degree):
    """Tensor parallelism divides a cache by at most its KV heads, and never a latent one."""
    latent = oracles.setting(config, "kv_lora_rank")
    ways = 1 if latent else min(degree, oracles.dimensions(config).kv_heads)
    whole, split = (_split(calculator, config, ONE_CHAT, tp) for tp in (1, degree))
    require(split, "that split cannot run")
    cache, weights = (whole["bytes"][part] for part in ("kv_cache", "weights"))
    calculator.assert_agrees(
        split["bytes"]["kv_cache"], cache / ways, f"1/{ways} of it is", of="the cache"
    )
    assert split["bytes"]["weights"] * degree >= weights, "the ranks hold less than the whole model"


@law(needs="serving_memory(kv_bits)", config=configs(), pinned=on_edge_configs(), examples=10)
def test_an_fp8_cache_takes_half(calculator, config):
    """An 8-bit cache takes half of a 16-bit one."""
    require(not oracles.is_recurrent(config), "a recurrent state keeps its precision")
    wide, narrow = (
        calculator.serving_memory(config, **ONE_CHAT, kv_bits=bits)["bytes"]["kv_cache"]
        for bits in (16, 8)
    )
    calculator.assert_agrees(narrow, wide / 2, "half of 16 bits' is", of="the cache")


@law(
    needs="serving_memory(bits)",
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
    got = calculator.serving_memory(config, **ONE_CHAT, bits=bits)["bytes"]["weights"]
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


def _split(calculator, config, load, tp, pp=1):
    """None for a split that the calculator refuses, or has no option for."""
    if pp > 1 and calculator.lacks("serving_memory(pp)"):
        return None
    try:
        return calculator.serving_memory(config, **load, tp=tp, **({"pp": pp} if pp > 1 else {}))
    except AssertionError as error:
        if isinstance(error.__cause__, ValueError):
            return None
        raise


def _fits_split(calculator, config, load, tp, pp):
    answer = _split(calculator, config, load, tp, pp)
    return bool(answer and answer["fits"])


def _offered(answer):
    return answer["cache_budget_bytes"] + answer["bytes"]["total"] - answer["bytes"]["kv_cache"]

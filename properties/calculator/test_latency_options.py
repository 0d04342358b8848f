"""Prefill and decode time under each option that a calculator takes, and under several at once."""

from roofproof.harness.declaring.law import law
from roofproof.harness.errors import require
from roofproof.harness.ledger import PLAIN_ANSWER
from roofproof.harness.sampling.cases import cases, singly
from roofproof.properties import oracles
from roofproof.properties.calculator import scaling
from roofproof.properties.calculator.serving import (
    asked_under_a_split,
    require_a_wide_dense_model,
    unless_declined,
    unless_it_raises,
)
from roofproof.properties.calculator.timing import PASSES, assert_times_follow
from roofproof.properties.oracles.models import unquantized
from roofproof.properties.strategies.configs import COMMON, configs
from roofproof.properties.strategies.edges import on_edge_configs
from roofproof.properties.strategies.shapes import PRODUCTION
from roofproof.properties.strategies.workloads import (
    FORMAT_BITS,
    UNUSUAL_BITS,
    UNUSUAL_KV_BITS,
    any_lengths,
    gpus,
    pass_options,
    tensor_degrees,
)
from roofproof.spec.cards import find_card
from roofproof.spec.presets import preset

HALVINGS = {"bits": 8, "quant": "fp8", "kv_bits": 8, "tp": 2}
UNUSUAL = [{"kv_bits": UNUSUAL_KV_BITS}] + [{"bits": bits} for bits in UNUSUAL_BITS]
LONG_PROMPT = 8192
LLAMA = preset("llama-3.1-8b") | {"num_hidden_layers": 4}


@law(
    authority="mathematics",
    needs="pass_times(batch)",
    config=configs(),
    prompt=any_lengths,
    batch=cases(range(2, 9), range(9, 65), range(65, 4097)),
    pinned=[*on_edge_configs(prompt=100, batch=8), {"config": LLAMA, "prompt": 256, "batch": 1024}],
    on_a_model=lambda _: [{"prompt": 256, "batch": 1024}, {"prompt": 2**15, "batch": 8}],
    examples=20,
)
def test_a_batch_shares_its_weights(calculator, config, prompt, batch):
    """A batch of n multiplies a pass's FLOPs and cache traffic by n, but reads the weights only
    once."""
    batch = max(2, batch)  # a saved example may have a batch of one
    one, two, many = (
        calculator.pass_times(config, gpu="h100", prompt=prompt, batch=n) for n in (1, 2, batch)
    )
    for name in ("prefill", "decode"):
        want = batch * one[name]["flops"]
        calculator.assert_agrees(
            many[name]["flops"], want, f"{batch} requests do", of=f"the {name}'s FLOPs"
        )
        # A prefill's bytes may leave out the cache that it writes, and so not grow.
        assert one[name]["bytes"] <= many[name]["bytes"] < batch * one[name]["bytes"], (
            f"the {name} moves {one[name]['bytes']:,} bytes for one request, "
            f"and {many[name]['bytes']:,} for {batch}"
        )
        assert name == "prefill" or one[name]["bytes"] < many[name]["bytes"], (
            f"the decode step moves no more bytes for {batch} requests than for one"
        )
        # A further request adds no more than the second did. With experts it may add less.
        most = one[name]["bytes"] + (batch - 1) * (two[name]["bytes"] - one[name]["bytes"])
        calculator.assert_agrees(
            many[name]["bytes"],
            two[name]["bytes"] if oracles.has_experts(config) else most,
            "batches of 1 and 2 give",
            up_to=most,
            within=most / 1000 + batch,  # for rounding
            of=f"the {name}'s bytes",
        )
    if not oracles.has_experts(config):  # whose reads may grow with the tokens
        alone, together = (
            calculator.pass_times(config, gpu="h100", prompt=1, batch=n) for n in (1, batch)
        )
        added = [
            a["decode"]["bytes"] - b["decode"]["bytes"] for a, b in ((one, alone), (many, together))
        ]
        calculator.assert_agrees(
            added[1],
            batch * added[0],
            f"{batch} requests add",
            of="the bytes that the prompts add",
        )


@law(
    authority="mathematics",
    needs="pass_times",
    config=configs(*COMMON, shapes=PRODUCTION),
    option=cases(*singly(HALVINGS)),
    value=lambda option: cases([HALVINGS[option]]),
    pinned=[{"config": LLAMA, "option": name, "value": value} for name, value in HALVINGS.items()],
    examples=4,
)
def test_each_option_halves_its_part_of_a_step(calculator, config, option, value):
    """In a decode step, 8-bit weights halve the bytes of the layers' weights, an 8-bit cache halves
    the cache's bytes, and tp = 2 halves both."""
    require(not calculator.lacks(f"pass_times({option})"), "it takes no bits, quant, kv_bits or tp")
    require_a_wide_dense_model(config)
    require(option != "tp" or oracles.evenest_split(config) % 2 == 0, "2 must divide its sizes")
    plain, prompt = unquantized(config), 2**16
    before, after = (
        calculator.pass_times(plain, gpu="h100", prompt=prompt, **given)["decode"]["bytes"]
        for given in ({}, {option: value})
    )
    layers = 2 * (oracles.parameters(config) - oracles.table_parameters(config))
    part = {"bits": layers, "quant": layers, "tp": before}.get(option)
    calculator.assert_agrees(
        after,
        before - (part or oracles.prefill(config, prompt).cache_bytes) / 2,
        "half of that part leaves",
        # Norms and scales, and position embeddings, which a step need not read.
        within=before / 1000 + oracles.position_parameters(config),
        of=f"the bytes with {option}={value}",
    )


@law(
    authority="mathematics",
    needs="pass_times",
    config=configs(shapes=PRODUCTION),
    gpu=gpus,
    prompt=any_lengths,
    options=pass_options(),
    pinned=[{"config": LLAMA, "gpu": "h100", "prompt": 9000, "options": {"tp": 2, "batch": 3}}],
    repeats="a_pass_takes_the_larger_floor",
    examples=20,
)
def test_times_follow_under_any_options(calculator, config, gpu, prompt, options):
    """With any combination of options, no pass is faster than its roofline time, and every derived
    figure follows from its FLOPs, bytes and seconds."""
    options = _taken(calculator, options)
    times = asked_under_a_split(
        calculator.pass_times, unquantized(config), gpu=gpu, prompt=prompt, **options
    )
    assert_times_follow(calculator, times, find_card(gpu), options)


@law(
    authority="mathematics",
    needs="pass_times",
    config=configs(*COMMON, shapes=PRODUCTION),
    prompt=any_lengths,
    options=pass_options(),
    pinned=[{"config": LLAMA, "prompt": 9000, "options": {"tp": 2, "batch": 3, "kv_bits": 8}}],
    repeats="each_option_halves_its_part_of_a_step",
    examples=20,
)
def test_pass_options_combine(calculator, config, prompt, options):
    """Options combine independently. FLOPs scale with the batch and tp, weight bytes with the
    format and tp, and cache bytes with the batch, kv_bits and tp."""
    options, plain = _taken(calculator, options), unquantized(config)
    require_a_wide_dense_model(config)
    tp, batch = options.get("tp", 1), options.get("batch", 1)
    require(oracles.evenest_split(config) % tp == 0, "tp must divide its sizes")
    stored = {key: value for key, value in options.items() if key in ("bits", "quant")}

    def times(tokens, **given):
        return asked_under_a_split(calculator.pass_times, plain, gpu="h100", prompt=tokens, **given)

    got, alone = times(prompt, **options), times(prompt)
    for name in PASSES:
        want = batch * alone[name]["flops"] / tp
        calculator.assert_agrees(
            got[name]["flops"],
            want,
            "one request on one GPU gives",
            within=want / 100,
            of=f"the {name}'s FLOPs",
        )
    short, short_alone = times(1, **options)["decode"]["bytes"], times(1)["decode"]["bytes"]
    cache = (alone["decode"]["bytes"] - short_alone) * batch * options.get("kv_bits", 16) / 16 / tp
    calculator.assert_agrees(
        got["decode"]["bytes"] - short,
        cache,
        "one request on one GPU gives",
        within=8,
        of="the bytes that the prompts add",
    )
    weights = times(1, **stored)["decode"]["bytes"] / tp
    calculator.assert_agrees(
        times(1, **{key: options[key] for key in options.keys() - {"batch"}})["decode"]["bytes"],
        weights,
        "that format on one GPU gives",
        within=weights / 100,  # norms, scales and one token's cache
        of="the weights' bytes",
    )


@law(
    authority="mathematics",
    oracle=PLAIN_ANSWER,
    needs="pass_times",
    config=configs(shapes=PRODUCTION),
    degree=tensor_degrees,
    quant=cases(*singly(FORMAT_BITS)),
    pinned=[{"config": LLAMA, "degree": 16, "quant": name} for name in FORMAT_BITS],
    repeats="each_option_halves_its_part_of_a_step",
    examples=4,
)
def test_each_option_scales_a_pass_in_every_family(calculator, config, degree, quant):
    """A batch multiplies FLOPs and cache traffic, tp divides all but what a rank replicates, a
    weight format shrinks the layers' weights, and kv_bits the cache. None changes anything else."""
    tried = [{"batch": 2}, {"batch": 3}, {"batch": 64}, {"bits": 8}, {"bits": 4}, {"kv_bits": 8}]
    tried += [{"quant": "fp8"}, {"quant": quant}, *UNUSUAL]
    tried += [{"tp": tp} for tp in sorted({2, degree} - {1})]
    tried = [each for each in tried if calculator.options_taken("pass_times", each)]
    require(tried, "it takes no batch, bits, quant, kv_bits or tp")
    config = unquantized(config)

    def times(prompt, **option):
        return asked_under_a_split(
            calculator.pass_times, config, gpu="h100", prompt=prompt, **option
        )

    short, long = times(1), times(LONG_PROMPT)
    for option in tried:
        ask = unless_it_raises if option in UNUSUAL else unless_declined
        got_short, got_long = ask(times, 1, **option), ask(times, LONG_PROMPT, **option)
        if not (got_short and got_long):
            continue
        ((name, value),) = option.items()
        for kind in PASSES:
            for prompt, plain, got in ((1, short, got_short), (LONG_PROMPT, long, got_long)):
                queries = prompt if kind == "prefill" else 1
                want = scaling.flops(config, name, value, plain[kind]["flops"], queries, prompt + 1)
                calculator.assert_within_one_of(
                    got[kind]["flops"],
                    [want],
                    "its answer without that option implies",
                    of=f"the {kind}'s FLOPs with {name}={value}",
                )
            calculator.assert_within_one_of(
                got_short[kind]["bytes"],
                scaling.bytes_of_one_token(config, name, value, short[kind]["bytes"]),
                "its answer without that option implies",
                of=f"the bytes of a one-token {kind} with {name}={value}",
            )
        added = long["decode"]["bytes"] - short["decode"]["bytes"]
        calculator.assert_within_one_of(
            got_long["decode"]["bytes"] - got_short["decode"]["bytes"],
            [scaling.cache_traffic(config, name, value).times(added)],
            "its answer without that option implies",
            of=f"the bytes that a long prompt adds to a decode step with {name}={value}",
        )


def _taken(calculator, options):
    taken = calculator.options_taken("pass_times", options)
    require(taken, "it takes no batch, bits, quant, kv_bits or tp")
    return taken

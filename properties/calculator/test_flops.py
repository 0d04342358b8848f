"""FLOPs, as MFU counts them."""

from roofproof.harness.declaring.law import law
from roofproof.harness.errors import DeclinedError, NotApplicableError
from roofproof.harness.sampling.cases import cases, singly
from roofproof.properties import oracles
from roofproof.properties.calculator.conventions import assert_follows
from roofproof.properties.calculator.flop_counts import DECODE, PREFILL
from roofproof.properties.calculator.halving import halved_if_it_can, unhalved
from roofproof.properties.strategies.configs import configs
from roofproof.properties.strategies.edges import EDGE_LENGTHS, on_edge_configs
from roofproof.properties.strategies.workloads import any_lengths, cached_lengths, lengths

# A calculator need not know every GPU that `--gpu` takes.
WIDELY_KNOWN = ["l4", "l40s", "rtx-4090", "rtx-5090", "h100", "h100-pcie", "h200", "b200", "mi300x"]


# These laws share one trace of each config with the cache's law, so every key is cheap to try.
TRACED = {"authority": "framework", "oracle": "torch", "examples": 25, "effort": "every key"}


@law(
    needs="prefill_flops",
    measures_error=True,
    config=configs(),
    tokens=lengths,
    pinned=EDGE_LENGTHS,
    **TRACED,
)
def test_prefill_flops_match_torch(calculator, config, tokens):
    """Prefill FLOPs equal what torch counts in the real model, under one convention throughout."""
    assert_follows(calculator, PREFILL, config, tokens)


@law(
    authority="mathematics",
    needs="prefill_flops",
    config=configs(),
    tokens=any_lengths,
    pinned=on_edge_configs(tokens=2**20),
    examples=25,
)
def test_later_tokens_cost_no_less(calculator, config, tokens):
    """Prefill FLOPs increase with the length of the prompt. Away from the end of a window, they are
    convex and at most quadratic."""
    one, two, three = (calculator.prefill_flops(config, n * tokens) for n in (1, 2, 3))
    assert 0 < one < two, f"{tokens:,} tokens take {one:,} FLOPs, and twice as many take {two:,}"
    # Without causal halving, the slope falls where a window fills. Each chunk starts afresh.
    window = oracles.window(config) or oracles.setting(config, "index_topk")
    is_chunked = "chunked_attention" in oracles.layer_types(config)
    if window and window < 3 * tokens and (tokens <= window or is_chunked):
        return
    # Attention is at worst quadratic, which gives the upper end.
    calculator.assert_agrees(
        three,
        2 * two - one,
        "the two shorter prompts bound it at",
        up_to=3 * (two - one) + one,
    )


@law(
    needs="training_flops",
    measures_error=True,
    config=configs(),
    tokens=lengths,
    pinned=EDGE_LENGTHS,
    **TRACED,
)
def test_training_flops_match_torch(calculator, config, tokens):
    """Training FLOPs are three times what torch counts in a real forward pass, under one convention
    throughout."""
    assert_follows(calculator, halved_if_it_can(calculator, config, tokens), config, tokens)


@law(
    needs="training_flops(causal)", config=configs(), tokens=lengths, pinned=EDGE_LENGTHS, **TRACED
)
def test_unmasked_training_flops_match_torch(calculator, config, tokens):
    """With causal=False, training FLOPs are not halved for causality: each query counts every key,
    or as many as its window has."""
    assert_follows(calculator, unhalved(calculator, config, tokens), config, tokens)


@law(
    needs="decode_flops",
    measures_error=True,
    config=configs(),
    tokens=cached_lengths,
    pinned=on_edge_configs(tokens=6),
    **TRACED,
)
def test_decode_flops_match_torch(calculator, config, tokens):
    """Decoding a token takes the FLOPs that torch counts for that token in a forward pass, under
    one convention throughout."""
    assert_follows(calculator, DECODE, config, tokens)


@law(
    authority="mathematics",
    needs="peak_flops",
    gpu=cases(*singly(WIDELY_KNOWN)),
    pinned=[{"gpu": "h100"}],
    examples=len(WIDELY_KNOWN),
    effort="few examples",
)
def test_fp8_doubles_the_peak(calculator, gpu):
    """On a GPU with FP8 tensor cores, the FP8 peak is twice the bf16 peak, to within 3%."""
    wide = calculator.peak_flops(gpu, "bf16")
    try:
        narrow = calculator.peak_flops(gpu, "fp8")
    except DeclinedError as error:  # a table of bf16 peaks alone deserves no warning
        raise NotApplicableError(str(error)) from None
    assert wide > 0, f"the {gpu} has no bf16 peak"
    calculator.assert_agrees(narrow, 2 * wide, "twice its bf16 peak is", within=0.06 * wide)

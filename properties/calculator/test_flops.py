"""FLOPs, as MFU counts them."""

from roofproof.harness.declaring.law import law
from roofproof.harness.errors import require
from roofproof.harness.sampling.cases import cases, singly
from roofproof.properties import oracles
from roofproof.properties.calculator.timing import decode_bounds, require_plain_cache
from roofproof.properties.strategies.configs import configs
from roofproof.properties.strategies.edges import EDGE_LENGTHS, on_edge_configs
from roofproof.properties.strategies.workloads import any_lengths, cached_lengths, lengths

# A calculator need not know every GPU that `--gpu` takes.
WIDELY_KNOWN = ["l4", "l40s", "rtx-4090", "rtx-5090", "h100", "h100-pcie", "h200", "b200", "mi300x"]


@law(
    authority="framework",
    measures_error=True,
    needs="prefill_flops",
    config=configs(),
    tokens=lengths,
    pinned=EDGE_LENGTHS,
    examples=25,
    effort="every key",
)
def test_prefill_flops_match_torch(calculator, config, tokens):
    """Prefill FLOPs equal what torch counts in the real model, minus the masked attention pairs."""
    require(not oracles.is_recurrent(config), "the FLOPs of recurrent layers are not judged")
    got = calculator.prefill_flops(config, tokens)
    calculator.assert_agrees(got, oracles.prefill(config, tokens).flops, "torch counts")


@law(
    authority="mathematics",
    needs="prefill_flops",
    config=configs(),
    tokens=any_lengths,
    pinned=on_edge_configs(tokens=2**20),
    examples=25,
)
def test_later_tokens_cost_no_less(calculator, config, tokens):
    """Prefill FLOPs are increasing, convex and at most quadratic in the length of the prompt."""
    require(not oracles.is_recurrent(config), "the FLOPs of recurrent layers are not judged")
    require_plain_cache(config)
    one, two, three = (calculator.prefill_flops(config, n * tokens) for n in (1, 2, 3))
    assert 0 < one < two, f"{tokens:,} tokens take {one:,} FLOPs, and twice as many take {two:,}"
    # Attention is at worst quadratic, which gives the upper end.
    calculator.assert_agrees(
        three, 2 * two - one, "the two shorter prompts bound it at", up_to=3 * (two - one) + one
    )


TRACED = {"authority": "framework", "examples": 10}


@law(
    needs="training_flops",
    measures_error=True,
    config=configs(),
    tokens=lengths,
    pinned=EDGE_LENGTHS,
    **TRACED,
)
def test_training_flops_match_torch(calculator, config, tokens):
    """Training FLOPs equal what torch counts in a real forward and backward pass, minus the masked
    attention pairs."""
    require(not oracles.is_recurrent(config), "the FLOPs of recurrent layers are not judged")
    got = calculator.training_flops(config, tokens)
    _assert_trained(calculator, got, oracles.training(config, tokens).masked)


@law(
    needs="training_flops(causal)", config=configs(), tokens=lengths, pinned=EDGE_LENGTHS, **TRACED
)
def test_unmasked_training_flops_match_torch(calculator, config, tokens):
    """With causal=False, training FLOPs equal what torch counts with no attention pair masked."""
    require(not oracles.is_recurrent(config), "the FLOPs of recurrent layers are not judged")
    got = calculator.training_flops(config, tokens, causal=False)
    _assert_trained(calculator, got, oracles.training(config, tokens).unmasked)


def _assert_trained(calculator, got, real):
    # transformers gives a sparse model's indexer no gradient. It may count as trained all the same.
    calculator.assert_agrees(got, real.with_backward, "torch counts", up_to=3 * real.forward)


@law(
    needs="decode_flops",
    measures_error=True,
    config=configs(),
    tokens=cached_lengths,
    pinned=on_edge_configs(tokens=6),
    **TRACED,
)
def test_decode_flops_match_torch(calculator, config, tokens):
    """Decoding a token takes the FLOPs that torch counts for that token in a forward pass."""
    require(not oracles.is_recurrent(config), "the FLOPs of recurrent layers are not judged")
    got, real = calculator.decode_flops(config, tokens), oracles.training(config, tokens + 1)
    least, most = decode_bounds(config, real.last_token)
    calculator.assert_agrees(got, least, "torch counts", up_to=most)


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
    wide, narrow = (calculator.peak_flops(gpu, dtype) for dtype in ("bf16", "fp8"))
    assert wide > 0, f"the {gpu} has no bf16 peak"
    calculator.assert_agrees(narrow, 2 * wide, "twice its bf16 peak is", within=0.06 * wide)

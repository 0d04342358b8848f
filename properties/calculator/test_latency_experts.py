"""The expected decode time of a mixture of experts, beside its floor."""

from roofproof.harness.declaring.law import law
from roofproof.harness.errors import DeclinedError, NotApplicableError, require
from roofproof.harness.sampling.cases import cases, ranked
from roofproof.properties import oracles
from roofproof.properties.oracles.models import unquantized
from roofproof.properties.strategies.configs import configs
from roofproof.properties.strategies.edges import PLAIN, small
from roofproof.properties.strategies.shapes import TRACEABLE
from roofproof.properties.strategies.workloads import any_lengths, batches
from roofproof.spec.cards import find_card

ROUTED = ("mixtral", "qwen2_moe", "qwen3_moe", "gpt_oss", "deepseek_v3", "llama4_text")
MIXTRAL = small("mixtral", num_local_experts=8, num_experts_per_tok=2)
GPU = "h100"


@law(
    authority="mathematics",
    needs="pass_times",
    config=configs("llama", *ROUTED),
    prompt=any_lengths,
    batch=batches,
    pinned=[{"config": c, "prompt": 100, "batch": n} for c in (PLAIN, MIXTRAL) for n in (1, 8)],
    examples=12,
    effort="few examples",
)
def test_expected_decode_is_no_faster_than_its_floor(calculator, config, prompt, batch):
    """For a decode step, `seconds` ≤ `expected_seconds`. They are equal for a dense model or a
    batch of one."""
    options = calculator.options_taken("pass_times", {"batch": batch})
    got = _decode(calculator, config, prompt, **options)
    is_routed = oracles.has_experts(config) and options.get("batch", 1) > 1
    calculator.assert_agrees(
        got["expected_seconds"],
        got["seconds"],
        "its floor is",
        up_to=float("inf") if is_routed else None,
        of="the expected decode time",
    )


@law(
    authority="mathematics",
    needs="pass_times(batch)",
    config=configs(*ROUTED, shapes=TRACEABLE),  # wide experts, so that they show in the bytes
    prompt=cases([1], range(2, 65)),
    batch=ranked(range(2, 5), range(5, 65), range(65, 1025)),
    pinned=[{"config": MIXTRAL, "prompt": 1, "batch": n} for n in (2, 8)],
    examples=6,
    effort="few examples",
)
def test_expected_decode_reads_the_experts_touched(calculator, config, prompt, batch):
    """When each of B tokens picks k of E experts at random, `expected_seconds` is the roofline time
    with E·(1 − (1 − k/E)^B) experts read per layer."""
    plain, bandwidth = unquantized(config), find_card(GPU).bandwidth
    one, many = (_decode(calculator, plain, prompt, batch=n) for n in (1, batch))
    more = 2 * (oracles.parameters(config) - oracles.active_parameters(config))
    more *= _share_of_the_skipped(config, batch) if more else 0
    # Its floor may count some of them already, so the batch's bytes give only the upper end.
    least, most = (max(many["seconds"], (each["bytes"] + more) / bandwidth) for each in (one, many))
    calculator.assert_agrees(
        many["expected_seconds"],
        least,
        "uniform routing gives",
        up_to=most,
        within=least / 100,  # such as the experts' biases
        of="the expected decode time",
    )


def _decode(calculator, config, prompt, **options):
    try:
        decode = calculator.pass_times(config, gpu=GPU, prompt=prompt, **options)["decode"]
    except DeclinedError as error:  # a calculator for dense models alone deserves no warning
        raise NotApplicableError(str(error)) from None
    require("expected_seconds" in decode, "it gives no expected_seconds, which is optional")
    return decode


def _share_of_the_skipped(config, batch):
    """Of the experts that the first token skips, those that a later one picks, token by token."""
    total = oracles.setting(config, "num_experts", "num_local_experts", "n_routed_experts")
    touched = picks = oracles.setting(config, "num_experts_per_tok", "top_k_experts")
    for _ in range(batch - 1):
        touched += picks * (total - touched) / total
    return (touched - picks) / (total - picks)

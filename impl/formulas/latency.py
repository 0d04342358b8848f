"""Lower bounds on the time of a prefill and a decode step. No kernel can beat them."""

from collections.abc import Callable

from roofproof.impl.formats.served import Served, as_served, stored
from roofproof.impl.formulas.flops import flops_of_decode, flops_of_prefill
from roofproof.impl.formulas.roofline import summarize_passes, timed_pass
from roofproof.impl.model import Experts, Role, Tensor
from roofproof.spec.arguments import bit_width, count
from roofproof.spec.cards import Card, find_card
from roofproof.spec.questions import Config, Pass, PassTimes

PCIE_GB_S = 64  # generation 5, 16 lanes: the best that a GPU with no link of its own can have
# The range of floor time over measured time, in the published runs at batch 1 that golden/ holds.
PUBLISHED_SHARES = {
    "one GPU": {"prefill": (0.29, 0.67), "decode": (0.32, 0.96)},
    "several GPUs": {"prefill": (0.0, 0.26), "decode": (0.02, 0.64)},
}


class ExactPassTimes(PassTimes):
    published_share_of_floor: dict[str, tuple[float, float]]


def pass_times(
    config: Config,
    *,
    gpu: str | Card = "h100",
    prompt: int = 1000,
    batch: int = 1,
    bits: int | None = None,
    quant: str | None = None,
    kv_bits: int = 16,
    tp: int = 1,
) -> ExactPassTimes:
    """FLOPs and bytes are per GPU."""
    return prompt_timer(config, gpu, batch, bits, quant, kv_bits, tp)(prompt)


def prompt_timer(
    config: Config,
    gpu: str | Card,
    batch: int,
    bits: int | None,
    quant: str | None,
    kv_bits: int,
    tp: int,
) -> Callable[[int], ExactPassTimes]:
    """`pass_times` as a function of the prompt, so that a page reads the model only once."""
    served, card = as_served(config, bits, quant).split(count("tp", tp)), find_card(gpu)
    batch, value_bytes = count("batch", batch), bit_width("kv_bits", kv_bits, (16, 8)) // 8
    model, weights = served.model.merged(), _weight_bytes_read(served)
    at_fp8 = served.format.is_fp8 and card.fp8_tflops
    peak = at_fp8 * 1e12 if at_fp8 else card.peak_flops
    # Each part of a layer ends in an all-reduce. Even through a switch, a rank sends its sum once.
    parts = sum(
        (bool(layer.mixer) + bool(layer.feed_forward)) * n
        for layer, n in model.runs
        if layer.runs_on_text
    )
    link_bandwidth = (card.link_gb_s or PCIE_GB_S) * 1e9
    link_seconds_per_token = (tp > 1) * parts * 2 * model.hidden / link_bandwidth

    more_experts = _bytes_of_more_experts(served, batch)

    def timed(flops: int, cache: int, tokens: int) -> Pass:
        link = batch * tokens * link_seconds_per_token
        return timed_pass(batch * flops, weights + batch * cache, peak, card.bandwidth, link)

    def prefill(tokens: int) -> Pass:
        return timed(
            flops_of_prefill(model, tokens), model.cache_bytes(tokens, value_bytes), tokens
        )

    stored_bytes, usual_notes = served.total_bytes(stored), _notes(served, card, tp, bool(at_fp8))
    shares = PUBLISHED_SHARES["one GPU" if tp == 1 else "several GPUs"]
    too_large = f"This cannot run: the weights and the cache do not fit on the {card.name}."

    def times_at(prompt: int) -> ExactPassTimes:
        prompt = count("prompt", prompt)
        read = sum(mixer.bytes_read(prompt + 1, value_bytes) * n for mixer, n in model.mixers())
        decode = timed(flops_of_decode(model, prompt), read, 1)
        expected = (decode["bytes"] + more_experts) / card.bandwidth
        decode["expected_seconds"] = max(decode["seconds"], expected)
        held = stored_bytes + batch * model.cache_bytes(prompt, value_bytes)
        notes = usual_notes + [too_large] * (held > card.memory_bytes) + model.length_notes(prompt)
        times = summarize_passes(prefill, prompt, decode, peak / card.bandwidth, notes)
        return {**times, "published_share_of_floor": shares}

    return times_at


def _weight_bytes_read(served: Served) -> int:
    """The weights that one token reads. The row that it looks up in an embedding is left out."""

    def used(tensor: Tensor) -> int:
        return 0 if tensor.role in (Role.EMBEDDING, Role.LOOKUP) else tensor.active

    return served.total_bytes(used)


def _bytes_of_more_experts(served: Served, batch: int) -> float:
    """Those that the first token skips and some other token picks, under uniform routing."""
    parts = (layer.feed_forward for layer, _ in served.model.runs)
    picked = max((p.per_token / p.total for p in parts if isinstance(p, Experts)), default=0)
    every = served.total_bytes(lambda tensor: tensor.active and max(tensor.active, tensor.copies))
    skipped = every - served.total_bytes(lambda tensor: tensor.active)
    return skipped * (1 - (1 - picked) ** (batch - 1))


def _notes(served: Served, card: Card, tp: int, at_fp8: bool) -> list[str]:
    notes = [*served.model.notes, *served.format.notes, "These times are floors, not forecasts."]
    if at_fp8:
        notes.append("All the arithmetic is taken at the FP8 peak.")
    elif served.format.layout or served.format.ideal_bits < 16:
        notes.append("Arithmetic is taken at the 16-bit peak; quantized activations could beat it.")
    if served.model.has_experts:
        notes.append(
            "Every token may choose the same experts, so the floor reads only one token's. "
            "Real prompts read nearly all. The expected decode time takes routing to be uniform."
        )
    if tp > 1 and not card.link_gb_s:
        notes.append(
            f"The {card.name} has no link of its own, so PCIe's {PCIE_GB_S} GB/s is taken."
        )
    elif tp > 2 and ("pcie" in card.name or "rtx" in card.name):
        notes.append(f"The {card.name}'s link joins only two GPUs, so this floor is far too low.")
    return notes

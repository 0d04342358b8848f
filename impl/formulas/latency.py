"""Lower bounds on the time of a prefill and a decode step. No kernel can beat them."""

from collections.abc import Callable

from roofproof.impl.families import read_model
from roofproof.impl.formats.served import Served, as_served, stored
from roofproof.impl.formulas.flops import flops_of_decode, prefill_counter
from roofproof.impl.formulas.peaks import highest_peak
from roofproof.impl.formulas.published_speeds import comparable_shares
from roofproof.impl.formulas.roofline import summarize_passes, timed_pass
from roofproof.impl.model import Experts, Model, Role, Tensor
from roofproof.spec.arguments import bit_width, count
from roofproof.spec.cards import Card, find_card
from roofproof.spec.questions import Config, Pass, PassTimes

PCIE_GB_S = 64  # generation 5, 16 lanes: the best that a GPU with no link of its own can have


class ExactPassTimes(PassTimes):
    published_share_of_floor: dict[str, tuple[float, float]]  # by pass, where runs are comparable
    source: str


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
    read: Callable[[Config], Model] = read_model,
) -> Callable[[int], ExactPassTimes]:
    """`pass_times` as a function of the prompt, so that a page reads the model only once."""
    card, tp = find_card(gpu), count("tp", tp)
    served = as_served(config, bits, quant, read).split(tp)
    batch, value_bytes = count("batch", batch), bit_width("kv_bits", kv_bits, (16, 8)) // 8
    model, weights = served.model.merged(), _weight_bytes_read(served)
    arithmetic, peak = highest_peak(card, served.format)
    # Attention over an 8-bit cache can run in FP8, whatever the weights are.
    attention_peak = max(peak, 1e12 * (card.fp8_tflops or 0)) if value_bytes == 1 else peak
    # Each part of a layer ends in an all-reduce. Even through a switch, a rank sends its sum once.
    parts = sum(
        n
        for layer, n in model.runs
        for part in (layer.mixer, layer.feed_forward)
        if part and layer.runs_on_text
    )
    link_bandwidth = (card.link_gb_s or PCIE_GB_S) * 1e9
    link_seconds_per_token = parts * 2 * model.hidden / link_bandwidth if tp > 1 else 0.0

    more_experts = _bytes_of_more_experts(served, batch)
    prefill_flops, mixers = prefill_counter(model), model.mixers()

    def timed(flops: int, attention: int, cache: int, tokens: int) -> Pass:
        share = min(attention / flops, 1)
        mean_peak = peak / (1 - share * (1 - peak / attention_peak))
        link = batch * tokens * link_seconds_per_token
        return timed_pass(batch * flops, weights + batch * cache, mean_peak, card.bandwidth, link)

    def prefill(tokens: int) -> Pass:
        attention = sum(mixer.prefill_flops(tokens) * n for mixer, n in mixers)
        cache = model.cache_bytes(tokens, value_bytes)
        return timed(prefill_flops(tokens), attention, cache, tokens)

    stored_bytes, usual_notes = served.total_bytes(stored), _notes(served, card, tp, arithmetic)
    if attention_peak > peak:
        usual_notes.append("Attention over the 8-bit cache is taken at the FP8 peak.")

    def times_at(prompt: int) -> ExactPassTimes:
        prompt = count("prompt", prompt)
        read = sum(mixer.bytes_read(prompt + 1, value_bytes) * n for mixer, n in mixers)
        attention = sum(mixer.decode_flops(prompt + 1) * n for mixer, n in mixers)
        decode = timed(flops_of_decode(model, prompt), attention, read, 1)
        expected = (decode["bytes"] + more_experts) / card.bandwidth
        decode["expected_seconds"] = max(decode["seconds"], expected)
        notes = list(usual_notes)
        if stored_bytes + batch * model.cache_bytes(prompt, value_bytes) > card.memory_bytes:
            notes.append(
                f"This cannot run: the weights and the cache do not fit on the {card.name}."
            )
        notes += model.length_notes(prompt)
        times = summarize_passes(prefill, prompt, decode, peak / card.bandwidth, notes)
        floors = {"prefill": times["prefill"]["seconds"], "decode": decode["seconds"]}
        shares = comparable_shares(floors, model.has_experts, tp > 1) if batch == 1 else {}
        return {**times, "published_share_of_floor": shares, "source": model.source}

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


def _notes(served: Served, card: Card, tp: int, arithmetic: str) -> list[str]:
    notes = [*served.model.notes, *served.format.notes, "These times are floors, not forecasts."]
    if arithmetic != "16-bit":
        notes.append(
            f"All the arithmetic is taken at the {arithmetic} peak, the highest that these weights "
            "can use. An engine that keeps its activations at 16 bits has a lower one."
        )
    if served.model.has_experts:
        notes.append(
            "Every token may choose the same experts, so the floor reads only one token's. "
            "Real prompts read nearly all. The expected decode time takes routing to be uniform."
        )
    if tp > 1 and not card.link_gb_s:
        notes.append(
            f"The {card.name} has no link of its own, so PCIe's {PCIE_GB_S} GB/s is taken."
        )
    elif tp > 2 and card.bridged:
        notes.append(f"The {card.name}'s link joins only two GPUs, so this floor is far too low.")
    return notes

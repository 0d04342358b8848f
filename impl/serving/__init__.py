"""Serving memory, following how vLLM divides a GPU's memory."""

from collections import Counter
from collections.abc import Iterator
from typing import NamedTuple

from roofproof.impl.formats.served import Served, as_served, stored
from roofproof.impl.model import Attention, Mixer, Recurrent
from roofproof.impl.search import largest
from roofproof.impl.serving import vllm_profile
from roofproof.spec.arguments import amount, bit_width, count
from roofproof.spec.cards import GIB, Card, find_card
from roofproof.spec.errors import SplitError
from roofproof.spec.questions import Config, ServingMemory

MOST_TP, MOST_PP = 128, 128  # the largest splits that `cards_needed` considers
_UNBOUNDED = 2**40


class ExactServingMemory(ServingMemory):
    split: dict[str, int] | None  # the tp and pp that `cards_needed` stands for


class _Stage(NamedTuple):
    """One GPU of one pipeline stage."""

    weights: int
    activations: int
    overhead: int
    mixers: Counter[Mixer]
    value_bytes: int
    offered: int

    @property
    def cache_budget(self) -> int:
        return self.offered - self.weights - self.activations - self.overhead

    def cache(self, context: int, chats: int) -> int:
        return chats * sum(
            m.cache_bytes(context, self.value_bytes) * n for m, n in self.mixers.items()
        )

    def spare(self, context: int, chats: int) -> int:
        return self.cache_budget - self.cache(context, chats)


class _Rank:
    """One tensor-parallel rank's share of every layer, ready to be cut into stages."""

    def __init__(self, whole: Served, tp: int, card: Card, offered: int, value_bytes: int) -> None:
        self._served, self._tp = whole.split(tp), tp
        self._batch = vllm_profile.dummy_batch(card)
        self._offered, self._value_bytes = offered, value_bytes
        self._layers = [layer for layer, repeats in self._served.model.runs for _ in range(repeats)]
        self._layer_bytes = self._served.layer_bytes(stored)

    def stages(self, pp: int) -> Iterator[_Stage]:
        """As vLLM cuts them: spare layers go to the stages before the last, which has the head."""
        each, spare = divmod(len(self._layers), pp)
        if not each:
            raise SplitError(f"pp {pp} cannot run: there are only {len(self._layers)} layers")
        start = 0
        for stage in range(pp):
            end = start + each + (pp - 1 - spare <= stage < pp - 1)
            yield self._stage(start, end)
            start = end

    def _stage(self, start: int, end: int) -> _Stage:
        served, model, batch = self._served, self._served.model, self._batch
        layers, first, last = Counter(self._layers[start:end]), start == 0, end == len(self._layers)
        after = model.after if first else model.untied().after  # both end stages hold a tied weight
        ends = (model.before if first else ()) + (after if last else ())
        weights = sum(self._layer_bytes[start:end]) + served.bytes(ends, stored)
        peak = max(vllm_profile.forward_bytes(layer, model.hidden, batch) for layer in layers)
        peak = max(peak, vllm_profile.sampling_bytes(model, batch) if last else 0)
        peak += max(
            vllm_profile.expert_workspace_bytes(layer, model.hidden, batch, served.format)
            for layer in layers
        )
        padding = sum(
            vllm_profile.expert_padding_bytes(layer, model.hidden, served.format) * n
            for layer, n in layers.items()
        )
        # Unsplit, the weights are the checkpoint's to the byte, and padding counts as overhead.
        if self._tp > 1:
            weights, overhead = weights + padding, vllm_profile.NON_TORCH_BYTES_SPLIT
        else:
            overhead = vllm_profile.NON_TORCH_BYTES + padding
        mixers = Counter(layer.mixer for layer in self._layers[start:end] if layer.mixer)
        return _Stage(weights, peak, overhead, mixers, self._value_bytes, self._offered)


def serving_memory(
    config: Config,
    *,
    gpu: str | Card = "h100",
    context: int = 8192,
    chats: int = 1,
    bits: int | None = None,
    quant: str | None = None,
    kv_bits: int = 16,
    tp: int = 1,
    pp: int = 1,
    utilization: float = 0.92,
) -> ExactServingMemory:
    """Sizes are those of the GPU with the least room to spare."""
    served, card = as_served(config, bits, quant), find_card(gpu)
    context, chats = count("context", context), count("chats", chats)
    tp, pp = count("tp", tp), count("pp", pp)
    offered = int(amount("utilization", utilization, positive=True, maximum=1) * card.memory_bytes)
    value_bytes = bit_width("kv_bits", kv_bits, (16, 8)) // 8
    stages = list(_Rank(served, tp, card, offered, value_bytes).stages(pp))

    def fits(context: int, chats: int) -> bool:
        return all(stage.spare(context, chats) >= 0 for stage in stages)

    tightest = min(stages, key=lambda stage: stage.spare(context, chats))
    parts = {
        "weights": tightest.weights,
        "kv_cache": tightest.cache(context, chats),
        "activations": tightest.activations,
        "overhead": tightest.overhead,
    }
    notes = _notes(served, card, tightest, context, chats, tp)
    max_context = largest(lambda n: fits(n, chats), _UNBOUNDED)
    if max_context == _UNBOUNDED:
        max_context = max(context, served.model.longest_context or 0)
        notes.append("The cache stops growing, so memory sets no limit on the context.")
    else:
        notes += served.model.length_notes(max(context, max_context))
    split = _smallest_split(served, card, offered, value_bytes, context, chats)
    return {
        "bytes": parts | {"total": sum(parts.values())},
        "cache_budget_bytes": tightest.cache_budget,
        "fits": fits(context, chats),
        "cards_needed": split["tp"] * split["pp"] if split else None,
        "split": split,
        "chats_that_fit": largest(lambda n: fits(context, n), _UNBOUNDED),
        "max_context": max_context,
        "notes": notes,
    }


def _smallest_split(
    served: Served, card: Card, offered: int, value_bytes: int, context: int, chats: int
) -> dict[str, int] | None:
    """The split with the fewest GPUs. Of two that tie, the one with fewer stages."""
    best: tuple[int, int] | None = None
    for tp in range(1, MOST_TP + 1):
        most_pp = min(served.model.depth, MOST_PP, best[0] * best[1] // tp if best else MOST_PP)
        if not most_pp:
            break
        try:
            rank = _Rank(served, tp, card, offered, value_bytes)
        except SplitError:
            continue
        (whole,) = rank.stages(1)
        least_pp = max(1, (whole.weights + whole.cache(context, chats)) // max(1, offered))
        for pp in range(least_pp, most_pp + 1):
            if all(stage.spare(context, chats) >= 0 for stage in rank.stages(pp)):
                best = tp, pp
                break
    return {"tp": best[0], "pp": best[1]} if best else None


def _notes(
    served: Served, card: Card, stage: _Stage, context: int, chats: int, tp: int
) -> list[str]:
    notes = [*served.model.notes, *served.format.notes]
    notes.append(
        "Activations and overhead follow vLLM 0.19's defaults and its logs on an H100. CUDA graphs "
        "take about 1 GiB more, outside the share that utilization sets."
    )
    if card.cuda_memory_gib is None:
        notes.append(f"CUDA is taken to see {card.memory_bytes / GIB:.1f} GiB of the {card.name}.")
    unwindowed = Counter[Mixer]()
    for mixer, repeats in stage.mixers.items():
        full = mixer._replace(window=None) if isinstance(mixer, Attention) else mixer
        unwindowed[full] += repeats
    reserved = stage._replace(mixers=unwindowed).cache(context, chats)
    if reserved > stage.cache(context, chats):
        notes.append(
            "Sliding layers hold their window only. An engine that reserves their full length "
            f"needs {reserved / GIB:,.2f} GiB of cache."
        )
    if served.format.is_mxfp4 and served.model.has_experts:
        part = "weights" if tp > 1 else "overhead"
        notes.append(f"MXFP4's kernel pads the experts, which is counted in the {part}.")
    if tp > 1 and any(isinstance(mixer, Recurrent) for mixer in stage.mixers):
        notes.append("Recurrent layers are taken to split evenly; that is unconfirmed.")
    return notes

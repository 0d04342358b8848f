"""What each GPU holds when a model is split by tensor and pipeline parallelism."""

from collections import Counter
from collections.abc import Iterator
from typing import NamedTuple

from roofproof.impl.formats.served import Served
from roofproof.impl.model import Mixer, Tensor
from roofproof.impl.model.tensors import rounded_up, share
from roofproof.impl.serving import departures, loading, vllm_profile
from roofproof.impl.serving.blocks import Plan, held_bytes
from roofproof.impl.serving.buffers import Buffers
from roofproof.impl.serving.settings import Settings
from roofproof.spec.errors import SplitError

MOST_TP, MOST_PP = 128, 128  # the largest splits that `cards_needed` considers


class Deployment(NamedTuple):
    served: Served
    settings: Settings
    encoders: tuple[Tensor, ...]
    encoder_heads: int  # which tensor parallelism must divide; 0 if it need not
    is_multimodal: bool


class Stage(NamedTuple):
    """One GPU of one pipeline stage. `chats` is the number of sequences that it serves."""

    weights: int
    worker: vllm_profile.Worker
    estimate: vllm_profile.Estimate
    mixers: Counter[Mixer]
    plan: Plan
    block_bytes: int
    settings: Settings
    possible_head: int  # which vLLM loads only if the checkpoint turns out to have it

    @property
    def overhead(self) -> int:
        """With the one block of the pool that vLLM never gives out."""
        return self.estimate.overhead + self.block_bytes

    @property
    def budget(self) -> int:
        return self.settings.offered - self.weights - self.estimate.activations - self.overhead

    @property
    def budget_range(self) -> tuple[int, int]:
        unspent = self.settings.offered - self.weights - self.block_bytes
        return unspent - self.estimate.most - self.possible_head, unspent - self.estimate.least

    @property
    def state_pool(self) -> int:
        """To capture its graphs, a recurrent model needs a block for each of `max_num_seqs`."""
        return self.plan.is_recurrent * (self.settings.batch.sequences - 1) * self.block_bytes

    def cache(self, context: int, chats: int) -> int:
        return chats * sum(
            held_bytes(m, context, self.settings) * n for m, n in self.mixers.items()
        )

    def in_blocks(self, context: int, chats: int) -> int:
        return self.plan.blocks(context, chats, self.worker.pp) * self.block_bytes

    def reserved(self, context: int, chats: int) -> int:
        return max(self.in_blocks(context, chats), self.cache(context, chats), self.state_pool)

    def spare(self, context: int, chats: int) -> int:
        return self.budget - self.reserved(context, chats)


class Rank:
    """One tensor-parallel rank's share of every layer, ready to be cut into stages."""

    def __init__(self, deployment: Deployment, tp: int) -> None:
        whole, settings, encoders, encoder_heads, is_multimodal = deployment
        padding = loading.VOCABULARY_PADDING
        served = whole.split(tp, settings.dp, settings.ep, padding)
        share(rounded_up(whole.model.vocabulary, padding), tp, "padded vocabulary")
        share(encoder_heads, tp, "vision encoder's heads")
        departures.check_split(served, tp, settings)
        model = departures.with_whole_parts(served.model, whole.model, settings)
        self._served = served = served._replace(model=model)
        self._buffers = Buffers(model, settings.batch.tokens, is_multimodal)
        planned = settings._replace(kv_bits=16) if model.family == "falcon" else settings
        self._tp, self._settings, self._plan = tp, settings, Plan(model, planned)
        self._layers = model.layers
        self._layer_bytes = loading.layer_bytes(served, settings)
        self.most_stages = departures.most_stages(self._layers)
        self._encoder_bytes = loading.encoder_bytes(served, encoders, tp)

    def stages(self, pp: int) -> Iterator[Stage]:
        """As vLLM cuts them: spare layers go to the stages before the last, which has the head."""
        each, spare = divmod(len(self._layers), pp)
        if not each:
            raise SplitError(f"pp {pp} cannot run: there are only {len(self._layers)} layers")
        if pp > self.most_stages:
            raise SplitError(f"pp {pp} cannot run: it parts layers from the caches that they share")
        start = 0
        for stage in range(pp):
            end = start + each + (pp - 1 - spare <= stage < pp - 1)
            yield self._stage(start, end, pp)
            start = end

    def _stage(self, start: int, end: int, pp: int) -> Stage:
        served, model, settings = self._served, self._served.model, self._settings
        layers, first, last = Counter(self._layers[start:end]), start == 0, end == len(self._layers)
        mixers = Counter[Mixer]()
        for layer, repeats in layers.items():
            mixers.update(dict.fromkeys(layer.mixers, repeats))
        ends = departures.ends_of_a_stage(model, first, last)
        weights = sum(self._layer_bytes[start:end]) + loading.loaded_bytes(served, ends, settings)
        weights += self._encoder_bytes * first + self._buffers.bytes(mixers)
        worker = vllm_profile.Worker(
            model,
            layers,
            served.format,
            settings.card,
            settings.batch,
            samples=last and model.generates,
            encoder_bytes=self._encoder_bytes if first else 0,
            tp=self._tp,
            pp=pp,
            dp=settings.dp,
        )
        estimate, block_bytes = vllm_profile.estimate(worker), self._plan.block_bytes(start, end)
        head = 2 * model.after[-1].size * (first and last and model.tied_by_default)
        return Stage(weights, worker, estimate, mixers, self._plan, block_bytes, settings, head)


def smallest_split(deployment: Deployment, context: int, chats: int) -> dict[str, int] | None:
    """The split with the fewest GPUs. Of two that tie, the one with fewer stages."""
    best: tuple[int, int] | None = None
    depth, offered = deployment.served.model.depth, max(1, deployment.settings.offered)
    for tp in range(1, MOST_TP + 1):
        most_pp = min(depth, MOST_PP, best[0] * best[1] // tp if best else MOST_PP)
        if not most_pp:
            break
        try:
            rank = Rank(deployment, tp)
        except SplitError:
            continue
        (whole,) = rank.stages(1)
        least_pp = max(1, (whole.weights + whole.cache(context, chats)) // offered)
        for pp in range(least_pp, min(most_pp, rank.most_stages) + 1):
            if all(stage.spare(context, chats) >= 0 for stage in rank.stages(pp)):
                best = tp, pp
                break
    return {"tp": best[0], "pp": best[1]} if best else None

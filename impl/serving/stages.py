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


class Deployment(NamedTuple):
    served: Served
    settings: Settings
    encoders: tuple[Tensor, ...]
    encoder_heads: int  # which tensor parallelism must divide; 0 if it need not
    is_multimodal: bool
    context: int
    least_batch_tokens: int  # the most tokens that attend each other both ways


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
    def context(self) -> int:
        return self.worker.context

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
        if not self.plan.is_recurrent:
            return 0
        return (self.settings.batch.sequences - 1) * self.block_bytes

    def at(self, context: int) -> "Stage":
        """Had vLLM been started with that context, by which it also sizes some of its buffers."""
        batch = self.settings.batch_at(context, self.plan.has_cache)
        worker = self.worker._replace(batch=batch, context=context)
        is_alike = batch == self.worker.batch and not self.estimate.grows_with_context
        estimate = self.estimate if is_alike else vllm_profile.estimate(worker)
        return self._replace(worker=worker, estimate=estimate)

    def cache(self, chats: int) -> int:
        each = (held_bytes(m, self.context, self.settings) * n for m, n in self.mixers.items())
        return chats * sum(each)

    def in_blocks(self, chats: int) -> int:
        return self.plan.blocks(self.context, chats, self.worker.pp) * self.block_bytes

    def reserved(self, chats: int) -> int:
        return max(self.in_blocks(chats), self.cache(chats), self.state_pool)

    def holds(self, chats: int) -> bool:
        return self.reserved(chats) <= self.budget


class Rank:
    """One tensor-parallel rank's share of every layer, ready to be cut into stages."""

    def __init__(self, deployment: Deployment, tp: int) -> None:
        whole, settings = deployment.served, deployment.settings
        padding = loading.VOCABULARY_PADDING
        served = whole.split(tp, settings.dp, settings.ep, padding)
        share(rounded_up(whole.model.vocabulary, padding), tp, "padded vocabulary")
        share(deployment.encoder_heads, tp, "vision encoder's heads")
        departures.check_split(served, tp, settings)
        model = departures.with_whole_parts(served.model, whole.model, settings)
        self._served = served = served._replace(model=model)
        self._buffers = Buffers(model, settings.batch.tokens, deployment.is_multimodal)
        planned = settings._replace(kv_bits=16) if model.family == "falcon" else settings
        self.tp, self._settings, self._plan = tp, settings, Plan(model, planned)
        self._context = deployment.context
        self._layers = model.layers
        self._layer_bytes = loading.layer_bytes(served, settings)
        self.most_stages = departures.most_stages(self._layers)
        self._encoder_bytes = loading.encoder_bytes(served, deployment.encoders, tp)

    def stages(self, pp: int) -> Iterator[Stage]:
        """As vLLM cuts them: spare layers go to the stages before the last, which has the head."""
        each, spare = divmod(len(self._layers), pp)
        if not each:
            raise SplitError(f"pp {pp} cannot run: there are only {len(self._layers)} layers")
        if pp > self.most_stages:
            raise SplitError(f"pp {pp} cannot run: it parts layers from the caches that they share")
        start = 0
        for stage in range(pp):
            takes_a_spare = pp - 1 - spare <= stage < pp - 1
            end = start + (each + 1 if takes_a_spare else each)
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
        encoder_bytes = self._encoder_bytes if first else 0
        weights += encoder_bytes + self._buffers.bytes(mixers)
        worker = vllm_profile.Worker(
            model,
            layers,
            served.format,
            settings.card,
            settings.batch_at(self._context, self._plan.has_cache),
            self._context,
            settings.kv_bits,
            unoffered=settings.card.memory_bytes - settings.offered,
            samples=last and model.generates,
            encoder_bytes=encoder_bytes,
            tp=self.tp,
            pp=pp,
            dp=settings.dp,
        )
        estimate, block_bytes = vllm_profile.estimate(worker), self._plan.block_bytes(start, end)
        head = 2 * model.after[-1].size if first and last and model.tied_by_default else 0
        return Stage(weights, worker, estimate, mixers, self._plan, block_bytes, settings, head)

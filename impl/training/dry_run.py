"""A dry run of one steady-state step, in sizes alone."""

import functools

from roofproof.impl.model import Attention, Layer, Model, Tensor
from roofproof.impl.training.design import Design
from roofproof.impl.training.layers import is_masked
from roofproof.impl.training.ledger import Allocation, Buckets, HighWater
from roofproof.impl.training.modules import Modules
from roofproof.impl.training.parameters import tensors_and_adapters
from roofproof.impl.training.sharding import Unit, gather, scatter
from roofproof.impl.training.stack import Stack
from roofproof.impl.training.state import HeldBytes, code_book_bytes, state_of
from roofproof.impl.training.tape import FP32, Value
from roofproof.impl.training.temporaries import cast_temporaries, optimizer_temporaries
from roofproof.spec.recipe import FUSED_CE_CHUNKS, Recipe

_ID = 8  # bytes


class DryRun:
    def __init__(
        self, model: Model, design: Design, recipe: Recipe, targets: set[str] | None
    ) -> None:
        self._model, self._recipe, self._targets = model, recipe, targets
        self._fresh = functools.partial(Modules, recipe, design, targets)

        def stored(layer: Layer | None) -> tuple[list[Tensor], list[Tensor]]:
            if layer is None:
                return [*model.before, *model.after], []
            return tensors_and_adapters(layer, model.hidden, recipe, targets)

        def state(layer: Layer | None, shards: int) -> HeldBytes:
            return state_of(*stored(layer), recipe, shards)

        def unit(layer: Layer | None) -> Unit:
            if not recipe.uses_fsdp:
                return Unit()
            padded, narrowing = self._states[layer], 2 if recipe.precision == "master" else 1
            weights = (padded.weights - padded.scales + padded.adapter_weights) // narrowing
            grads = state(layer, 1).grads // narrowing, padded.grads // narrowing
            if recipe.shards > 1:
                return Unit(weights, *grads, buffer=weights)
            return Unit(weights, *grads, cast=cast_temporaries(*stored(layer)))

        # None stands for all that is outside the layers.
        self._states = {layer: state(layer, recipe.shards) for layer in (None, *dict(model.runs))}
        self._ends, self._units = unit(None), {layer: unit(layer) for layer in dict(model.runs)}
        self._largest_trained = max(each.largest_trained for each in self._states.values())

    def state(self) -> Buckets:
        """Per GPU, with every gradient."""
        parts = [(self._states[layer], n) for layer, n in ((None, 1), *self._model.runs)]
        whole = HeldBytes(
            *(sum(state[i] * n for state, n in parts) for i in range(len(HeldBytes._fields)))
        )
        shards = self._recipe.shards
        held = {
            "weights": (whole.weights - whole.scales) // shards + whole.scales,
            "adapter_weights": whole.adapter_weights // shards,
            "grads": whole.grads // shards,
            "optimizer": whole.optimizer // shards,
        }
        held["optimizer"] += code_book_bytes(self._recipe, self._largest_trained)
        return held

    def peak(self) -> HighWater:
        m, recipe, state = self._fresh(), self._recipe, self.state()
        resident_grads = state["grads"] if recipe.grad_accum_buffer else 0
        if recipe.gpus > 1 and not recipe.uses_fsdp:  # DDP copies gradients into its buckets
            resident_grads += state["grads"]
        for name, size in (state | {"grads": resident_grads}).items():
            m.ledger.add(name, size)
        m.ledger.add("activations", _ID * m.tokens)
        kept_logits = self._passes(m)
        has_head = recipe.shards > 1 and recipe.method == "full" and not self._model.tied
        head = m.itemsize * self._model.after[-1].size if has_head else 0
        scatter(m, self._ends, self._units[self._model.runs[0][0]], last=head)
        del kept_logits
        if recipe.uses_fsdp:  # it lets go of every buffer
            m.ledger.add("grads", state["grads"] - m.ledger.live["grads"])
        m.ledger.moment = "the optimizer's step"
        temporaries = optimizer_temporaries(self._model, recipe, self._targets, state["grads"])
        m.ledger.add_and_free("optimizer", temporaries)
        return m.ledger.peak

    def _passes(self, m: Modules) -> Allocation | None:
        model, recipe = self._model, self._recipe
        stack = Stack(model, self._units, self._ends, self._fresh)
        m.enter("the embedding")
        gather(m, self._ends, Unit())
        from_the_head = model.tied and recipe.fused_ce  # whose backward pass is a separate one
        embedding = m.parameter(model.vocabulary * model.hidden, has_a_gradient=from_the_head)
        embedded = m.apply([embedding], m.tokens * model.hidden)
        if m.design.gemma_norms:
            embedded = m.scale(embedded)
        inputs: list[Value] = []
        if recipe.checkpointing and not embedded.node:  # transformers makes it a leaf, and keeps it
            inputs.append(embedded)
            embedded = embedded.view(m.leaf(lambda _: ()))
        if m.design.scales_branches:
            embedded = m.scale(embedded)
        (masks, unused_mask), tables = self._masks(m), self._rope_tables(m)
        embedded = m.record(
            embedded, [embedded], list, [tables, masks] if recipe.checkpointing else [tables]
        )
        x = stack.run(m, embedded)
        m.enter("the final norm")
        x = m.norm(x, model.hidden)
        del embedded, masks, unused_mask
        m.enter("the loss", "logits")
        if recipe.fused_ce:
            self._end_forward(m, stack)
            gradient = self._chunked_loss(m, x, model.after[-1].size)
            m.backward(x.node, [gradient], [])
            return None
        logits = self._logits(m, x, embedding if model.tied else m.parameter(model.after[-1].size))
        loss = _cross_entropy(m, logits)
        kept = logits.storage if recipe.keep_logits else None
        del x, logits
        self._end_forward(m, stack)
        m.backward(loss.node, [m.new(1, FP32)], [])
        return kept

    def _end_forward(self, m: Modules, stack: Stack) -> None:
        stack.end_autocast(m)
        if self._recipe.sharding != "fsdp":  # which gathers the last layer again at once
            m.ledger.add("weights", -self._units[self._model.runs[-1][0]].buffer)

    def _masks(self, m: Modules) -> tuple[Value, Value]:
        """The masks that layers use, and the one that transformers makes although none does."""
        recipe, spare = self._recipe, m.design.mask_window
        windows = {mixer.window for mixer in self._attention()}
        made = windows if spare is None else {None, max(filter(None, windows), default=spare)}
        made = {window for window in made if is_masked(m, window)}
        size, itemsize = (
            recipe.seq_len**2,
            recipe.batch * m.itemsize if recipe.eager_attention else 1,
        )
        masks = (
            m.new(len(made & windows) * size, itemsize),
            m.new(len(made - windows) * size, itemsize),
        )
        if made - {None}:
            m.ledger.add_and_free(m.bucket, 2 * size)  # a window's two edges
        return masks

    def _rope_tables(self, m: Modules) -> Value:
        attention, positions = self._attention(), m.tokens // self._recipe.batch
        rotated = m.design.rotated(max(mixer.head_dim for mixer in attention))
        return m.new(
            2 * min(m.design.rope_tables, len(attention)) * positions * rotated, m.itemsize
        )

    def _attention(self) -> set[Attention]:
        return {mixer for mixer, _ in self._model.mixers() if isinstance(mixer, Attention)}

    def _logits(self, m: Modules, x: Value, head: Value) -> Value:
        logits = m.dense(x, head, x.size // self._model.hidden * self._model.after[-1].shape[0])
        if m.design.caps_logits:
            return m.soft_cap(logits)
        return m.scale(logits) if m.design.scales_branches else logits

    def _chunked_loss(self, m: Modules, x: Value, head_size: int) -> Value:
        """The second chunk stands for the rest: the head's gradient is there by then."""
        gradient, keeps = m.new(x.size, x.itemsize), m.keeps_gradients
        rows = -(-m.tokens // FUSED_CE_CHUNKS)
        for _ in range(2):
            outer = m.branch()
            states = Value(rows * self._model.hidden, x.itemsize, None, m.leaf(lambda _: ()))
            loss = _cross_entropy(m, self._logits(m, states, m.parameter(head_size)))
            m.autocast_cache.clear()
            m.backward(loss.node, [m.new(1, FP32)], outer)
            m.keeps_gradients = False
        m.keeps_gradients = keeps
        return gradient


def _cross_entropy(m: Modules, logits: Value) -> Value:
    wide = m.cast(logits, FP32)
    log_probabilities = m.softmax(wide)
    return m.apply([log_probabilities], 1, saves=[log_probabilities])

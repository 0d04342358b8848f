"""`train` where no formula covers the step: the whole answer, from traces alone."""

import contextlib
from collections.abc import Iterator
from typing import Any

from roofproof.harness.errors import NotApplicableError, OracleError
from roofproof.impl.model import Model
from roofproof.impl.training.deepspeed import SizedStep
from roofproof.impl.training.fitting import verdict
from roofproof.impl.training.notes import notes_on_several_gpus
from roofproof.impl.training.uncertainty import total_range
from roofproof.properties import oracles
from roofproof.properties.oracles.peaks import Progress, TracedStep, traced_step
from roofproof.spec.arguments import amount
from roofproof.spec.cards import find_card
from roofproof.spec.questions import TRAINING_BUCKETS, Config
from roofproof.spec.recipe import Recipe

# RWKV has no table of positions, and XGLM extends its own.
_RUNS_PAST_ITS_POSITIONS = ("rwkv", "xglm")
_NOTE = (
    "Every figure comes from tracing transformers and peft. The overhead stands for the CUDA "
    "context, kernels' workspace and fragmentation, and is unconfirmed."
)
_RECURRENT = (
    "Recurrent layers are traced in transformers' plain torch code. Their own GPU kernels may "
    "need less."
)


def traced_answer(
    config: Config,
    model: Model | None,
    recipe: Recipe,
    overhead: float,
    gpu: str | None,
    progress: Progress,
) -> dict[str, Any]:
    """With the keys of the exact accounting's answer, and `traced_bytes`."""
    overhead, card = round(amount("overhead", overhead)), gpu and find_card(gpu)
    limit = position_limit(config)
    if limit and recipe.seq_len > limit:
        raise NotApplicableError(f"the model has only {limit:,} positions; lower --seq-len")
    text = oracles.text_config(config)
    inputs = model.depth * model.hidden if model else text.num_hidden_layers * text.hidden_size

    def sized(step: TracedStep) -> SizedStep:
        buckets: dict[str, float] = {name: step.buckets.get(name, 0) for name in TRAINING_BUCKETS}
        buckets |= {"overhead": overhead, "total": step.bytes + overhead}
        return SizedStep(buckets, step.whole_weights, step.trained_parameters, inputs)

    asked = traced_step(config, recipe, progress)
    answer: dict[str, Any] = {
        "adapter_parameters": 0 if recipe.method == "full" else asked.trained_parameters,
        "state_bytes": asked.state_bytes,
        "bytes": sized(asked).bytes,
        "total_range_bytes": total_range(sized(asked), recipe),
        "peak_moment": asked.moment,
        "source": "transformers",
        "notes": [_NOTE, *_notes(config, recipe), *notes_on_several_gpus(recipe, sized(asked))],
        "traced_bytes": asked.bytes,
    }
    if recipe.sharding == "zero2":
        answer["deepspeed_bytes"] = sized(asked).under_deepspeed(recipe)
    if not card:
        return answer
    longest, traces = _longest_to_trace(config, recipe), {recipe: asked}

    def step_of(changed: Recipe) -> SizedStep | None:
        if changed.gpus == 1 and changed._replace(sharding=recipe.sharding) == recipe:
            changed = recipe
        least = max(_least_bytes(changed, *known) for known in traces.items()) + overhead
        if changed not in traces and changed.seq_len <= longest and least <= card.memory_bytes:
            progress(f"finding what fits: tracing step {len(traces) + 1}")
            with contextlib.suppress(NotApplicableError, OracleError):  # so it is not offered
                traces[changed] = traced_step(config, changed)
        return sized(traces[changed]) if changed in traces else None

    answer |= verdict(step_of, recipe, card.memory_bytes, longest)
    if limit:  # nothing longer can run
        return answer
    answer["longest_traced"] = longest
    if answer["max_seq_len"] == longest:
        answer["notes"].append(f"A longer sequence may fit: none past {longest:,} was traced.")
    return answer


def position_limit(config: Config) -> int | None:
    """A model that looks its positions up in a table, as GPT-2 does, fails past the table's end."""
    text = oracles.text_config(config)
    has_rope = getattr(text, "rope_parameters", None)
    if has_rope or oracles.is_recurrent(config) or text.model_type in _RUNS_PAST_ITS_POSITIONS:
        return None
    return _positions(config)


def _least_bytes(changed: Recipe, known: Recipe, trace: TracedStep) -> int:
    """What one trace shows that another step must hold, so that a hopeless one is not traced."""
    if (changed.method, changed.precision) != (known.method, known.precision):
        return 0
    if changed.optimizer != known.optimizer:
        return trace.whole_weights // changed.shards
    state = trace.state_bytes * known.shards // changed.shards
    if changed._replace(gpus=known.gpus) == known:  # more GPUs divide only the state
        return max(state, trace.bytes - trace.state_bytes + state)
    return state


def _longest_to_trace(config: Config, recipe: Recipe) -> int:
    """Recurrent layers loop over the tokens, so a far longer sequence would take hours."""
    if oracles.is_recurrent(config):
        return recipe.seq_len
    return max(recipe.seq_len, _positions(config) or 2**20)


def _positions(config: Config) -> int | None:
    positions = getattr(oracles.text_config(config), "max_position_embeddings", None)
    return positions if positions and positions > 0 else None  # XLNet writes -1 for no limit


def _notes(config: Config, recipe: Recipe) -> Iterator[str]:
    if config.get("quantization_config"):
        yield "The config's quantization is ignored: the method decides how weights are stored."
    if oracles.text_config(config).model_type != config["model_type"]:
        yield "Only the language model is traced, without its encoders."
    if (positions := _positions(config)) and recipe.seq_len > positions:
        yield f"The config allows only {positions:,} tokens."
    if oracles.is_recurrent(config):
        yield _RECURRENT
    if recipe.method == "qlora" and oracles.has_experts(config):
        yield "bitsandbytes quantizes no experts."

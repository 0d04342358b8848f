"""The peak memory of a real training step: traced on fake tensors, or measured on real ones."""

import contextlib
import gc
import warnings
from collections import Counter
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import torch
from torch._subclasses import fake_tensor

from roofproof.compat.patch import applied
from roofproof.compat.torch_autocast import autocast_as_on_cuda
from roofproof.compat.torch_fsdp import earlier_gather_is_kept
from roofproof.compat.torch_tracing import (
    flash_attention_despite_dropout,
    fused_attention_for_any_values,
    grouped_products_in_fp32,
)
from roofproof.compat.transformers_tracing import sequences_are_not_packed
from roofproof.harness.errors import NotApplicableError, require
from roofproof.properties.oracles.asking import cached_oracle, oracle
from roofproof.properties.oracles.buckets import BucketedBytes
from roofproof.properties.oracles.layer_sample import LayerSample
from roofproof.properties.oracles.live_bytes import LiveBytes, storage_of
from roofproof.properties.oracles.process_group import fake_group
from roofproof.properties.oracles.timeline import UnlikeLayersError, peak_of, resident_bytes
from roofproof.properties.oracles.trainee import (
    bitsandbytes,
    causal_model,
    make_trainable,
    materialize,
    on_meta,
)
from roofproof.properties.oracles.training_step import TrainingStep, is_a_rank
from roofproof.spec.questions import Config
from roofproof.spec.recipe import Recipe

Progress = Callable[[str], object]
_READS_VALUES = (fake_tensor.DataDependentOutputException, fake_tensor.DynamicOutputShapeException)


class StepPeak(NamedTuple):
    bytes: int
    resident_bytes: int  # between two steps: the weights and the optimizer's state


class TracedStep(NamedTuple):
    bytes: int
    buckets: dict[str, int]  # at the peak
    moment: str
    state_bytes: int  # this rank's weights and optimizer state, with every gradient
    whole_weights: int  # bytes, unsharded and at 16 bits or fewer
    trained_parameters: int
    weight_bytes: int  # what this rank keeps between two steps, without the adapters
    gradient_bytes: int


class StepState(NamedTuple):
    frozen_weights: int
    optimizer: int  # without its step counters


@cached_oracle
def traced_peak(config: Config, recipe: Recipe, progress: Progress = str) -> StepPeak:
    """Allocates nothing, so any model can be traced on a laptop."""
    with autocast_as_on_cuda.applied(), _prepared(recipe, progress), _collecting_only_new_objects():
        model = on_meta(config, recipe)
        with _faking(recipe):
            return _counted(model, recipe, progress, real=False)


@cached_oracle
def traced_step(config: Config, recipe: Recipe, progress: Progress = str) -> TracedStep:
    """As `traced_peak`, and says what the peak is made of. One layer of each kind runs for all."""
    with autocast_as_on_cuda.applied():
        return _on_few_layers(config, recipe, progress)


@cached_oracle
def peak_under_the_cpus_autocast(config: Config, recipe: Recipe) -> int:
    return _on_few_layers(config, recipe, str).bytes


def _on_few_layers(config: Config, recipe: Recipe, progress: Progress) -> TracedStep:
    # If the last layer frees the output of the one before it, both must stand only for themselves.
    # That happens in BLOOM, and wherever no checkpoint keeps a layer's input.
    for neighbours in (True,) if recipe.uses_fsdp else (False, True):
        for ends in (1, 2) if recipe.checkpointing else (2,):
            with contextlib.suppress(UnlikeLayersError):
                return _traced_step(config, recipe, progress, neighbours=neighbours, ends=ends)
    progress("its layers depend on each other, so every one is traced")
    return _traced_step(config, recipe, progress, neighbours=False, ends=None)


def _traced_step(
    config: Config, recipe: Recipe, progress: Progress, *, neighbours: bool, ends: int | None
) -> TracedStep:
    """With no `ends`, every layer runs."""
    with _prepared(recipe, progress), _collecting_only_new_objects():
        model = causal_model(config, recipe)
        sample = LayerSample(model, neighbours=neighbours, ends=ends or 1)
        if ends:
            sample.shorten()
        make_trainable(model, recipe)
        counter = BucketedBytes(sample, uses_fsdp=recipe.uses_fsdp)
        with _faking(recipe), flash_attention_despite_dropout.applied(), counter.watching():
            materialize(model, "cpu", random=False)
            whole = sum(p.numel() * min(p.itemsize, 2) * n for p, n in sample.parameters(model))
            counter.bucket = "weights" if recipe.uses_fsdp else "grads"  # shards, or DDP's buckets
            step = TrainingStep(model, recipe, "cpu")
            counter.bucket = "optimizer"
            step.warm_up()
            gc.collect()
            trained = [(p, n) for p, n in sample.parameters(model) if p.requires_grad]
            counter.assign("activations", [step.ids])
            counter.assign("optimizer", getattr(step.optimizer, "name2qmap", {}).values())
            bucket = "weights" if recipe.method == "full" else "adapter_weights"
            counter.assign(bucket, (parameter for parameter, _ in trained))
            counter.follow(model, step.optimizer)
            progress("running the step")
            step.run()
            peak = peak_of(counter.stretches, sample.stands_for)
            resident = resident_bytes(counter.stretches[0])
            state = sum(resident[name] for name in ("weights", "adapter_weights", "optimizer"))
            gradients = sum(storage_of(parameter).nbytes() * n for parameter, n in trained)
    parameters = sum(parameter.numel() * n for parameter, n in trained)
    return TracedStep(*peak, state + gradients, whole, parameters, resident["weights"], gradients)


@cached_oracle
def traced_state(config: Config, recipe: Recipe) -> StepState:
    with _prepared(recipe, str):
        model = causal_model(config, recipe)
        sample = LayerSample(model, neighbours=False)
        sample.shorten()
        make_trainable(model, recipe._replace(eager_attention=True))  # which every family has
        with _faking(recipe):
            state = ready_step(model, recipe, "cpu", real=False).optimizer.state
    frozen: list[tuple[Any, int]] = []
    moments: list[tuple[Any, int]] = []
    for weight, copies in sample.parameters(model):
        if weight.requires_grad:
            moments += [(t, copies) for t in state[weight].values() if getattr(t, "ndim", 0)]
            continue
        frozen.append((weight, copies))
        if packing := getattr(weight, "quant_state", None):
            scales = [*vars(packing).values(), *vars(packing.state2).values()]
            frozen += [(scale, copies) for scale in scales]
    return StepState(_bytes_in(frozen), _bytes_in(moments))


@oracle
def measured_peak(
    config: Config, recipe: Recipe, device: str, progress: Progress = str
) -> StepPeak:
    """On CUDA, by torch's allocator. On a CPU, by the same count as the trace."""
    with _prepared(recipe, progress):
        model = on_meta(config, recipe)
        if device == "cpu":
            with autocast_as_on_cuda.applied():
                return _counted(model, recipe, progress, real=True)
        gc.collect()
        before = torch.cuda.memory_allocated()
        step = ready_step(model, recipe, device)
        resident = torch.cuda.memory_allocated() - before
        torch.cuda.reset_peak_memory_stats()
        step.run()
        return StepPeak(torch.cuda.max_memory_allocated() - before, resident)


@cached_oracle
def peak_of_a_real_step_on_the_cpu(config: Config, recipe: Recipe) -> StepPeak:
    """It counts tensors and not the allocator's blocks, so it is the same on every run."""
    return measured_peak(config, recipe, "cpu")


def fsdp_allows(recipe: Recipe) -> bool:
    is_plain = recipe.method != "qlora" and recipe.optimizer in ("adamw", "adamw_foreach", "sgd")
    return is_plain or not recipe.uses_fsdp


def ready_step(model: Any, recipe: Recipe, device: str, *, real: bool = True) -> TrainingStep:
    materialize(model, device, random=real)
    step = TrainingStep(model, recipe, device)
    step.warm_up()
    return step


@contextlib.contextmanager
def _collecting_only_new_objects() -> Iterator[None]:
    """A trace collects garbage before it counts. Scanning the frameworks' own millions of objects
    too would take as long as a small step does, and none of them holds a counted tensor."""
    gc.freeze()
    try:
        yield
    finally:
        gc.unfreeze()


@contextlib.contextmanager
def _faking(recipe: Recipe) -> Iterator[None]:
    if recipe.method == "qlora":
        _make_code_books()
    with (
        applied(sequences_are_not_packed, grouped_products_in_fp32, fused_attention_for_any_values),
        fake_tensor.FakeTensorMode(allow_non_fake_inputs=True),
    ):
        try:
            yield
        except _READS_VALUES as error:
            raise NotApplicableError(f"it reads a tensor's values, in {error}") from None


@contextlib.contextmanager
def _prepared(recipe: Recipe, progress: Progress) -> Iterator[None]:
    require(recipe.degree == 1, "transformers has no context parallelism of its own to run")
    require(
        fsdp_allows(recipe), "FSDP is run only with unquantized weights and torch's own optimizers"
    )
    progress("building the model")
    group = fake_group(recipe.gpus) if is_a_rank(recipe) else contextlib.nullcontext()
    patches = [earlier_gather_is_kept] if recipe.uses_fsdp else []
    with warnings.catch_warnings(action="ignore"), group, applied(*patches):
        yield


def _counted(model: Any, recipe: Recipe, progress: Progress, real: bool) -> StepPeak:
    counter = LiveBytes()
    with flash_attention_despite_dropout.applied(), counter.watching():
        progress("making the weights and the optimizer's state")
        step = ready_step(model, recipe, "cpu", real=real)
        gc.collect()
        resident = counter.peak = counter.live
        progress("running the step")
        step.run()
    return StepPeak(counter.peak, resident)


def _bytes_in(values: list[tuple[Any, int]]) -> int:
    """Each value comes with its number of copies. One that several weights share counts once."""
    tensors = [(value, copies) for value, copies in values if isinstance(value, torch.Tensor)]
    uses = Counter(id(tensor) for tensor, _ in tensors)
    return sum({id(t): t.nbytes * (n if uses[id(t)] == 1 else 1) for t, n in tensors}.values())


def _make_code_books() -> None:
    """bitsandbytes makes them once, from values that a fake tensor does not have."""
    bitsandbytes().functional.quantize_4bit(torch.zeros(64), compress_statistics=True)

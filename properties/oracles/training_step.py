"""A real transformers and peft step. The same code is traced on fake tensors and run on a GPU."""

import contextlib
import functools
from collections.abc import Callable, Iterable
from typing import Any
from unittest import mock

import torch
from torch._subclasses.fake_tensor import unset_fake_temporarily

from roofproof.properties.oracles.trainee import bitsandbytes
from roofproof.spec.recipe import FUSED_CE_CHUNKS, Recipe

_LEARNING_RATE = 1e-5


def make_optimizer(name: str, parameters: Iterable[torch.Tensor]) -> Any:
    """Each is the one that transformers' Trainer takes for that name."""
    from transformers.optimization import Adafactor

    makers: dict[str, Callable[..., Any]] = {
        "adamw": lambda p, lr: torch.optim.AdamW(p, lr, fused=True),
        "adamw_foreach": lambda p, lr: torch.optim.AdamW(p, lr, foreach=True),
        "adamw_8bit": lambda p, lr: bitsandbytes().optim.AdamW8bit(p, lr),
        "lion": lambda p, lr: bitsandbytes().optim.Lion(p, lr),
        "adafactor": lambda p, lr: Adafactor(p, lr, scale_parameter=False, relative_step=False),
        "sgd": torch.optim.SGD,
    }
    return makers[name](parameters, _LEARNING_RATE)


def is_a_rank(recipe: Recipe) -> bool:
    return recipe.gpus > 1 or recipe.uses_fsdp


class TrainingStep:
    """With several GPUs or with FSDP, this is one rank of a fake process group."""

    def __init__(self, model: Any, recipe: Recipe, device: str) -> None:
        self._model, self._recipe, self._device = model, recipe, device
        self._wrapped = _distributed(model, recipe, device) if is_a_rank(recipe) else model
        self._reduced: list[torch.Tensor] = []
        if device == "cpu" and recipe.uses_fsdp and recipe.shards < recipe.gpus:
            self._keep_reduced_gradients()
        self._trained = [parameter for parameter in model.parameters() if parameter.requires_grad]
        with unset_fake_temporarily():  # an 8-bit optimizer computes its code books
            self.optimizer = make_optimizer(recipe.optimizer, self._trained)
        shape = (recipe.batch, recipe.seq_len)
        self.ids = torch.randint(model.config.vocab_size, shape, device=device)

    def warm_up(self) -> None:
        """Leaves what a steady state has before a step: optimizer state, and perhaps gradients."""
        self._zero_gradients()
        self._update()

    def run(self) -> None:
        if self._recipe.grad_accum_buffer:
            self._zero_gradients()
        if self._recipe.fused_ce:
            self._in_chunks()
        else:
            with self._autocast():
                output = self._wrapped(input_ids=self.ids, labels=self.ids, use_cache=False)
            loss, output = output.loss, output if self._recipe.keep_logits else None
            loss.backward()
            del loss, output
        self._reduced.clear()
        self._update()

    def _keep_reduced_gradients(self) -> None:
        """On CUDA alone, FSDP keeps what replicas all-reduce until the backward pass ends."""
        for module in self._model.modules():
            if hasattr(module, "set_all_reduce_hook"):
                module.set_all_reduce_hook(self._reduced.append)

    def _in_chunks(self) -> None:
        """The model's own head and loss, on a chunk of its decoder's output at a time."""
        decoder = _decoder_of(self._model)
        only_the_decoder = mock.patch.object(self._model, "forward", decoder.__call__)
        # DDP expects each gradient once. Its buckets are there whether it reduces them or not.
        unreduced = getattr(self._wrapped, "no_sync", contextlib.nullcontext)
        with self._autocast(), only_the_decoder, unreduced():
            output = self._wrapped(input_ids=self.ids, use_cache=False)
        hidden, kind = output.last_hidden_state.flatten(0, 1), type(output)
        labels = torch.nn.functional.pad(self.ids[:, 1:], (0, 1), value=-100).flatten()
        gradient = torch.empty_like(hidden)
        for states, targets, own in zip(
            *(whole.chunk(FUSED_CE_CHUNKS) for whole in (hidden.detach(), labels, gradient)),
            strict=True,
        ):
            states = states[None].requires_grad_()
            decoded = kind(last_hidden_state=states)
            with mock.patch.object(decoder, "forward", lambda *_, d=decoded, **__: d):
                self._loss_of(targets[None], len(labels)).backward()
            own.copy_(states.grad[0])
            states.grad = None
        hidden.backward(gradient)

    def _loss_of(self, targets: torch.Tensor, tokens: int) -> Any:
        with self._autocast():  # not through FSDP's hooks, which have gathered the head already
            inputs = {"labels": targets, "shift_labels": targets, "num_items_in_batch": tokens}
            return self._model.forward(input_ids=targets, **inputs).loss

    def _autocast(self) -> torch.autocast:
        return torch.autocast(self._device, dtype=torch.bfloat16)

    def _zero_gradients(self) -> None:
        for parameter in self._trained:
            parameter.grad = torch.zeros_like(parameter)

    def _update(self) -> None:
        self.optimizer.step()
        self.optimizer.zero_grad(set_to_none=True)


def _decoder_of(model: Any) -> Any:
    """The innermost model around the embedding. For some families, `base_model` is another."""
    from transformers import PreTrainedModel

    embedding = model.get_input_embeddings()
    models = [each for each in model.modules() if isinstance(each, PreTrainedModel)]
    return [each for each in models if embedding in each.modules()][-1]


def _distributed(model: Any, recipe: Recipe, device: str) -> Any:
    from torch.distributed.algorithms.ddp_comm_hooks.debugging_hooks import noop_hook
    from torch.distributed.device_mesh import init_device_mesh
    from torch.distributed.fsdp import MixedPrecisionPolicy, fully_shard

    if not recipe.uses_fsdp:
        replica = torch.nn.parallel.DistributedDataParallel(model, init_sync=False)
        replica.register_comm_hook(None, noop_hook)  # the real one reduces its buckets in place
        return replica
    with unset_fake_temporarily():
        if recipe.shards == recipe.gpus:
            mesh = init_device_mesh(device, (recipe.gpus,))
        else:
            mesh = init_device_mesh(device, (recipe.gpus, 1), mesh_dim_names=("replicas", "shards"))
    dtype = torch.bfloat16 if recipe.precision == "master" else None
    policy = MixedPrecisionPolicy(param_dtype=dtype, reduce_dtype=dtype)  # torch 2.15's is fp32
    shard = functools.partial(fully_shard, mesh=mesh, mp_policy=policy)
    units = [each for each in model.modules() if type(each).__name__ in model._no_split_modules]
    inner = {part for unit in units for child in unit.children() for part in child.modules()}
    for layer in units:
        if layer not in inner:  # Mamba lists both its layers and their mixers
            shard(layer, reshard_after_forward=recipe.sharding == "fsdp")
    return shard(model, reshard_after_forward=False)

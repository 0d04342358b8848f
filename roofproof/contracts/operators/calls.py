"""One call of an operator or of its reference, forward and then backward."""

import zlib
from collections.abc import Callable, Collection
from typing import Any

import torch
from torch import Tensor
from torch.utils._pytree import keystr, tree_flatten_with_path

from roofproof.contracts.operators.building import seeded
from roofproof.contracts.operators.nesting import Arguments, Tensors, tensors_of, with_each_tensor


def outputs_in(returned: Any) -> dict[str, Any]:
    """A tuple of one is the same as its tensor."""
    leaves = tree_flatten_with_path(returned)[0]
    if len(leaves) == 1:
        return {"the output": leaves[0][1]}
    return {f"output {keystr(path).removeprefix('[').replace(']', '', 1)}": x for path, x in leaves}


def copy_of(tensors: Tensors) -> Tensors:
    return {name: _as_real(tensor.detach()).clone() for name, tensor in tensors.items()}


def _as_real(tensor: Tensor) -> Tensor:
    return torch.view_as_real(tensor.resolve_conj()) if tensor.is_complex() else tensor


class Call:
    """It runs on the very tensors that it is given."""

    def __init__(self, arguments: Arguments, writes: Collection[str]) -> None:
        fresh: dict[int, Tensor] = {}  # so that one tensor under two names stays one

        def as_a_leaf(tensor: Tensor) -> Tensor:
            if not tensor.requires_grad:
                return tensor
            return fresh.setdefault(id(tensor), tensor.detach().requires_grad_())

        self.arguments = with_each_tensor(as_a_leaf, arguments)
        self.leaves = {k: x for k, x in tensors_of(self.arguments).items() if x.requires_grad}
        self._writes = writes
        self.returned: dict[str, Any] = {}

    def forward(self, function: Callable[..., Any]) -> None:
        with torch.enable_grad():
            written = {name: self.arguments[name] for name in self._writes}
            self.arguments |= with_each_tensor(_writable, written)
            self.returned = outputs_in(function(**self.arguments))

    @property
    def outputs(self) -> Tensors:
        return {name: each for name, each in self.returned.items() if isinstance(each, Tensor)}

    @property
    def written(self) -> Tensors:
        written = tensors_of({name: self.arguments[name] for name in self._writes})
        return {f"the written {name}": tensor for name, tensor in written.items()}

    @property
    def differentiable(self) -> Tensors:
        return {name: x for name, x in self.outputs.items() if x.requires_grad and self.leaves}

    def backward(self, upstream: Tensors) -> Tensors:
        """`upstream` has the gradients of some outputs. An input that gets none has zeros."""
        if not upstream:
            return {}
        outputs, leaves = [self.outputs[name] for name in upstream], list(self.leaves.values())
        gradients = torch.autograd.grad(outputs, leaves, list(upstream.values()), allow_unused=True)
        return {
            f"the gradient of {name}": _as_real(
                torch.zeros_like(leaf) if gradient is None else gradient
            )
            for (name, leaf), gradient in zip(self.leaves.items(), gradients, strict=True)
        }


def _writable(tensor: Tensor) -> Tensor:
    """Autograd lets nothing write to a leaf."""
    return tensor.clone() if tensor.requires_grad else tensor


def upstream_for(outputs: Tensors, form: str, seed: int) -> Tensors:
    """An "expanded" gradient is what `.sum().backward()` gives: one element, with strides of 0."""
    upstream = {}
    for name, output in outputs.items():
        if form == "expanded":
            upstream[name] = output.new_ones(()).expand(output.shape)
        else:
            with seeded(zlib.crc32(f"{seed} {name}".encode())):
                dense = torch.randn(output.shape, device=output.device)
            upstream[name] = dense.to(output.dtype)
    return upstream

"""Runs a reference with a random error at each step, as large as a rounding there would be.

One run in 16 bits is a poor guide to another: a sum that nearly cancels may be exact in the
reference by luck, and far off in a sound kernel. So the float64 reference is run many times, and
each operation multiplies its result by 1 + noise. The spread of the answers shows, for each
element, how much rounding can move it on this very input. This is Monte Carlo arithmetic.

The noise is *coarse* in what is computed from the 16-bit inputs, and *fine* elsewhere, so angles
that come from integer positions stay precise. A sum or a matrix product takes coarse noise once in
each term and once in the result. It accumulates in fp32, whose noise grows with the root of its
length. A kernel that accumulates in 16 bits therefore falls outside.
"""

import functools
import math
import weakref
from collections.abc import Iterable
from typing import Any, Literal

import torch
from torch import Tensor
from torch._decomp import decomposition_table
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map_only

_Role = Literal["fused", "exact", "ranking", "pointwise", "sum", "product"]

# A GPU's exp, division and root are approximate, so a step may cost this many roundings.
ROUNDINGS_IN_A_STEP = 32
_UNDERFLOW = 1e-37  # what is smaller may be 0 in fp32, and so tie with its like
# These hide a cancellation or an underflow, so they are run as their parts.
_NORMS = ("native_layer_norm", "native_group_norm", "native_batch_norm", "_fused_rms_norm")
_FUSED = (*_NORMS, "_softmax", "_log_softmax", "gelu", "silu")
_PRODUCTS = ("mm", "bmm", "mv", "dot", "addmm", "addmv", "baddbmm", "convolution")
# Noise in their operands breaks a tie either way.
_RANKING = ("argmax", "argmin", "argsort", "kthvalue", "max", "median", "min", "sort", "topk")
_EXACT = frozenset(
    """abs amax amin cat ceil clamp clamp_max clamp_min clone constant_pad_nd copy embedding eye
    fill flip floor gather index index_copy index_fill index_select masked_fill masked_scatter
    maximum minimum neg relu repeat roll round scatter select_backward sign slice_backward stack
    threshold_backward _to_copy tril triu trunc _unsafe_view where zero""".split()  # noqa: SIM905
)


class RoundingNoise(TorchDispatchMode):
    def __init__(
        self,
        rounding: float,
        coarse: float,
        underflow: float,
        coarse_inputs: Iterable[Tensor],
        seed: int,
    ) -> None:
        """`rounding` is that of an accumulator. It and `coarse` are relative errors, and
        `underflow` is an absolute one that comes with `coarse`."""
        super().__init__()
        self._rounding, self._fine = rounding, ROUNDINGS_IN_A_STEP * rounding
        self._coarse, self._underflow = coarse, underflow
        self._coarse_storages = weakref.WeakSet(each.untyped_storage() for each in coarse_inputs)
        self._seed = seed
        self._generators: dict[torch.device, torch.Generator] = {}

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # or its first use imports dynamo, which takes seconds

    def __torch_dispatch__(self, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if op.is_view or torch.Tag.inplace_view in op.tags:
            return op(*args, **kwargs)
        role = _role_of(op)
        with torch._C.DisableTorchFunction():
            if role == "fused":
                with self:
                    return decomposition_table[op](*args, **kwargs)
            operands = _floats_in((args, kwargs))
            is_coarse = any(each.untyped_storage() in self._coarse_storages for each in operands)
            if role == "exact" or not operands:
                result = op(*args, **kwargs)
            else:
                result = self._noisily(op, role, args, kwargs, self._coarse if is_coarse else 0.0)
            if is_coarse:
                self._coarse_storages.update(each.untyped_storage() for each in _floats_in(result))
        return result

    def _noisily(self, op: Any, role: _Role, args: Any, kwargs: Any, coarse: float) -> Any:
        in_operands, in_result = self._fine, max(self._fine, coarse)
        if role in ("sum", "product"):
            grown = self._rounding * math.sqrt(_length_of_its_sums(role, _floats_in(args)))
            in_operands = in_result = max(in_result, grown)
        written = int(op._schema.is_mutable)
        before = args[0].clone() if written and isinstance(args[0], Tensor) else None
        is_ranking = role == "ranking"
        perturb = (
            self._with_no_ties if is_ranking else functools.partial(self._perturbed, in_operands)
        )
        result = op(*args[:written], *tree_map_only(Tensor, perturb, args[written:]), **kwargs)
        if is_ranking:
            return result
        if not written:
            return tree_map_only(Tensor, functools.partial(self._perturbed, in_result), result)
        if before is not None and result is args[0] and before.shape == result.shape:
            result.copy_(result.where(result == before, self._perturbed(in_result, result)))
        return result

    def _with_no_ties(self, tensor: Tensor) -> Tensor:
        """In one run the first of equal values wins, and in another the last."""
        if tensor.dtype != torch.float64:
            return tensor
        if self._seed >= 2:
            shifts = self._noise_like(tensor, 1.0)
        else:
            ramp = torch.linspace(0, -1 if self._seed else 1, tensor.numel(), device=tensor.device)
            shifts = ramp.view(tensor.shape)
        moved = tensor + shifts * (self._fine * tensor.abs() + _UNDERFLOW)
        return moved.where(tensor.isfinite(), tensor)

    def _perturbed(self, size: float, tensor: Tensor) -> Tensor:
        if tensor.dtype != torch.float64:
            return tensor
        moved = tensor.addcmul(tensor, self._noise_like(tensor, size))
        if self._underflow and size >= self._coarse:
            moved += self._noise_like(tensor, self._underflow) * (tensor != 0)
        return moved.where(moved.isfinite(), tensor)

    def _noise_like(self, tensor: Tensor, size: float) -> Tensor:
        """In float32, which is several times as quick to draw."""
        if tensor.device not in self._generators:
            self._generators[tensor.device] = torch.Generator(tensor.device).manual_seed(self._seed)
        noise = torch.empty_like(tensor, dtype=torch.float32)
        return noise.normal_(std=size, generator=self._generators[tensor.device])


def _floats_in(values: Any) -> list[Tensor]:
    leaves = tree_leaves(values)
    return [each for each in leaves if isinstance(each, Tensor) and each.is_floating_point()]


@functools.cache
def _role_of(op: Any) -> _Role:
    name = op.overloadpacket.__name__.removesuffix("_")
    forward = name.partition("_backward")[0]
    if forward in _FUSED and op in decomposition_table:
        return "fused"
    if forward in _PRODUCTS or "attention" in name:
        return "product"
    if name in _RANKING and (name.startswith("arg") or len(op._schema.returns) > 1):
        return "ranking"
    is_a_test = name in ("eq", "ne", "isnan", "isinf", "isfinite", "_local_scalar_dense")
    uses_only_sizes = name.startswith("new_") or name.endswith("_like")
    if name in _EXACT or name in _RANKING or is_a_test or uses_only_sizes:
        return "exact"
    return "pointwise" if torch.Tag.pointwise in op.tags else "sum"


def _length_of_its_sums(role: _Role, operands: list[Tensor]) -> int:
    """At most."""
    if role == "product":
        return max((length for each in operands for length in each.shape), default=1)
    return max((each.numel() for each in operands), default=1)

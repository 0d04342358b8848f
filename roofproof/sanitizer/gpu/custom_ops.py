"""Calls an operator that was registered from Python, as if its tensors were on the GPU.

torch would choose its implementation by where the tensors really are, and find none for the CPU.
"""

from collections.abc import Sequence
from typing import Any

import torch
from torch._ops import OpOverload, OpOverloadPacket

_KEYS_FOR_A_GPU = ("CUDA", "CompositeExplicitAutograd", "CompositeImplicitAutograd")


def written_in_python(function: Any) -> OpOverload | None:
    """The operator behind a call of `torch.ops.library.name`, if a GPU would run Python for it."""
    if isinstance(function, OpOverloadPacket):
        function = (
            getattr(function, function.overloads()[0]) if len(function.overloads()) == 1 else None
        )
    if not isinstance(function, OpOverload) or function.namespace in ("aten", "prims"):
        return None
    name = _path_of(function)
    is_in_python = any(f"{name}/{key}" in torch.library._impls for key in _KEYS_FOR_A_GPU)
    return function if is_in_python else None


def _path_of(operator: OpOverload) -> str:
    return str(operator.name()).replace("::", "/")


def call_for_the_gpu(operator: OpOverload, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
    keys = torch._C.DispatchKeySet(torch._C.DispatchKey.CUDA)
    if torch.is_grad_enabled() and f"{_path_of(operator)}/Autograd" in torch.library._impls:
        keys = keys.add(torch._C.DispatchKey.AutogradCUDA)
    return operator.redispatch(keys, *args, **kwargs)

"""Multiplies 16-bit matrices as a GPU does: it adds in fp32, and rounds once.

Most CPUs have no 16-bit arithmetic, and torch's stand-in for it is a hundred times as slow.
"""

from typing import Any

import torch
from torch.utils._pytree import tree_map_only

_aten = torch.ops.aten
_NARROW = (torch.float16, torch.bfloat16)
_PRODUCTS = {
    _aten.mm: _aten.mm,
    _aten.bmm: _aten.bmm,
    _aten.mv: _aten.mv,
    _aten.addmm: _aten.addmm,
    _aten.addmm_: _aten.addmm,
    _aten.baddbmm: _aten.baddbmm,
    _aten.baddbmm_: _aten.baddbmm,
    _aten.convolution: _aten.convolution,
    _aten.convolution_backward: _aten.convolution_backward,
}


def is_a_narrow_product(op: Any, args: Any) -> bool:
    """Operands of mixed types are left for torch to refuse."""
    if op.overloadpacket not in _PRODUCTS:
        return False
    types = [each.dtype for each in args if isinstance(each, torch.Tensor)]
    names_its_type = isinstance(args[-1], torch.dtype)
    return types[-1] in _NARROW and len(set(types[-2:] if names_its_type else types)) == 1


def multiplied_in_fp32(op: Any, args: Any, kwargs: dict[str, Any]) -> Any:
    """This also gives a CPU the `out_dtype` that only CUDA has."""
    kwargs = dict(kwargs)
    out = args[0] if op.overloadpacket.__name__.endswith("_") else kwargs.pop("out", None)
    dtype = args[1].dtype
    if isinstance(args[-1], torch.dtype):
        *args, dtype = args
    wide = _PRODUCTS[op.overloadpacket](
        *tree_map_only(torch.Tensor, torch.Tensor.float, args), **kwargs
    )
    if out is None:
        return tree_map_only(torch.Tensor, lambda each: each.to(dtype), wide)
    return (out if out.shape == wide.shape else out.resize_(wide.shape)).copy_(wide)

"""Runs torch's operations that add many 16-bit floats as a GPU does: in fp32, with one rounding.

On a CPU some of them round on the way, which fails a test's reference. And most CPUs have no 16-bit
arithmetic, so that a product of such matrices is a hundred times as slow.
"""

from typing import Any

import torch
from torch.utils._pytree import tree_map_only

_aten = torch.ops.aten
_NARROW = (torch.float16, torch.bfloat16)
_PRODUCTS = {_aten.mm, _aten.bmm, _aten.mv, _aten.addmm, _aten.baddbmm, _aten.convolution}
_IN_PLACE = {_aten.addmm_: _aten.addmm, _aten.baddbmm_: _aten.baddbmm}
_OTHERS = {
    _aten.convolution_backward.default,
    _aten._softmax.default,
    _aten._log_softmax.default,
    _aten._softmax_backward_data.default,
    _aten._log_softmax_backward_data.default,
    _aten.nll_loss_forward.default,
    _aten.native_layer_norm.default,
    _aten.native_layer_norm_backward.default,
    _aten.native_group_norm.default,
    _aten.native_group_norm_backward.default,
    _aten.embedding_dense_backward.default,
}
_KEEP_STATISTICS_IN_FP32 = (_aten.native_layer_norm.default, _aten.native_group_norm.default)


def may_add_narrow_floats(op: Any) -> bool:
    return op in _OTHERS or op.overloadpacket in _PRODUCTS or op.overloadpacket in _IN_PLACE


def adds_narrow_floats(op: Any, args: Any) -> bool:
    """For an operation that may. A product of mixed types is left for torch to refuse."""
    if op in _OTHERS:
        return args[0].dtype in _NARROW
    types = [each.dtype for each in args if isinstance(each, torch.Tensor)]
    names_its_type = isinstance(args[-1], torch.dtype)
    return types[-1] in _NARROW and len(set(types[-2:] if names_its_type else types)) == 1


def computed_in_fp32(op: Any, args: Any, kwargs: dict[str, Any]) -> Any:
    """This also gives a CPU the `out_dtype` of a product, which only CUDA has."""
    if op in _OTHERS:
        results = op(*map(_widened, args), **kwargs)
        if op in _KEEP_STATISTICS_IN_FP32:
            return results[0].to(args[0].dtype), *results[1:]
        return tree_map_only(torch.Tensor, lambda each: each.to(args[0].dtype), results)

    kwargs = dict(kwargs)
    out = args[0] if op.overloadpacket in _IN_PLACE else kwargs.pop("out", None)
    dtype = args[1].dtype
    if isinstance(args[-1], torch.dtype):
        *args, dtype = args
    result = _IN_PLACE.get(op.overloadpacket, op.overloadpacket)(*map(_widened, args), **kwargs)
    if out is None:
        return result.to(dtype)
    return (out if out.shape == result.shape else out.resize_(result.shape)).copy_(result)


def _widened(argument: Any) -> Any:
    if isinstance(argument, torch.Tensor):
        return argument.float() if argument.dtype in _NARROW else argument
    return torch.float32 if isinstance(argument, torch.dtype) else argument

"""Makes autocast on a CPU cast what it casts on CUDA.

The two devices have their own lists of operators. For each one that only CUDA lists, this gives
the CPU a kernel with CUDA's rule; each one that only the CPU lists is left uncast. Kernels are
used, and not wrappers, so that a checkpoint's second pass and calls from C++ are cast too.
"""

import contextlib
import functools
import warnings
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch.utils._pytree import tree_leaves, tree_map_only

from roofproof.compat.patch import patch

# torch's rules, by operator. Any other that CUDA lists runs in fp32, such as layer_norm and pow.
_IN_16_BITS = (
    "_convolution",
    "convolution",
    "cudnn_convolution",
    "cudnn_convolution_transpose",
    "addmv",
    "addr",
    "chain_matmul",
    "einsum",
    "linalg_multi_dot",
    "mv",
    "_thnn_fused_gru_cell",
    "_thnn_fused_lstm_cell",
    "gru_cell",
    "lstm_cell",
    "rnn_relu_cell",
    "rnn_tanh_cell",
    "_scaled_dot_product_flash_attention",
)
_IN_THE_WIDEST_TYPE = (
    "addcdiv",
    "addcmul",
    "atan2",
    "bilinear",
    "cross",
    "dot",
    "index_put",
    "scatter_add",
    "tensordot",
    "vdot",
)
_WITH_AN_FP32_RESULT = (
    "cumprod",
    "cumsum",
    "linalg_matrix_norm",
    "linalg_vector_norm",
    "log_softmax",
    "softmax",
    "sum",
)


def _layer_norm_stays_in_16_bits() -> bool:
    with torch.autocast("cpu", torch.bfloat16):
        return torch.layer_norm(torch.ones(2, dtype=torch.bfloat16), [2]).dtype != torch.float32


@patch("torch", probe=_layer_norm_stays_in_16_bits)
def autocast_as_on_cuda() -> Iterator[Any]:
    """CUDA's autocast runs layer_norm, pow, softmax and others in fp32. The CPU's does not."""
    only_on_cuda, only_on_the_cpu = _differences()
    with contextlib.ExitStack() as undo, warnings.catch_warnings(action="ignore"):
        library = undo.enter_context(torch.library._scoped_library("aten", "IMPL"))
        for name in only_on_cuda:
            library.impl(name, _kernel(name), "AutocastCPU")
        for name in only_on_the_cpu:
            library.impl(name, torch.library.fallthrough_kernel, "AutocastCPU")
        registered = undo.pop_all()
    yield registered


@functools.cache
def _differences() -> tuple[set[str], set[str]]:
    on_cuda, on_the_cpu = (
        {
            name.removeprefix("aten::")
            for name in torch._C._dispatch_get_registrations_for_dispatch_key(key)
            if name.startswith("aten::")
        }
        for key in ("AutocastCUDA", "AutocastCPU")
    )
    return on_cuda - on_the_cpu, on_the_cpu - on_cuda


def _kernel(overload: str) -> Callable[..., Any]:
    name, _, variant = overload.partition(".")
    operator = getattr(getattr(torch.ops.aten, name), variant or "default")
    autocast = torch._C.DispatchKeySet(torch._C.DispatchKey.AutocastCPU)

    def kernel(*arguments: Any, **options: Any) -> Any:
        with torch._C._ExcludeDispatchKeyGuard(autocast):
            if name not in _WITH_AN_FP32_RESULT:
                arguments, options = _cast(name, (arguments, options))
            elif _is_cast(arguments[0]) and not _names_a_dtype(*arguments, *options.values()):
                options["dtype"] = torch.float32
            return operator(*arguments, **options)

    return kernel


def _cast(name: str, inputs: Any) -> Any:
    narrow = torch.get_autocast_dtype("cpu")
    is_narrow = name in _IN_16_BITS or (
        name in _IN_THE_WIDEST_TYPE
        and all(each.dtype == narrow for each in tree_leaves(inputs) if _is_cast(each))
    )
    dtype = narrow if is_narrow else torch.float32
    return tree_map_only(_is_cast, lambda tensor: tensor.to(dtype), inputs)


def _is_cast(value: object) -> bool:
    is_float = isinstance(value, torch.Tensor) and value.is_floating_point()
    return is_float and getattr(value, "dtype", None) != torch.float64


def _names_a_dtype(*values: object) -> bool:
    return any(isinstance(value, torch.dtype) for value in values)

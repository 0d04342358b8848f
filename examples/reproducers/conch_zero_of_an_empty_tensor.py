"""`scaled_gemm` tells its kernel to load a scalar zero point from a tensor with no elements."""

from typing import Any

import torch
from conch.kernels.quantization import gemm
from conch.ops.quantization.gemm import scaled_gemm


class Launch:
    """Stands in for the kernel. The load is from a null pointer, and would end this process."""

    def __getitem__(self, grid: object) -> "Launch":
        return self

    def __call__(self, *, zeros_ptr: torch.Tensor, cxpr_zero_is_scalar: bool, **_: Any) -> None:
        assert zeros_ptr.numel() or not cxpr_zero_is_scalar, "it loads from an empty tensor"


torch.set_default_device("cuda" if torch.cuda.is_available() else "cpu")
gemm._gemm_kernel = Launch()
a, b = torch.ones(128, 128, dtype=torch.int8), torch.ones(128, 128, dtype=torch.int8)
scaled_gemm(a, b, torch.ones(1, 1), torch.ones(1, 1), torch.float16)

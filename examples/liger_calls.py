"""A few of Liger-Kernel's operators at odd sizes, forward and backward, as a GPU's test has them.

pip install --no-deps liger-kernel==0.8.7
roofproof sanitize examples/liger_calls.py
"""

from collections.abc import Callable

import torch
from liger_kernel.ops.cross_entropy import LigerCrossEntropyFunction
from liger_kernel.ops.rms_norm import LigerRMSNormFunction
from liger_kernel.ops.swiglu import LigerSiLUMulFunction
from torch.nn import functional

Operator = Callable[..., torch.Tensor]


def compare(ours: Operator, reference: Operator, *sizes: tuple[int, ...]) -> None:
    inputs = [torch.randn(size, device="cuda") for size in sizes]
    results = []
    for operator in (ours, reference):
        leaves = [each.clone().requires_grad_() for each in inputs]
        output = operator(*(each.clone() for each in leaves))  # some work in place
        results.append([output, *torch.autograd.grad(output.square().sum(), leaves)])
    torch.testing.assert_close(*results, atol=1e-4, rtol=1e-4)


torch.manual_seed(0)
labels = torch.randint(37, [5], device="cuda")
compare(
    lambda x, weight: LigerRMSNormFunction.apply(x, weight, 1e-6),
    lambda x, weight: functional.rms_norm(x, [40], weight, 1e-6),
    (6, 40),
    (40,),
)
compare(LigerSiLUMulFunction.apply, lambda a, b: functional.silu(a) * b, (3, 45), (3, 45))
compare(
    lambda logits: LigerCrossEntropyFunction.apply(logits, labels, None)[0],
    lambda logits: functional.cross_entropy(logits, labels),
    (5, 37),
)

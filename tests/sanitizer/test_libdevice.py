"""libdevice's functions give what torch gives, or the bits worked out for them."""

import pytest
import torch
import triton
from torch import inf, nan

from roofproof.sanitizer.devices import faithful_to_a_gpu
from roofproof.sanitizer.limits import limit_behind
from tests.faults import edited

X = torch.tensor([-0.75, 0.1, 0.5, 0.9])


def computed(expression, x, dtype=None):
    edits = "y = x", f"y = {expression}", "y.to(tl.float32)", "y"
    out = torch.empty(4, dtype=dtype or x.dtype)
    module = edited("one_expression.py", *edits)
    with faithful_to_a_gpu("cpu"):
        module.compute[(1,)](x, out)
    return out


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
@pytest.mark.parametrize(
    ("expression", "want"),
    [
        ("tl.erf(x)", torch.erf),
        ("libdevice.erf(x)", torch.erf),
        ("libdevice.erfinv(x)", torch.erfinv),
        ("libdevice.normcdf(x)", torch.special.ndtr),
        ("tl.extra.cuda.libdevice.rsqrt(x)", torch.rsqrt),
        ("tl.extra.libdevice.log1p(x)", torch.log1p),
        ("libdevice.pow(x, 3)", lambda x: x**3),
        ("libdevice.pow(tl.max(x), x)", lambda x: x.max() ** x),
        ("libdevice.tanh(tl.max(x))", lambda x: x.max().tanh().expand(4)),
        ("tl.sum(libdevice.atan2(x[:, None], x), 1)", lambda x: x[:, None].atan2(x).sum(1)),
        ("libdevice.ldexp(x, tl.arange(0, 4))", lambda x: x.ldexp(torch.arange(4))),
        ("libdevice.signbit(x)", lambda x: x.signbit().to(x.dtype)),
    ],
)
def test_float_functions_agree_with_torch(expression, want, dtype):
    x = X.to(dtype)
    torch.testing.assert_close(computed(expression, x), want(x), equal_nan=True)


@pytest.mark.parametrize(
    ("expression", "given", "want"),
    [
        ("float_as_int(x)", [1.0, -0.0, inf, 2**-149], [0x3F800000, -(2**31), 0x7F800000, 1]),
        ("float2int_rn(x)", [2.5, nan, 3e9, -inf], [2, 0, 2**31 - 1, -(2**31)]),
        ("float2uint_rd(x)", [2.9, -1.0, 5e9, nan], [2, 0, 2**32 - 1, 0]),
        ("llround(x)", [2.5, -2.5, 0.49999997, inf], [3, -3, 0, 2**63 - 1]),
        ("isfinited(x.to(tl.float64))", [0.0, nan, inf, -1.0], [1, 0, 0, 1]),
        ("int_as_float(x)", [0, 0x3F800000, 0x40000000, -0x40000000], [0, 1, 2, -2]),
        ("abs(x)", [0, 3, -3, -(2**31) + 1], [0, 3, 3, 2**31 - 1]),
        ("popc(x)", [0, 7, -1, -(2**31)], [0, 3, 32, 1]),
        ("popc(x.to(tl.int64))", [0, 7, -1, -(2**31)], [0, 3, 64, 33]),
        ("clz(x)", [0, 1, -1, 0x10000], [32, 31, 0, 15]),
        ("clz(x.to(tl.int64))", [0, 1, -1, 0x10000], [64, 63, 0, 47]),
        ("ffs(x)", [0, 1, 12, -(2**31)], [0, 1, 3, 32]),
        ("brev(x)", [0, 1, 6, -1], [0, -(2**31), 0x60000000, -1]),
        ("mulhi(x, 65536)", [1, -1, 0x30000, -0x30000], [0, -1, 3, -3]),
        ("mulhi(x.to(tl.int64), 2**62)", [1, -1, 12, -12], [0, -1, 3, -3]),
        ("byte_perm(0x33221100, 0x77665544, x)", [0, 7, 0x10, 0x4000], [0, 0x77, 0x1100, 68 << 24]),
    ],
)
def test_integer_results(expression, given, want):
    x = torch.tensor(given, dtype=torch.int32 if type(given[0]) is int else torch.float32)
    assert computed(f"libdevice.{expression}", x, torch.int64).tolist() == want


@pytest.mark.parametrize(
    ("mode", "third", "minus_a_third"),
    [
        ("rn", 0x3EAAAAAB, 0xBEAAAAAB),
        ("rz", 0x3EAAAAAA, 0xBEAAAAAA),
        ("rd", 0x3EAAAAAA, 0xBEAAAAAB),
        ("ru", 0x3EAAAAAB, 0xBEAAAAAA),
    ],
)
def test_a_division_rounds_the_way_it_is_told(mode, third, minus_a_third):
    got = computed(f"libdevice.div_{mode}(x, 3.0)", torch.tensor([1, -1, 6, inf]))
    assert got.view(torch.uint32).tolist() == [third, minus_a_third, 0x40000000, 0x7F800000]


@pytest.mark.parametrize(
    ("expression", "feature"),
    [
        ("libdevice.j0(x)", "libdevice.j0"),
        ("libdevice.pow(x, x.to(tl.bfloat16))", "libdevice.pow for bf16"),
        ("libdevice.div_rz(x.to(tl.float64), x.to(tl.float64))", "libdevice.div_rz for fp64"),
    ],
)
def test_anything_else_is_a_limit(expression, feature):
    with pytest.raises(triton.TritonError) as caught:
        computed(expression, X)
    assert limit_behind(caught.value).feature == feature

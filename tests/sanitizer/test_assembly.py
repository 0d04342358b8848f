"""Inline PTX gives what a GPU gives, or is refused by name."""

import pytest
import torch
import triton
import triton.language as tl
from torch import inf, nan

from roofproof.sanitizer.devices import faithful_to_a_gpu, interpreter_is_on
from roofproof.sanitizer.limits import limit_behind

pytestmark = pytest.mark.skipif(not interpreter_is_on(), reason="Triton compiles for a GPU here")

X = torch.tensor([-30.0, -2.5, -0.3, 0.0, 0.7, 1.5, 19.0, 100.0])
Y = X.flip(0) + 0.1


@triton.jit
def apply(given, out, size: tl.constexpr, asm: tl.constexpr, pack: tl.constexpr):
    at = tl.arange(0, size)
    a, b, c = tl.load(given[0] + at), tl.load(given[1] + at), tl.load(given[2] + at)
    operands = [a, b, c][: asm.operands]
    dtype = out.dtype.element_ty
    y = tl.inline_asm_elementwise(asm.text, asm.constraints, operands, dtype, True, pack)
    tl.store(out + at, y)


def assembled(text, *given, dtype=None, constraints=None, pack=1):
    constraints = constraints or "=r" + ",r" * len(given)
    asm = type("Asm", (), {"text": text, "constraints": constraints, "operands": len(given)})
    out = torch.empty_like(given[0], dtype=dtype)
    with faithful_to_a_gpu("cpu"):
        apply[(1,)]((given * 3)[:3], out, len(out), asm, pack)
    return out


def assert_same(got, want):
    torch.testing.assert_close(got, want, rtol=0, atol=0, equal_nan=True)


@pytest.mark.parametrize(
    ("text", "want"),
    [
        ("mov.f32 $0, $1;", X),
        ("neg.f32 $0, ${1}; // $0; is {minus} $1", -X),
        ("ex2.approx.ftz.f32 $0, $1;", X.exp2()),
        ("lg2.approx.f32 $0, $1;", X.log2()),
        ("tanh.approx.f32 $0, $1;", X.tanh()),
        ("rsqrt.approx.f32 $0, $1;", X.rsqrt()),
        ("rcp.approx.f32 $0, $1;", 1 / X),
        ("div.full.f32 $0, $1, $2;", X / Y),
        ("fma.rn.f32 $0, $1, $2, 0fBF800000;", X * Y - 1),
        ("sub.sat.f32 $0, $1, -1e-1;", (X + 0.1).clamp(0, 1)),
        ("min.f32 $0, $1, $2;", X.minimum(Y)),
        ("max.xorsign.abs.f32 $0, $1, $2;", X.abs().maximum(Y.abs()).copysign(X * Y)),
        ("cvt.rmi.f32.f32 $0, $1;", X.floor()),
        ("{.reg .pred p; setp.lt.f32 p, $1, $2; selp.f32 $0, $1, 2.0, p;}", X.where(X < Y, 2)),
        ("{.reg .f32 t<2>; mov.f32 t1, $1; {.reg .f32 t1; mov.f32 t1, $2;} mov.f32 $0, t1;}", X),
        (
            """{ .reg .pred big;  .reg .f32 t;
            setp.ge.f32 big, $1, 50.;
            mul.f32 t, $1, 1.442695041;  ex2.approx.f32 t, t;  add.f32 t, t, 1.0;
            lg2.approx.f32 t, t;
            @!big mul.f32 $0, t, .693147181;
            @big mov.b32 $0, $1; }""",
            torch.nn.functional.softplus(X),
        ),
    ],
)
def test_float_instructions_agree_with_torch(text, want):
    torch.testing.assert_close(assembled(text, X, Y), want, equal_nan=True)


@pytest.mark.parametrize(
    ("text", "a", "b", "want"),
    [
        ("add.s32 $0, $1, -2;", 1, 0, 0xFFFFFFFF),
        ("mad.lo.u32 $0, $1, $2, 5;", 0x80000001, 2, 7),
        ("mul.hi.s32 $0, $1, $2;", 0x80000000, 4, 0xFFFFFFFE),
        ("mul.hi.u32 $0, $1, $2;", 0x80000000, 4, 2),
        ("min.s32 $0, $1, $2;", 0x80000000, 4, 0x80000000),
        ("min.u32 $0, $1, $2;", 0x80000000, 4, 4),
        ("not.b32 $0, $1; and.b32 $0, $0, 0b1111;", 5, 0, 10),
        ("shr.s32 $0, $1, $2;", 0x80000000, 4, 0xF8000000),
        ("shr.s32 $0, $1, $2;", 0x80000000, 256, 0xFFFFFFFF),
        ("shr.b32 $0, $1, $2;", 0x80000000, 4, 0x08000000),
        ("shl.b32 $0, $1, $2;", 1, 32, 0),
        ("shf.r.wrap.b32 $0, $1, $2, 36;", 0x12345678, 0xA, 0xA1234567),
        ("shf.l.clamp.b32 $0, $1, $2, 4;", 0x12345678, 0xA, 0xA1),
        ("lop3.b32 $0, $1, $2, 0x6400, 0xEA;", 0x1234, 0x000F, 0x6404),  # (a & b) | c
        ("lop3.b32 $0, $1, $2, 0xAA, 0x1B;", 0xF0, 0xCC, 0xFFFFFF1B),
        ("prmt.b32 $0, $1, $2, 0x7140;", 0x33221100, 0x77665544, 0x77114400),
        ("prmt.b32 $0, $1, $2, 0x0098;", 0x7F80, 0, 0x808000FF),
        ("bfe.u32 $0, $1, 4, 8;", 0xABCD, 0, 0xBC),
        ("bfe.s32 $0, $1, 4, 8;", 0xABCD, 0, 0xFFFFFFBC),
        ("bfe.s32 $0, $1, 4, 0;", 0xABCD, 0, 0),
        ("cvt.s32.s8 $0, $1;", 0x180, 0, 0xFFFFFF80),
        ("{.reg .b16 l, h; mov.b32 {l, h}, $1; mov.b32 $0, {h, l};}", 0x11112222, 0, 0x22221111),
        ("cvt.rn.f32.s32 $0, $1;", 0xFFFFFFFE, 0, 0xC0000000),
        ("cvt.rz.f32.u32 $0, $1;", 0xFFFFFFFF, 0, 0x4F7FFFFF),
        ("cvt.rni.s32.f32 $0, $1;", 0xC0200000, 0, 0xFFFFFFFE),  # -2.5
        ("cvt.rzi.s32.f32 $0, $1;", 0x7F800000, 0, 0x7FFFFFFF),
        ("cvt.rna.tf32.f32 $0, $1;", 0x3F801000, 0, 0x3F802000),
        ("cvt.rz.f16x2.f32 $0, $1, $2;", 0x7F000000, 0xFF800000, 0x7BFFFC00),
        ("cvt.rn.satfinite.e2m1x2.f32 $0, $1, $2;", 0x40200000, 0xC2000000, 0x4F),  # 2.5, -32
        ("cvt.rn.f16x2.e2m1x2 $0, $1;", 0x1F, 0, 0x3800C600),  # 0.5, -6
        ("cvt.rn.f16x2.e4m3x2 $0, $1;", 0x7EB8, 0, 0x5F00BC00),  # 448, -1
        ("fma.rn.f32 $0, $1, $1, $2;", 0x3F800001, 0xBF800002, 0x28800000),  # 2**-46
        ("mul.f32 $0, $1, 0.5;", 0x80800000, 0, 0x80400000),
        ("mul.ftz.f32 $0, $1, 0.5;", 0x80800000, 0, 0x80000000),
        ("max.f32 $0, $1, $2;", 0x7FC00000, 0xBF800000, 0xBF800000),
        ("max.f32 $0, $1, $2;", 0x80000000, 0, 0),
        ("{.reg .pred p; setp.ne.f32 p, $1, $2; selp.b32 $0, 1, 2, p;}", 0x7FC00000, 0, 2),
        ("{.reg .pred p; setp.ltu.f32 p, $1, $2; selp.b32 $0, 1, 2, p;}", 0x7FC00000, 0, 1),
    ],
)
def test_bit_patterns(text, a, b, want):
    given = [torch.tensor([each], dtype=torch.uint32) for each in (a, b)]
    assert assembled(text, *given).item() == want


@pytest.mark.parametrize(
    ("opcode", "dtype", "constraints"),
    [
        ("cvt.rn.f16x2", torch.float16, "=r,f,f"),
        ("cvt.rn.bf16x2", torch.bfloat16, "=r,f,f"),
        ("cvt.rn.satfinite.e4m3x2", torch.float8_e4m3fn, "=h,f,f"),
        ("cvt.rn.satfinite.e5m2x2", torch.float8_e5m2, "=h,f,f"),
    ],
)
def test_narrowing_rounds_as_torch_does(opcode, dtype, constraints):
    x = (torch.arange(2**20, dtype=torch.int32)[::15][: 2**16] << 12).view(torch.float32).clone()
    x[:3] = torch.tensor([inf, -inf, nan])
    got = assembled(f"{opcode}.f32 $0, $2, $1;", x, dtype=dtype, constraints=constraints, pack=2)
    largest = torch.finfo(dtype).max if "satfinite" in opcode else inf
    assert_same(got.float(), x.clamp(-largest, largest).to(dtype).float())


@pytest.mark.parametrize(("kind", "dtype"), [("f16", torch.float16), ("bf16", torch.bfloat16)])
def test_16_bit_floats_alone_and_in_pairs(kind, dtype):
    x, y = X.to(dtype), Y.to(dtype)
    assert_same(assembled(f"mul.{kind}x2 $0, $1, $2;", x, y, pack=2), x * y)
    assert_same(assembled(f"mul.{kind}x2 $0, $1, $2;", x[1:2], y[1:2], pack=2), (x * y)[1:2])
    assert_same(assembled(f"sub.{kind} $0, $1, $2;", x, y, constraints="=h,h,h"), x - y)
    every = torch.arange(2**16).to(torch.int16).view(dtype)
    got = assembled(f"cvt.f32.{kind} $0, $1;", every, dtype=torch.float32, constraints="=f,h")
    assert_same(got, every.float())


@triton.jit
def unpack(given, low, high, step):
    at = tl.arange(0, 2)[:, None] * 4 + tl.arange(0, 4)[None, :]
    nibbles, sums = tl.inline_asm_elementwise(
        """and.b32 $0, $3, 0x0F0F0F0F;
        prmt.b32 $1, $3, 0, 0x4140;  mad.lo.u32 $1, $4, 0x10001, $1;
        prmt.b32 $2, $3, 0, 0x4342;  mad.lo.u32 $2, $7, 0x10001, $2;""",
        "=r,=r,=r,r,r,r,r,r",
        [tl.load(given + at), step],
        (tl.uint8, tl.int16),
        is_pure=True,
        pack=4,
    )
    tl.store(low + at, nibbles)
    tl.store(high + at, sums)


def test_several_outputs_of_different_widths():
    given = torch.arange(8, dtype=torch.uint8) * 35
    low, high = torch.empty_like(given), torch.empty(8, dtype=torch.int16)
    with faithful_to_a_gpu("cpu"):
        unpack[(1,)](given, low, high, 100)
    assert (low.tolist(), high.tolist()) == ((given & 15).tolist(), (given.int() + 100).tolist())


@pytest.mark.parametrize(
    ("text", "constraints", "named"),
    [
        ("mov.b32 $0, $1; ld.global.b32 $0, [$1];", "=r,r", "ld.global.b32"),
        ("mov.u32 $0, %tid.x;", "=r,r", "%tid.x"),
        ("shfl.sync.bfly.b32 $0, $1, 1, 31, -1;", "=r,r", "shfl.sync"),
        ("add.rz.f32 $0, $1, $1;", "=r,r", "add.rz.f32"),
        ("add.sat.s32 $0, $1, $1;", "=r,r", "add.sat.s32"),
        ("prmt.b32.f4e $0, $1, $1, 1;", "=r,r", "prmt.b32.f4e"),
        ("max.f32 $0, $1, $1, $1;", "=r,r", "max.f32"),
        ("add.f32 $0, $1, 1;", "=r,r", "add.f32"),
        ("add.f32 $0, $0, $1;", "=r,r", "add.f32"),
        ("again: mov.b32 $0, $1; bra again;", "=r,r", "again:"),
        ("v_exp_f32 $0, $1", "=v,v", "v_exp_f32"),
        ("mov.b32 $0, $1;", "=r,0", "=r,0"),
        ("mov.b32 $0, $1;", "=r,r,r", "=r,r,r"),
    ],
)
def test_anything_else_is_a_limit_that_names_it(text, constraints, named):
    with pytest.raises(triton.TritonError) as caught:
        assembled(text, X, constraints=constraints)
    feature, message = limit_behind(caught.value)
    assert feature == "inline assembly"
    assert named in message

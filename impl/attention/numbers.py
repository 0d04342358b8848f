"""E4M3 in a GPU's own instructions from sm_89 on, and before that in integer operations."""

import triton
import triton.language as tl

_ENCODE_FOUR = tl.constexpr("""{
    .reg .b16 low, high;
    cvt.rn.satfinite.e4m3x2.f32 low, $2, $1;
    cvt.rn.satfinite.e4m3x2.f32 high, $4, $3;
    mov.b32 $0, {low, high};
}""")
_DECODE_TWO_PAIRS = """{
    .reg .b32 sorted;
    .reg .b16 even, odd;
    prmt.b32 sorted, $1, 0, 0x3120;
    mov.b32 {even, odd}, sorted;
    cvt.rn.f16x2.e4m3x2 $0, WHICH;
}"""
_DECODE_EVEN = tl.constexpr(_DECODE_TWO_PAIRS.replace("WHICH", "even"))
_DECODE_ODD = tl.constexpr(_DECODE_TWO_PAIRS.replace("WHICH", "odd"))


@triton.jit
def encode_e4m3(x: tl.tensor, NATIVE: tl.constexpr) -> tl.tensor:
    """fp32 to an E4M3 byte: nearest, ties to even, saturating at 448."""
    if NATIVE:  # spelled out, since the stored bytes must not depend on how Triton lowers a cast
        code = tl.inline_asm_elementwise(_ENCODE_FOUR, "=r,f,f,f,f", [x], tl.uint8, True, 4)
    else:
        code = _encode_in_integers(x)
    return code


@triton.jit
def _encode_in_integers(x: tl.tensor) -> tl.tensor:
    bits = x.to(tl.int32, bitcast=True)
    magnitude = bits & 0x7FFFFFFF
    clamped = tl.minimum(magnitude, 0x43E00000)  # 448.0
    # Drop 20 mantissa bits, then move the exponent's bias from 127 to 7.
    normal = ((clamped + 0x7FFFF + ((clamped >> 20) & 1)) >> 20) - (120 << 3)
    # Subnormals step by 2^-9, as fp32 does at 2^14, so an addition there rounds them.
    shifted = clamped.to(tl.float32, bitcast=True) + 16384.0
    subnormal = shifted.to(tl.int32, bitcast=True) - 0x46800000
    code = tl.where(clamped < 0x3C800000, subnormal, normal)  # 2^-6
    code = tl.where(magnitude > 0x7F800000, 0x7F, code)  # NaN
    return (code | ((bits >> 24) & 0x80)).to(tl.uint8)


@triton.jit
def decode_e4m3(code: tl.tensor, NATIVE: tl.constexpr) -> tl.tensor:
    """An E4M3 byte to fp16, exactly. GPUs before sm_89 have no such type."""
    if NATIVE:
        value = code.to(tl.float8e4nv, bitcast=True).to(tl.float16)
    else:
        magnitude, sign = code.to(tl.uint16) & 0x7F, code.to(tl.uint16) & 0x80
        bits = tl.where(magnitude == 0x7F, 0x7E00, (magnitude << 7) | (sign << 8))
        # The same fields in an fp16, whose exponent's bias is larger by 8.
        value = bits.to(tl.uint16).to(tl.float16, bitcast=True) * 256.0
    return value


@triton.jit
def decode_pairs(pairs: tl.tensor, NATIVE: tl.constexpr) -> "tuple[tl.tensor, tl.tensor]":
    """The low and the high E4M3 byte of each 16-bit word, as fp16."""
    if NATIVE:  # Triton would shift and mask each word alone, in far more instructions
        even = tl.inline_asm_elementwise(_DECODE_EVEN, "=r,r", [pairs], tl.float16, True, 2)
        odd = tl.inline_asm_elementwise(_DECODE_ODD, "=r,r", [pairs], tl.float16, True, 2)
    else:
        even = decode_e4m3((pairs & 0xFF).to(tl.uint8), NATIVE)
        odd = decode_e4m3((pairs >> 8).to(tl.uint8), NATIVE)
    return even, odd


@triton.jit
def two_e4m3_terms(x: tl.tensor) -> "tuple[tl.tensor, tl.tensor]":
    """fp32 under 448 as its four leading bits, and what they leave over.

    The first is rounded in integers. If it is decoded again from E4M3, ptxas 12.8 can drop the
    encoding that the decoding reads.
    """
    bits = x.to(tl.int32, bitcast=True)
    leading = ((bits + (1 << 19)) >> 20 << 20).to(tl.float32, bitcast=True)
    return leading.to(tl.float8e4nv), (x - leading).to(tl.float8e4nv)

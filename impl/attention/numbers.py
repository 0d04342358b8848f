"""Rounding in integer operations, which give the same bits on every GPU and in the interpreter."""

import triton
import triton.language as tl


@triton.jit
def encode_e4m3(x: tl.tensor) -> tl.tensor:
    """fp32 to an E4M3 byte: nearest, ties to even, saturating at 448."""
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

"""How many bytes a quantized matrix takes, with its scales and zero points."""

from typing import NamedTuple


def _ceil(size: int, step: int) -> int:
    return -(-size // step)


class Layout(NamedTuple):
    """One scale, and perhaps a zero point, for each block. A side of None spans the matrix."""

    bits: int
    block_outputs: int | None = None
    block_inputs: int | None = None
    scale_bits: int = 32
    zero_bits: int = 0
    bytes_per_input: int = 0  # GPTQ stores each input's group
    more_bytes: int = 0  # such as a second-level scale, or a scale for the activations
    fp8: bool = False  # its products can run at the FP8 peak

    def bytes(self, outputs: int, inputs: int) -> int:
        blocks = _ceil(outputs, self.block_outputs or outputs)
        blocks *= _ceil(inputs, self.block_inputs or inputs)
        bits = outputs * inputs * self.bits + blocks * (self.scale_bits + self.zero_bits)
        return _ceil(bits, 8) + inputs * self.bytes_per_input + self.more_bytes


class Nf4(NamedTuple):
    """bitsandbytes' 4-bit layout, whose blocks of 64 run along the flattened matrix."""

    double: bool = True  # the scales are themselves quantized, to 8 bits in blocks of 256

    def bytes(self, outputs: int, inputs: int) -> int:
        values, blocks = _ceil(outputs * inputs, 2), _ceil(outputs * inputs, 64)
        code_book = 16 * 4
        if not self.double:
            return values + 4 * blocks + code_book
        scales_code_book, scales_offset = 256 * 4, 4
        return (
            values + blocks + 4 * _ceil(blocks, 256) + code_book + scales_code_book + scales_offset
        )


def awq(bits: int = 4, group: int | None = 128, zero_points: bool = True) -> Layout:
    return Layout(bits, 1, group, scale_bits=16, zero_bits=bits if zero_points else 0)


def gptq(bits: int = 4, group: int | None = 128) -> Layout:
    return awq(bits, group)._replace(bytes_per_input=4)


LAYOUTS: dict[str, Layout | Nf4] = {
    "fp8": Layout(8, fp8=True),
    "fp8-block": Layout(8, 128, 128, fp8=True),
    "int8": Layout(8, 1, scale_bits=16),
    "awq": awq(),
    "gptq": gptq(),
    "nf4": Nf4(),
    "mxfp4": Layout(4, 1, 32, scale_bits=8),
    "nvfp4": Layout(4, 1, 16, scale_bits=8, more_bytes=8),
}

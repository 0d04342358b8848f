"""Weights as vLLM holds them: repacked for its kernels, with its encoders."""

import math
import re
from collections.abc import Iterable, Iterator

from roofproof.impl.formats.layouts import LAYOUTS, Layout, Nf4
from roofproof.impl.formats.served import Served
from roofproof.impl.model import Attention, Layer, Role, Tensor, rounded_up
from roofproof.impl.model.mixers import KvSource
from roofproof.impl.serving.kernels import is_datacenter_blackwell, is_hopper
from roofproof.impl.serving.settings import Settings
from roofproof.spec.cards import Card

VOCABULARY_PADDING = 64
_FP32_ROUTERS = ("glm4_moe", "minimax_m2", "nemotron_h")
_WHOLE_ENCODERS = re.compile(r"audio|mm_projector")  # every rank holds these whole, at 16 bits
_UNQUANTIZED_ENCODERS = ("llama4_text", "deepseek_v3")


def layer_bytes(served: Served, settings: Settings) -> list[int]:
    return served.per_layer(
        lambda layer, tensors, index: loaded_bytes(served, _held(layer, tensors), settings, index)
    )


def _held(layer: Layer, tensors: list[Tensor]) -> Iterator[Tensor]:
    """A layer whose keys are also its values holds that matrix twice."""
    twice = isinstance(layer.mixer, Attention) and layer.mixer.kv is KvSource.KEYS_AS_VALUES
    for tensor in tensors:
        yield tensor.times(2) if twice and tensor.short_name == "k_proj" else tensor


def loaded_bytes(
    served: Served, tensors: Iterable[Tensor], settings: Settings, layer: int | None = None
) -> int:
    bits, step = 0, _expert_padding(served.model.family, settings.card)
    for tensor in tensors:
        layout = served.format.layout_of(tensor, layer)
        if tensor.name.endswith(("indexer.wk", "indexer.weights_proj")):
            bits += 2 * 16 * tensor.size  # each, and again in a fused matrix
        elif tensor.role is Role.ROUTER and served.model.family in _FP32_ROUTERS:
            bits += 32 * tensor.size
        elif layout:
            bits += 8 * _repacked_bytes(tensor, layout, served, settings.card) * tensor.copies
            if tensor.short_name == "kv_b_proj":  # decode keeps a 16-bit copy
                bits += 16 * tensor.size
        else:
            is_padded = tensor.role is Role.EXPERT and served.format.ideal_bits == 16
            held = _padded(tensor, step) if is_padded else tensor
            bits += served.format.bits(held, layer) * tensor.copies
    return bits // 8


def _expert_padding(family: str, card: Card) -> int:
    """Of a 16-bit expert's width. The newest kernels pad it, and lack some activations."""
    if family == "gpt_oss" or not (is_hopper(card) or is_datacenter_blackwell(card)):
        return 1
    return 128 if is_datacenter_blackwell(card) and family != "gemma4_text" else 32


def _repacked_bytes(tensor: Tensor, layout: Layout | Nf4, served: Served, card: Card) -> int:
    """Marlin and Machete keep scales and zero points in forms of their own."""
    outputs, inputs = tensor.shape
    is_ada = tensor.role is not Role.EXPERT and card.architecture == "ada"
    is_marlins = not card.fp8_tflops or is_ada  # no other kernel there takes FP8 blocks
    if isinstance(layout, Layout) and layout.fp8 and layout.block_inputs and is_marlins:
        layout = layout._replace(block_outputs=1, scale_bits=16)
    elif isinstance(layout, Layout) and layout.fp8 and not card.fp8_tflops:  # in whole tiles
        outputs, inputs = rounded_up(outputs, 32), rounded_up(inputs, 64)
    if isinstance(layout, Nf4) or layout.fp8 or not (layout.bits < 8 or layout.block_inputs):
        return layout.bytes(outputs, inputs)
    is_gptq = served.format.method == "gptq" or layout is LAYOUTS["gptq"]
    layout = layout._replace(bytes_per_input=0)
    if tensor.role is not Role.EXPERT:
        has_machete = is_hopper(card) and layout.block_inputs in (None, 64, 128)
        zero_bits = 0 if is_gptq else 16 if has_machete and layout.zero_bits else layout.zero_bits
        return layout._replace(zero_bits=zero_bits).bytes(outputs, inputs)
    # The experts' kernels pad the width, and MXFP4's the hidden size too, except on Hopper.
    if served.format.is_mxfp4 and not is_hopper(card):
        return layout.bytes(*_padded(tensor, 128, 256).shape)
    if layout.scale_bits == 8:
        return layout.bytes(*_padded(tensor, 64).shape)
    width = outputs // 2 if tensor.short_name == "gate_up_proj" else math.gcd(outputs, inputs)
    if layout.block_inputs and width % layout.block_inputs:  # so its scales are repeated
        finer = math.gcd(layout.block_inputs, width)
        zero_bits = 0 if is_gptq else layout.zero_bits
        layout = layout._replace(block_inputs=finer, zero_bits=zero_bits)
    return layout.bytes(outputs, inputs)


def _padded(expert: Tensor, width_step: int, hidden_step: int = 1) -> Tensor:
    steps = [width_step * (2 if expert.short_name == "gate_up_proj" else 1), hidden_step]
    steps = steps[::-1] if expert.short_name == "down_proj" else steps
    return expert._replace(shape=tuple(map(rounded_up, expert.shape, steps)))


def encoder_bytes(served: Served, encoders: Iterable[Tensor], tp: int) -> int:
    """Each rank has a part of the matrices, in the checkpoint's format unless that spares them."""
    total, weights, family = 0, served.format, served.model.family
    for tensor in encoders:
        is_divided = tensor.role is Role.LINEAR and not family.startswith("gemma4")
        is_divided &= not _WHOLE_ENCODERS.search(tensor.name)
        is_even = weights.method == "compressed-tensors" or not math.gcd(*tensor.shape) % 64
        may_be_quantized = is_divided and is_even and family not in _UNQUANTIZED_ENCODERS
        if may_be_quantized and weights.layout and weights.quantizes_encoder(tensor.name):
            total += weights.layout.bytes(*tensor.shape) // tp
        else:
            total += 2 * tensor.size // (tp if is_divided else 1)
    return total

"""From a step to kernel launches."""

import functools
import math
from typing import Any, NamedTuple

import torch
import triton
import triton.language as tl

from roofproof.compat.devices import NeedsInterpreterError
from roofproof.compat.triton_interpreter import mended_interpreter
from roofproof.impl.attention.kernels import attend_split, merge_splits
from roofproof.impl.attention.plan import (
    HEAD_DIMS,
    LONGEST_BLOCK,
    MOST_SPLITS,
    Target,
    Tuning,
    Variant,
    default_tuning,
    plan,
)
from roofproof.spec.attention.step import Shape, Step, shape_of
from roofproof.spec.attention.validation import validate
from roofproof.spec.errors import NotCoveredError

# The interpreter runs Hopper's code path. It is slow, so the GPU that it plans for is small.
INTERPRETER = Target(capability=90, multiprocessors=2)
_INTERPRETED = not isinstance(attend_split, triton.JITFunction)


class Launch(NamedTuple):
    kernel: Any
    programs: int
    arguments: tuple[Any, ...]
    options: dict[str, int]


def step(step: Step) -> torch.Tensor:
    """Stores the step's new keys and values, and returns its output."""
    return run(step)


def run(step: Step, target: Target | None = None, tuning: Tuning | None = None) -> torch.Tensor:
    """`step`, with the launch plan open to tests and sweeps."""
    _check_covered(step, validate(step))
    device = step["qkv"].device
    output, launches = prepare(step, target or _target_of(step["qkv"]), tuning)
    with mended_interpreter() if _INTERPRETED else torch.cuda.device(device):
        for launch in launches:
            launch.kernel[(launch.programs,)](*launch.arguments, **launch.options)
    return output


def prepare(
    step: Step, target: Target, tuning: Tuning | None = None
) -> tuple[torch.Tensor, list[Launch]]:
    shape, config = shape_of(step), step["config"]
    qkv, table, batch = step["qkv"].contiguous(), step["page_table"].contiguous(), config["batch"]
    capacity = table.shape[1] * shape.page_size
    tuning = tuning or default_tuning(shape)
    variant, splits, programs = plan(shape, batch, capacity, target, tuning)
    rows = batch * shape.q_len * shape.num_q_heads
    scratch_rows = rows * splits if variant.merges else 1
    partials = qkv.new_empty((scratch_rows, shape.head_dim), dtype=torch.float32)
    statistics = qkv.new_empty((scratch_rows, 2), dtype=torch.float32)
    output = qkv.new_empty((batch, shape.q_len, shape.num_q_heads * shape.head_dim))
    attend = (
        qkv,
        step["positions"].contiguous(),
        _frequencies(shape.rope_theta or 1.0, shape.head_dim, qkv.device),
        step["k_cache"].view(torch.uint8),
        step["v_cache"].view(torch.uint8),
        step["k_scale"],
        step["v_scale"],
        table,
        step["seq_lens"].contiguous(),
        step["cache_loc"].contiguous(),
        partials,
        statistics,
        output,
        table.shape[1],
        splits,
        config["qk_scale_factor"] * config["sm_scale"] * math.log2(math.e),
        _as_constants(variant),
    )
    options = {"num_warps": tuning.warps, "num_stages": tuning.stages}
    launches = [Launch(attend_split, programs, attend, options)]
    if variant.merges:
        padded_splits = triton.next_power_of_2(splits)
        rows_each = min(16, MOST_SPLITS // padded_splits)
        tensors = (partials, statistics, qkv, step["v_scale"], output)
        merge = (*tensors, rows, splits, rows_each, padded_splits, _as_constants(variant))
        launches.append(Launch(merge_splits, triton.cdiv(rows, rows_each), merge, {"num_warps": 8}))
    return output, launches


def _check_covered(step: Step, shape: Shape) -> None:
    if shape.head_dim not in HEAD_DIMS:
        raise NotCoveredError(f"head_dim must be 64 or 128, not {shape.head_dim}")
    if shape.q_len > LONGEST_BLOCK:
        raise NotCoveredError(f"q_len must be at most {LONGEST_BLOCK}, not {shape.q_len}")
    for key in ("k_cache", "v_cache"):
        if not step[key].is_contiguous() or step[key].data_ptr() % 16:
            raise NotCoveredError(f"{key} must be contiguous and start on a multiple of 16 bytes")


@functools.cache
def _as_constants(variant: Variant) -> Variant:
    return Variant(*map(tl.constexpr, variant))


def _target_of(qkv: torch.Tensor) -> Target:
    if qkv.is_cuda:
        return _gpu(qkv.device)
    if _INTERPRETED:
        return INTERPRETER
    raise NeedsInterpreterError(
        f"the step is on {qkv.device}: move it to a GPU, or set TRITON_INTERPRET=1 before importing"
    )


@functools.cache
def _gpu(device: torch.device) -> Target:
    card = torch.cuda.get_device_properties(device)
    if card.major < 8:
        raise NotCoveredError(f"the kernel needs sm_80 or later, which the {card.name} is not")
    return Target(10 * card.major + card.minor, card.multi_processor_count)


@functools.cache
def _frequencies(theta: float, head_dim: int, device: torch.device) -> torch.Tensor:
    """Made on the CPU: a GPU's `pow` can differ in the last bit, which far positions magnify."""
    powers: torch.Tensor = theta ** (torch.arange(0, head_dim, 2, dtype=torch.float32) / head_dim)
    return powers.reciprocal().to(device)

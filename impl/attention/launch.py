"""From a step to kernel launches."""

import functools
import math
from typing import Any, NamedTuple

import torch
import triton
import triton.language as tl

from roofproof.impl.attention.counters import forget_counters, zeroed_counters
from roofproof.impl.attention.kernels import attend_split, merge_splits
from roofproof.impl.attention.plan import (
    HEAD_DIMS,
    LONGEST_BLOCK,
    MOST_SPLITS,
    Target,
    Tuning,
    Variant,
    default_tuning,
    merge_tree,
    plan,
)
from roofproof.sanitizer.devices import NeedsInterpreterError
from roofproof.sanitizer.interpreter.patched import patched_interpreter
from roofproof.spec.attention.step import Shape, Step, shape_of
from roofproof.spec.attention.validation import validate
from roofproof.spec.errors import NotCoveredError

# The interpreter runs Hopper's code path. It is slow, so the GPU that it plans for is small.
INTERPRETER = Target(capability=90, multiprocessors=2)
_INTERPRETED = type(attend_split) is not triton.JITFunction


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
    target = target or target_of(step["qkv"])
    with patched_interpreter() if _INTERPRETED else torch.cuda.device(device):
        output, launches = prepare(step, target, tuning)
        try:
            for launch in launches:
                launch.kernel[(launch.programs,)](*launch.arguments, **launch.options)
        except BaseException:
            forget_counters()
            raise
    return output


def prepare(
    step: Step, target: Target, tuning: Tuning | None = None
) -> tuple[torch.Tensor, list[Launch]]:
    shape, config = shape_of(step), step["config"]
    qkv, table, batch = step["qkv"].contiguous(), step["page_table"].contiguous(), config["batch"]
    capacity = table.shape[1] * shape.page_size
    tuning = tuning or default_tuning(shape)
    variant, splits, programs = plan(shape, batch, capacity, target, tuning)
    fan_in, merges = merge_tree(splits, tuning.fan_in)
    rows = batch * shape.q_len * shape.num_q_heads
    scratch_rows = rows * (splits + merges - 1) if variant.merges else 1
    partials = qkv.new_empty((scratch_rows, shape.head_dim), dtype=torch.float16)
    lses = qkv.new_empty(scratch_rows, dtype=torch.float32)
    counts_arrivals = variant.merges and not variant.second_launch
    seq_lens = step["seq_lens"].contiguous()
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
        seq_lens,
        step["cache_loc"].contiguous(),
        partials,
        lses,
        zeroed_counters(qkv, programs // splits * merges) if counts_arrivals else None,
        output,
        table.shape[1],
        splits,
        fan_in,
        rows,
        merges,
        config["qk_scale_factor"] * config["sm_scale"] * math.log2(math.e),
        _as_constants(variant),
    )
    options = {"num_warps": tuning.warps, "num_stages": tuning.stages}
    launches = [Launch(attend_split, programs, attend, options)]
    if variant.second_launch:
        at_once = min(triton.next_power_of_2(splits), MOST_SPLITS)
        rows_each = min(16, MOST_SPLITS // at_once)
        tensors = (partials, lses, qkv, step["v_scale"], seq_lens, output)
        merge = (*tensors, rows, splits, rows_each, at_once, _as_constants(variant))
        mergers = batch * triton.cdiv(rows // batch, rows_each)
        launches.append(Launch(merge_splits, mergers, merge, {"num_warps": 8}))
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


def target_of(qkv: torch.Tensor) -> Target:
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

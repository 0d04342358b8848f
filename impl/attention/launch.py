"""From a step to kernel launches."""

import functools
import math
from typing import Any, NamedTuple

import torch
import triton
import triton.language as tl

from roofproof.impl.attention.counters import forget_counters, zeroed_counters
from roofproof.impl.attention.kernels import attend_split, merge_splits
from roofproof.impl.attention.plan import HEAD_DIMS, LONGEST_BLOCK, Plan, plan
from roofproof.impl.attention.tensors import Scalars, Tensors
from roofproof.impl.attention.tuning import Target, Tuning, Workload, default_tuning
from roofproof.sanitizer.devices import NeedsInterpreterError
from roofproof.sanitizer.interpreter.patched import patched_interpreter
from roofproof.spec.arguments import suggestion
from roofproof.spec.attention.step import Shape, Step, shape_of
from roofproof.spec.attention.validation import validate
from roofproof.spec.errors import BadInputError, NotCoveredError

# The interpreter runs Hopper's code path. It is slow, so the GPU that it plans for is small.
INTERPRETER = Target(capability=90, multiprocessors=2)
_INTERPRETED = type(attend_split) is not triton.JITFunction


class Launch(NamedTuple):
    kernel: Any
    grid: tuple[int, ...]
    arguments: tuple[Any, ...]
    options: dict[str, int]


def step(step: Step, target: Target | None = None, **settings: Any) -> torch.Tensor:
    """Stores the step's new keys and values, and returns its output.

    `settings` are fields of `Tuning`. `target` is the GPU to plan for, by default the step's own.
    """
    _check_covered(step, validate(step))
    chosen = planned(step, target, **settings)
    with patched_interpreter() if _INTERPRETED else torch.cuda.device(step["qkv"].device):
        output, launches = prepare(step, chosen)
        try:
            for launch in launches:
                launch.kernel[launch.grid](*launch.arguments, **launch.options)
        except BaseException:
            forget_counters()
            raise
    return output


def tuned(step: Step, target: Target | None = None, **settings: Any) -> Tuning:
    for name in settings:
        if name not in Tuning._fields:
            raise BadInputError(f"{name} is no setting; {suggestion(name, Tuning._fields)}")
    if settings.get("gluon") and settings.get("launches") == 1:
        raise BadInputError("the Gluon kernel needs the second launch")
    target = target or _target_of(step["qkv"])
    default = default_tuning(_workload(step), target, gluon=settings.pop("gluon", False))
    return default._replace(**settings)


def planned(step: Step, target: Target | None = None, **settings: Any) -> Plan:
    target = target or _target_of(step["qkv"])
    return plan(_workload(step), target, tuned(step, target, **settings))


def prepare(step: Step, chosen: Plan) -> tuple[torch.Tensor, list[Launch]]:
    work, config = _workload(step), step["config"]
    rope_rows = triton.next_power_of_2(work.capacity) if chosen.variant.rope_table else 0
    tensors = _tensors(step, chosen.splits, rope_rows)
    score_scale = config["qk_scale_factor"] * config["sm_scale"] * math.log2(math.e)
    table_stride = tensors.page_table.shape[1]
    scalars = Scalars(chosen.splits, table_stride, rope_rows, score_scale)
    V, S, M = map(_as_constants, (chosen.variant, chosen.split, chosen.merge))
    grid, options = (chosen.blocks, chosen.splits), dict(chosen.split_options)

    if chosen.launches == 1:
        counters = zeroed_counters(tensors.qkv, chosen.blocks)
        only = Launch(attend_split, grid, (tensors, *scalars, V, S, counters, M), options)
        return tensors.output, [only]
    if chosen.in_gluon:
        from roofproof.impl.attention.hopper import kernel  # Gluon is experimental in Triton

        arguments = (tensors, chosen.splits, table_stride, score_scale, V, S, chosen.stages)
        first = Launch(kernel.attend_split, grid, arguments, options)
    else:
        first = Launch(attend_split, grid, (tensors, *scalars, V, S, None, None), options)
    heads = work.batch * work.shape.num_kv_heads
    mergers = heads * triton.cdiv(work.rows_per_head, chosen.merge.rows)
    merge_options = {"num_warps": chosen.merge_warps}
    if chosen.variant.overlaps:
        merge_options["launch_pdl"] = True
    merge = Launch(merge_splits, (mergers,), (tensors, *scalars, V, M), merge_options)
    return tensors.output, [first, merge]


def _workload(step: Step) -> Workload:
    shape = shape_of(step)
    batch, pages = step["page_table"].shape
    return Workload(shape, batch, pages * shape.page_size)


def _tensors(step: Step, splits: int, rope_rows: int) -> Tensors:
    shape, qkv = shape_of(step), step["qkv"].contiguous()
    slots = len(qkv) * shape.q_len * shape.num_q_heads * splits
    return Tensors(
        qkv=qkv,
        positions=step["positions"].contiguous(),
        rope=_rope(shape.rope_theta or 1.0, shape.head_dim, rope_rows, qkv.device),
        k_cache=step["k_cache"].view(torch.uint8),
        v_cache=step["v_cache"].view(torch.uint8),
        k_scale=step["k_scale"],
        v_scale=step["v_scale"],
        page_table=step["page_table"].contiguous(),
        seq_lens=step["seq_lens"].contiguous(),
        cache_loc=step["cache_loc"].contiguous(),
        partials=qkv.new_empty((slots, shape.head_dim), dtype=torch.float16),
        lses=qkv.new_empty(slots, dtype=torch.float32),
        output=qkv.new_empty((len(qkv), shape.q_len, shape.num_q_heads * shape.head_dim)),
    )


def _check_covered(step: Step, shape: Shape) -> None:
    if shape.head_dim not in HEAD_DIMS:
        raise NotCoveredError(f"head_dim must be 64 or 128, not {shape.head_dim}")
    if shape.q_len > LONGEST_BLOCK:
        raise NotCoveredError(f"q_len must be at most {LONGEST_BLOCK}, not {shape.q_len}")
    for key in ("k_cache", "v_cache"):
        if not step[key].is_contiguous() or step[key].data_ptr() % 16:
            raise NotCoveredError(f"{key} must be contiguous and start on a multiple of 16 bytes")


@functools.lru_cache(maxsize=None, typed=True)
def _as_constants(fields: Any) -> Any:
    return type(fields)(*map(tl.constexpr, fields))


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
def _rope(theta: float, head_dim: int, rows: int, device: torch.device) -> torch.Tensor:
    """The frequencies, and then the cosines and sines of each of the first `rows` positions.

    Made on the CPU: a GPU's `pow` can differ in the last bit, which far positions magnify.
    """
    powers: torch.Tensor = theta ** (torch.arange(0, head_dim, 2, dtype=torch.float32) / head_dim)
    frequencies = powers.reciprocal()
    angles = torch.arange(rows, dtype=torch.float32)[:, None] * frequencies
    table = torch.cat([angles.cos(), angles.sin()], 1)
    return torch.cat([frequencies, table.flatten()]).to(device)

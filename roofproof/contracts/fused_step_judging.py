"""What the kernel laws share: making a step, and judging its output."""

import math
from collections.abc import Callable
from typing import TYPE_CHECKING

import torch

from roofproof.contracts import attention_judging
from roofproof.harness.errors import InexactError, ViolationError
from roofproof.properties.strategies.generator import lay_out, make_step
from roofproof.properties.strategies.problems import PRODUCTION_POOL
from roofproof.properties.strategies.scenarios import Scenario
from roofproof.sanitizer.torch_memory import untouched
from roofproof.spec.attention import bound, reference
from roofproof.spec.attention.step import E4M3, Shape, Step, pool_rows, read_rows, to_e4m3

if TYPE_CHECKING:  # the contract judges with this module
    from roofproof.contracts.fused_step import KernelSubject

POOLS = ("k_cache", "v_cache")
ATTENTION_REFERENCE = attention_judging.ATTENTION_REFERENCE
RERUN_TOLERANCE = attention_judging.RERUN_TOLERANCE
NAN_BYTE = 0x7F
_WIDEST_TABLE = 8192  # with pages of one token, more room would take gigabytes


def make_scenario(scenario: Scenario, device: str = "cpu") -> Step:
    options = dict(scenario)
    return make_step(Shape(**options.pop("shape")), **options, device=device)


def step_for(kernel: "KernelSubject", scenario: Scenario) -> Step:
    kernel.require_shape(Shape(**scenario["shape"]))
    return make_scenario(scenario, kernel.settings.device)


def cached_rows(step: Step, request: int) -> torch.Tensor:
    return pool_rows(step, request, 0, int(step["seq_lens"][request]))


def assert_close(got: torch.Tensor, want: torch.Tensor, tolerance: float, what: str) -> None:
    if problem := bound.mismatch(got, want, tolerance):
        if (got.shape, got.dtype) != (want.shape, want.dtype):
            raise ViolationError(f"{what} {problem}")
        raise InexactError(f"{what} {problem}", float(bound.row_errors(got, want).max()))


def assert_within_bound(
    step: Step,
    output: torch.Tensor,
    what: str = "the output",
    tolerance: Callable[[Step], float] = bound.output_tolerance,
) -> None:
    """The reference attends the entries that the kernel itself stored in `step`."""
    want = reference.attend(step).bfloat16()
    if not want.isfinite().all():
        raise ViolationError("the kernel left NaN in the rows that it should have stored")
    assert_close(output, want, tolerance(step), what)


def assert_step_within_bounds(kernel: "KernelSubject", step: Step) -> None:
    """Runs the step, and judges what it stores and what it returns."""
    wanted = reference.new_entries(step)
    output = kernel(step)
    assert_stored(step, wanted)
    assert_within_bound(step, output)


def assert_stored(step: Step, wanted: tuple[torch.Tensor, torch.Tensor]) -> None:
    for name, want in zip(POOLS, wanted, strict=True):
        got, rounded = read_rows(step[name], step["cache_loc"]), to_e4m3(want).float()
        assert_close(got, rounded, bound.STORED_TOLERANCE, f"what is stored in {name}")


def add_margins(step: Step, fill: int) -> list[torch.Tensor]:
    """Puts a page of `fill` on each side of each pool, and returns the padded pools."""
    wholes = []
    for name in POOLS:
        pool = step[name].view(torch.uint8)
        margin = torch.full_like(pool[:1], fill)
        wholes.append(torch.cat([margin, pool, margin]))
        step[name] = wholes[-1][1:-1].view(E4M3)
    return wholes


def production_step(shape: Shape, batch: int, length: int, room: int) -> Step:
    """Its indices are real, and its pages end a pool of production size. All else is zero."""
    each = -(-(length + shape.q_len) // shape.page_size)
    entry = (shape.page_size, shape.num_kv_heads, shape.head_dim)
    pages = max(-(-PRODUCTION_POOL // math.prod(entry)), each * batch)
    own = torch.arange(pages - each * batch, pages).view(batch, each)
    step = make_step(shape, [0]) | lay_out(shape, [length] * batch, own)
    spare = max(0, min(room // shape.page_size, _WIDEST_TABLE) - each)
    step["page_table"] = torch.nn.functional.pad(step["page_table"], (0, spare), value=-1)
    step["config"]["kv_scale"] = 1.0
    step["qkv"] = untouched((batch, shape.q_len, shape.qkv_width), torch.bfloat16)
    return step | {name: untouched((pages, *entry), E4M3) for name in POOLS}


def refill(step: Step, contents: Step) -> None:
    """Overwrites a step's tensors where they lie, as a server does between replays."""
    for key, tensor in step.items():
        if isinstance(tensor, torch.Tensor):
            tensor.copy_(contents[key])

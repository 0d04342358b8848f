"""One shape's tensors under each of the three contracts: how to call, judge and refresh them."""

import abc
import hashlib
import itertools
import math
from collections.abc import Sequence
from typing import Any, Self

import psutil
import torch
from torch import Tensor

from roofproof.contracts.attention import AttentionSubject
from roofproof.contracts.attention_judging import assert_answer_within_bound
from roofproof.contracts.device import DeviceSubject
from roofproof.contracts.fused_step import POOLS, KernelSubject, PagedKernelSubject
from roofproof.contracts.fused_step_judging import assert_stored, assert_within_bound
from roofproof.contracts.shapes import NamedShape
from roofproof.harness.errors import DeclinedError
from roofproof.properties.strategies.generator import lay_out, make_step
from roofproof.properties.strategies.problems import large_problem
from roofproof.properties.strategies.ragged import Workload, declared_by
from roofproof.sanitizer.torch_memory import untouched
from roofproof.spec.attention import floor, reference
from roofproof.spec.attention.problem import FORMATS, Problem, as_bits
from roofproof.spec.attention.step import Shape, Step, shape_of
from roofproof.spec.attention.supports import Supports
from roofproof.spec.errors import BadInputError

_MUSE = Shape()
_REFERENCE_BYTES_PER_SCORE = 16  # it holds four fp32 copies of a request's scores


class Inputs(abc.ABC):
    @abc.abstractmethod
    def call(self, kernel: Any) -> Any:
        """The kernel's bare function on these very tensors, with nothing else to time."""

    @abc.abstractmethod
    def judge(self, kernel: Any, output: Any) -> None:
        """Raises ViolationError unless `output` is right for the present contents."""

    @abc.abstractmethod
    def problem(self) -> Problem:
        """The attention alone. It shares the caches."""

    @abc.abstractmethod
    def selected(self, requests: Sequence[int], copies: Sequence[int] = ()) -> Self:
        """A batch of these requests. With `copies`, the pool is made that many times larger, and
        each request moves to that copy of it. Only the first copy is filled."""

    @property
    @abc.abstractmethod
    def rows(self) -> Sequence[tuple[Tensor, Sequence[int]]]:
        """The queries and the page table, with the row at which each request starts."""

    @property
    @abc.abstractmethod
    def _caches(self) -> Sequence[Tensor]: ...

    def output_of(self, output: Any, requests: Sequence[int]) -> Any:
        """Those requests' rows. Anything malformed is left for `judge` to report."""
        queries, starts = self.rows[0]
        ends = [*starts[1:], len(queries)]
        kept = [row for request in requests for row in range(starts[request], ends[request])]
        if isinstance(output, tuple | list):
            return tuple(self.output_of(each, requests) for each in output)
        has_rows = isinstance(output, Tensor) and output.shape[:1] == queries.shape[:1]
        return output[kept] if has_rows else output

    def require_covered_by(self, kernel: Any) -> None:  # noqa: B027 - a step takes no declaration
        """Raises DeclinedError if another kernel does not declare what this shape needs."""

    def work(self) -> floor.Work:
        return floor.attention_work(self.problem())

    def refresh(self) -> None:
        """New queries, and new signs in the caches' columns, so that no earlier result holds."""
        self.rows[0][0].normal_()
        for bits in map(as_bits, self._caches):
            flipped = torch.randint(2, bits.shape[2:], device=bits.device)
            bits ^= (flipped << (8 * bits.itemsize - 1)).to(bits.dtype)


class StepInputs(Inputs):
    def __init__(self, step: Step) -> None:
        self.step = step

    def call(self, kernel: KernelSubject) -> Any:
        return kernel.target(self.step)

    def judge(self, kernel: KernelSubject, output: Any) -> None:
        shape, batch = shape_of(self.step), len(self.step["qkv"])
        checked = kernel.checked(output, (batch, shape.q_len, shape.num_q_heads * shape.head_dim))
        assert_stored(self.step, reference.new_entries(self.step))
        assert_within_bound(self.step, checked)

    def problem(self) -> Problem:
        reference.store(self.step)
        return reference.problem_of(self.step, reference.scaled_queries(self.step).bfloat16())

    def selected(self, requests: Sequence[int], copies: Sequence[int] = ()) -> Self:
        step, chosen = self.step, [*requests]
        table, *caches = _moved(step["page_table"][chosen], self._caches, copies)
        laid = lay_out(shape_of(step), step["seq_lens"][chosen].tolist(), table)
        laid |= {"config": step["config"] | laid["config"], "qkv": step["qkv"][chosen]}
        return type(self)(step | laid | dict(zip(POOLS, caches, strict=True)))

    @property
    def rows(self) -> Sequence[tuple[Tensor, Sequence[int]]]:
        return [(self.step[key], range(len(self.step[key]))) for key in ("qkv", "page_table")]

    @property
    def _caches(self) -> Sequence[Tensor]:
        return [self.step[name] for name in POOLS]

    def work(self) -> floor.Work:
        return floor.work(shape_of(self.step), self.step["seq_lens"].tolist())


class PagedInputs(StepInputs):
    """The reference does the rest of the step, outside the call."""

    def __init__(self, step: Step) -> None:
        super().__init__(step)
        self._problem = super().problem()
        self._queries = self._problem.q.unflatten(0, step["qkv"].shape[:2])

    def call(self, kernel: Any) -> Any:
        return kernel.bare_attention(self._queries, self._problem)

    def judge(self, kernel: KernelSubject, output: Any) -> None:
        attended = kernel.checked(output, tuple(self._queries.shape))
        assert_within_bound(self.step, reference.gated(self.step, attended.float()).bfloat16())

    @property
    def rows(self) -> Sequence[tuple[Tensor, Sequence[int]]]:
        return [(self._queries, range(len(self._queries))), super().rows[1]]

    def work(self) -> floor.Work:
        return floor.attention_work(self._problem)

    def refresh(self) -> None:
        super().refresh()
        self.step["qkv"].normal_()
        self._problem.q.copy_(self.problem().q)


class AttentionInputs(Inputs):
    def __init__(self, problem: Problem, shape: NamedShape) -> None:
        self._problem, self._shape = problem, shape

    def require_covered_by(self, kernel: AttentionSubject) -> None:
        declared_workload(self._shape, kernel.supports)

    def call(self, kernel: AttentionSubject) -> Any:
        return kernel.bare(self._problem)

    def judge(self, kernel: AttentionSubject, output: Any) -> None:
        answer = kernel.answer(self._problem, output)
        assert_answer_within_bound(self._problem, answer, dict(kernel.supports.rounds))

    def problem(self) -> Problem:
        return self._problem

    def selected(self, requests: Sequence[int], copies: Sequence[int] = ()) -> Self:
        old, chosen = self._problem, [*requests]
        table, keys, values = _moved(old.page_table[chosen], self._caches, copies)
        starts = [0, *itertools.accumulate(old.cu_seqlens_q.diff()[chosen].tolist())]
        problem = old._replace(
            q=self.output_of(old.q, chosen),
            k_cache=keys,
            v_cache=values,
            page_table=table,
            kv_lens=old.kv_lens[chosen],
            cu_seqlens_q=old.cu_seqlens_q.new_tensor(starts),
        )
        return type(self)(problem, self._shape)

    @property
    def rows(self) -> Sequence[tuple[Tensor, Sequence[int]]]:
        q, _, _, table, _, starts = self._problem[:6]
        return [(q, starts[:-1].tolist()), (table, range(len(table)))]

    @property
    def _caches(self) -> Sequence[Tensor]:
        return self._problem[1:3]


def _moved(table: Tensor, caches: Sequence[Tensor], copies: Sequence[int]) -> list[Tensor]:
    """The table and the caches of a pool that is larger, with the same strides."""
    if not any(copies):
        return [table, *caches]
    pages, times, storages, enlarged = len(caches[0]), 1 + max(copies), {}, []
    for cache in caches:
        old = cache.untyped_storage()
        if old.data_ptr() not in storages:
            new = storages[old.data_ptr()] = untouched([times * old.nbytes()], torch.uint8)
            new[: old.nbytes()] = new.new_empty(0).set_(old)
        flat, sizes = storages[old.data_ptr()].view(cache.dtype), (times * pages, *cache.shape[1:])
        enlarged.append(flat.as_strided(sizes, cache.stride(), cache.storage_offset()))
    return [table + pages * table.new_tensor(copies)[:, None], *enlarged]


def resolved(shape: NamedShape, kernel: DeviceSubject) -> NamedShape:
    """What the shape leaves open is Muse Spark's, or else the first that the kernel declares."""
    declared = kernel.supports if isinstance(kernel, AttentionSubject) else None
    if not declared:
        head_dim, page_size = shape.head_dim or _MUSE.head_dim, shape.page_size or _MUSE.page_size
        return shape._replace(head_dim=head_dim, page_size=page_size, cache="e4m3")
    asked = shape.head_dim or _MUSE.head_dim
    fitting = [pair for pair in declared.head_dims if pair[0] == asked]
    head_dim, value_dim = (
        fitting or [(asked, asked)] * bool(shape.head_dim) or declared.head_dims
    )[0]
    is_latent = declared.latent_choices((head_dim, shape.value_dim or value_dim))[0]
    return shape._replace(
        head_dim=head_dim,
        value_dim=shape.value_dim or value_dim,
        page_size=shape.page_size or _preferred(_MUSE.page_size, declared.page_sizes),
        cache=shape.cache or _preferred("e4m3", declared.cache),
        layout=shape.layout or ("latent" if is_latent else "contiguous"),
        num_kv_heads=1 if is_latent or shape.layout == "latent" else shape.num_kv_heads,
        rope_theta=0.0,
    )


def _preferred(wanted: Any, declared: Sequence[Any]) -> Any:
    return wanted if wanted in declared else declared[0]


def fingerprint(shape: NamedShape, kernel: DeviceSubject) -> str:
    """Two results are compared only if they have the same one."""
    text = repr((type(kernel).__name__, *resolved(shape, kernel)[1:]))
    return hashlib.sha256(text.encode()).hexdigest()[:12]


def inputs_for(shape: NamedShape, kernel: DeviceSubject, *, edges: bool = False) -> Inputs:
    shape, device = resolved(shape, kernel), kernel.settings.device
    _check_it_fits(shape, device)
    if isinstance(kernel, AttentionSubject):
        workload = declared_workload(shape, kernel.supports)
        return AttentionInputs(large_problem(workload, device), shape)
    step = step_for(shape, device, edges=edges)
    return PagedInputs(step) if isinstance(kernel, PagedKernelSubject) else StepInputs(step)


def step_for(shape: NamedShape, device: str, *, edges: bool = False) -> Step:
    """With `edges`, keys on both sides of the window's end show a token too many or too few."""
    given = {key: size for key in Shape._fields[1:] if (size := getattr(shape, key))}
    distribution = ("edges" if edges else "soft") if shape.window else "coherent"
    sizes = Shape(shape.q_lens[0], **given)
    return make_step(
        sizes, shape.contexts, room=shape.room, distribution=distribution, device=device
    )


def declared_workload(shape: NamedShape, supports: Supports) -> Workload:
    """Raises DeclinedError for a resolved shape that the kernel does not declare."""
    workload = Workload(
        q_lens=[*shape.q_lens],
        lengths=[old + new for old, new in zip(shape.contexts, shape.q_lens, strict=True)],
        kv_heads=shape.num_kv_heads,
        group=shape.num_q_heads // shape.num_kv_heads,
        key_size=shape.head_dim,
        value_size=shape.value_dim,
        room=max(0, shape.room - max(shape.contexts)),
        **{key: getattr(shape, key) for key in ("page_size", "cache", "layout", "window")},
        **{key: getattr(shape, key) for key in ("softcap", "alibi", "sinks")},
    )
    if not workload.is_covered_by(supports):
        lacking = [each for each in workload.needs() if each not in declared_by(supports)]
        is_long = max(shape.q_lens) > (supports.max_q_len or math.inf)
        lacking += [f"q_len {max(shape.q_lens)}"] * is_long
        raise DeclinedError(f"it does not declare {', '.join(lacking) or 'this layout'}")
    return workload


def _check_it_fits(shape: NamedShape, device: str) -> None:
    longest = max(shape.room, *shape.contexts) + max(shape.q_lens) + shape.page_size
    entry = shape.num_kv_heads * (shape.head_dim + (shape.value_dim or shape.head_dim))
    caches = len(shape.contexts) * longest * entry * FORMATS[shape.cache].itemsize
    scores = max(shape.q_lens) * shape.num_q_heads * min(longest, shape.window or longest)
    needed = caches + _REFERENCE_BYTES_PER_SCORE * (scores + longest * entry)
    there = torch.cuda.mem_get_info()[1] if device == "cuda" else psutil.virtual_memory().total
    if needed > there:
        raise BadInputError(
            f"the shape {shape.name} and its reference need {needed / 1e9:,.0f} GB, and the "
            f"{'GPU' if device == 'cuda' else 'machine'} has {there / 1e9:,.0f} GB"
        )

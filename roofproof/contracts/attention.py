"""An attention kernel in the engines' contract: for the laws, `cost` and `bench`."""

import dataclasses
import difflib
import functools
import inspect
import itertools
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, Self

import torch

from roofproof.contracts.attention_judging import assert_answer_within_bound
from roofproof.contracts.device import LARGEST_SAVED_POOL
from roofproof.contracts.kernel import RowsByRequest
from roofproof.contracts.paged import PagedContract, PagedInputs, named_sizes, spread_over_copies
from roofproof.contracts.shapes import GivenShape, NamedShape
from roofproof.harness.errors import DeclinedError, ViolationError, require
from roofproof.harness.settings import Example
from roofproof.properties.strategies.problems import large_problem
from roofproof.properties.strategies.ragged import Workload, declared_by
from roofproof.sanitizer.torch_memory import poisoned_allocations
from roofproof.spec.attention import floor
from roofproof.spec.attention.problem import Attended, Problem, copy_problem
from roofproof.spec.attention.step import Shape
from roofproof.spec.attention.storage import save_problem
from roofproof.spec.attention.supports import (
    CACHES,
    EIGHT_BIT,
    FEATURES,
    KEYWORDS,
    Supports,
    read_supports,
)
from roofproof.spec.errors import BadInputError

_SCALES = ("k_scale", "v_scale")
_MUSE = Shape()


class AttentionInputs(PagedInputs):
    def __init__(self, problem: Problem, shape: NamedShape) -> None:
        self.problem = problem
        self.shape = shape

    @property
    def rows(self) -> RowsByRequest:
        table = self.problem.page_table
        starts = self.problem.cu_seqlens_q[:-1].tolist()
        return [(self.problem.q, starts), (table, range(len(table)))]

    @property
    def caches(self) -> list[torch.Tensor]:
        return [self.problem.k_cache, self.problem.v_cache]

    def work(self) -> floor.Work:
        return floor.attention_work(self.problem)

    def attention_problem(self) -> Problem:
        return self.problem

    def selected(self, requests: Sequence[int], copies: Sequence[int] = ()) -> Self:
        old, chosen = self.problem, list(requests)
        table, (keys, values) = spread_over_copies(old.page_table[chosen], self.caches, copies)
        q_lens = old.cu_seqlens_q.diff()[chosen].tolist()
        problem = old._replace(
            q=self.rows_of(old.q, chosen),
            k_cache=keys,
            v_cache=values,
            page_table=table,
            kv_lens=old.kv_lens[chosen],
            cu_seqlens_q=old.cu_seqlens_q.new_tensor([0, *itertools.accumulate(q_lens)]),
        )
        return type(self)(problem, self.shape)


@dataclasses.dataclass
class AttentionSubject(PagedContract):
    """A paged attention kernel, which declares what it supports."""

    fingerprint_name = "AttentionSubject"

    def __post_init__(self) -> None:
        try:
            _check_spelling(self.target)
            supports = read_supports(getattr(self.target, "supports", {}))
            _check_signature(self.target, supports)
        except BadInputError as error:
            raise BadInputError(f"{self.name}: {error}") from None
        self.settings = dataclasses.replace(self.settings, supports=supports)

    @property
    def supports(self) -> Supports:
        return self.settings.supports

    def lacks(self, need: str) -> str | None:
        if need in FEATURES and need not in self.supports.features:
            return f"{self.name} has no {need}"
        if need == "prefill" and self.supports.max_q_len == 1:
            return f"{self.name} has no prefill"
        if need == "bf16" and not self.supports.keeps_the_range_of_bf16:
            return f"{self.name} has no bf16 cache and scores"
        if need == "poison" and self.supports.unused_rows == "zero":
            return "it declares that unused rows are zero"
        if need == "shapes" and not self.settings.shapes:
            return "it was given no shape, by --shapes or --model"
        return super().lacks(need)

    def undeclared(self) -> list[str]:
        supports = self.supports
        missing = [each for each in FEATURES if each not in supports.features]
        missing += [f"{each} cache" for each in CACHES if each not in supports.cache]
        if supports.max_q_len:
            missing.append(f"q_len over {supports.max_q_len}")
        return missing

    def declared(self, examples: Iterable[Example]) -> dict[str, bool]:
        met: set[str] = set()
        for example in (each for each in examples if "workload" in each):
            met.update(Workload(**example["workload"]).needs(), ["lse"])
            if "company" in example:
                met.add("batch_invariant")
        return {name: name in met for name in declared_by(self.supports)}

    def sizes_of(self, example: Example) -> dict[str, int]:
        if "workload" not in example:
            return {}
        w = Workload(**example["workload"])
        return named_sizes(max(w.lengths), max(w.q_lens), len(w.lengths), w.group, w.kv_heads)

    def work_of(self, example: Example) -> float:
        drawn = example.get("workload", {})
        return Workload(**drawn).work if drawn.keys() == {*Workload._fields} else 1

    def declines_everything(self) -> bool:
        return False  # the run fails anyway if no example of any law held

    def workload(self, drawn: Example) -> Workload:
        """A saved or simplified example may lie outside what the kernel declares."""
        require(drawn.keys() == {*Workload._fields}, "it is no workload")
        workload = Workload(**drawn)
        require(workload.is_covered_by(self.supports), f"{self.name} does not declare it")
        return workload

    def given_shapes(self) -> list[GivenShape]:
        """A model's layer may have several forms under one name. Those that the kernel declares
        are kept, or else the first."""
        forms = defaultdict[tuple[str | None, str], list[GivenShape]](list)
        for given in self.settings.shapes:
            forms[given.model, given.shape.name].append(given)
        kept = []
        for own in forms.values():
            workloads = [workload_of(self.resolved(each.shape)) for each in own]
            pairs = zip(own, workloads, strict=True)
            kept += [each for each, w in pairs if w.is_covered_by(self.supports)] or own[:1]
        return kept

    def __call__(self, problem: Problem) -> Attended:
        """Runs on a copy."""
        with poisoned_allocations():
            return self.in_place(copy_problem(problem))

    def in_place(self, problem: Problem) -> Attended:
        self.remember(problem)
        return self.answer(problem, self.unchecked(problem))

    def answer(self, problem: Problem, result: Any) -> Attended:
        """What the kernel returned, if it has the form that the contract asks for."""
        rows, lse = tuple(problem.q.shape[:2]), None
        is_a_pair = isinstance(result, tuple | list) and len(result) == 2
        if is_a_pair != ("lse" in self.supports.features):
            does = "returned a pair, and does not declare" if is_a_pair else "declares"
            raise ViolationError(
                f'{self.name} {does} "lse", which means that it returns (out, lse)'
            )
        if is_a_pair:
            result, lse = result[0], self.checked(result[1], rows, torch.float32, ", as its lse")
        out = self.checked(result, (*rows, problem.v_cache.shape[-1]), problem.q.dtype)
        return Attended(out, lse)

    def unchecked(self, problem: Problem) -> Any:
        return self.call(self.name, lambda: self.bare(problem))

    def bare(self, problem: Problem) -> Any:
        """With no guard around it."""
        names = _keywords(self.supports, is_scaled=problem.k_scale is not None)
        return self.target(*problem[:6], **{name: getattr(problem, name) for name in names})

    def remember(self, problem: Problem) -> None:
        """A failure is saved with the last problem that is small enough. It is kept on the CPU,
        since nothing can be read from a GPU after a fault."""
        if problem.k_cache.numel() <= LARGEST_SAVED_POOL:
            saved = functools.partial(save_problem, copy_problem(problem, "cpu"))
            self.attachments = {"problem.safetensors": saved}

    # For `cost` and `bench`.

    @classmethod
    def read_shape(cls, name: str, keys: Mapping[str, Any]) -> NamedShape:
        shape = super().read_shape(name, keys)
        if shape.rope_theta:
            raise BadInputError(
                "rope_theta is only for a kernel given with --kernel or --paged-kernel"
            )
        return shape

    def resolved(self, shape: NamedShape) -> NamedShape:
        """What the shape leaves open is Muse Spark's, or else the first that is declared."""
        supports = self.supports
        head_dim, value_dim = self._head_dims_for(shape)
        value_dim = shape.value_dim or value_dim
        is_latent = supports.latent_choices((head_dim, value_dim))[0]
        return shape._replace(
            head_dim=head_dim,
            value_dim=value_dim,
            page_size=shape.page_size or _preferred(_MUSE.page_size, supports.page_sizes),
            cache=shape.cache or _preferred("e4m3", supports.cache),
            layout=shape.layout or ("latent" if is_latent else "contiguous"),
            num_kv_heads=1 if is_latent or shape.layout == "latent" else shape.num_kv_heads,
            rope_theta=0.0,
        )

    def _head_dims_for(self, shape: NamedShape) -> tuple[int, int]:
        wanted = shape.head_dim or _MUSE.head_dim
        for head_dim, value_dim in self.supports.head_dims:
            if head_dim == wanted:
                return head_dim, value_dim
        if shape.head_dim:
            return wanted, wanted  # so the shape will be declined
        return self.supports.head_dims[0]

    def build_inputs(self, shape: NamedShape, *, edges: bool) -> AttentionInputs:
        workload = _declared_workload(shape, self.supports)
        return AttentionInputs(large_problem(workload, self.settings.device), shape)

    def require_covers(self, inputs: AttentionInputs) -> None:
        _declared_workload(inputs.shape, self.supports)

    def call_on(self, inputs: AttentionInputs) -> Any:
        return self.bare(inputs.problem)

    def judge_output(self, inputs: AttentionInputs, output: Any) -> None:
        answer = self.answer(inputs.problem, output)
        assert_answer_within_bound(inputs.problem, answer, dict(self.supports.rounds))


def _preferred(wanted: Any, declared: Sequence[Any]) -> Any:
    return wanted if wanted in declared else declared[0]


def workload_of(shape: NamedShape) -> Workload:
    """Of a resolved shape."""
    return Workload(
        q_lens=list(shape.q_lens),
        lengths=[old + new for old, new in zip(shape.contexts, shape.q_lens, strict=True)],
        kv_heads=shape.num_kv_heads,
        group=shape.num_q_heads // shape.num_kv_heads,
        key_size=shape.head_dim,
        value_size=shape.value_dim,
        room=max(0, shape.room - max(shape.contexts)),
        page_size=shape.page_size,
        cache=shape.cache,
        layout=shape.layout,
        window=shape.window,
        softcap=shape.softcap,
        alibi=shape.alibi,
        sinks=shape.sinks,
        sm_factor=shape.sm_scale * shape.head_dim**0.5 or 1.0,
    )


def shape_of(name: str, w: Workload) -> NamedShape:
    return NamedShape(
        name,
        contexts=tuple(length - new for new, length in zip(w.q_lens, w.lengths, strict=True)),
        q_lens=tuple(w.q_lens),
        num_q_heads=w.heads,
        num_kv_heads=w.kv_heads,
        head_dim=w.key_size,
        value_dim=w.value_size,
        page_size=w.page_size,
        cache=w.cache,
        layout=w.layout,
        window=w.window,
        softcap=w.softcap,
        alibi=w.alibi,
        sinks=w.sinks,
        sm_scale=w.sm_scale,
    )


def _declared_workload(shape: NamedShape, supports: Supports) -> Workload:
    """Raises DeclinedError for a resolved shape that the kernel does not declare."""
    workload = workload_of(shape)
    if workload.is_covered_by(supports):
        return workload
    lacking = [each for each in workload.needs() if each not in declared_by(supports)]
    if supports.max_q_len and max(shape.q_lens) > supports.max_q_len:
        lacking.append(f"q_len {max(shape.q_lens)}")
    raise DeclinedError(f"it does not declare {', '.join(lacking) or 'this layout'}")


def _keywords(supports: Supports, *, is_scaled: bool) -> list[str]:
    keywords = ["sm_scale"]
    if is_scaled:
        keywords += _SCALES
    keywords += [keyword for feature, keyword in KEYWORDS.items() if feature in supports.features]
    return keywords


def _check_spelling(kernel: Any) -> None:
    near = difflib.get_close_matches("supports", getattr(kernel, "__dict__", ()), 1, 0.8)
    if near and not hasattr(kernel, "supports"):
        raise BadInputError(f"it has the attribute {near[0]}; did you mean supports?")


def _check_signature(kernel: Any, supports: Supports) -> None:
    try:
        signature = inspect.signature(kernel, follow_wrapped=False)
    except ValueError:  # a C extension's function has none
        return
    for cache in supports.cache:
        keywords = _keywords(supports, is_scaled=cache in EIGHT_BIT)
        try:
            signature.bind(*Problem._fields[:6], **dict.fromkeys(keywords))
        except TypeError as error:
            call = ", ".join([*Problem._fields[:6], *(f"{each}=..." for each in keywords)])
            raise BadInputError(
                f"by what it declares it is called with ({call}), but: {error}"
            ) from None

"""What the contracts over a paged KV cache share: a batch of requests, and how it is sampled."""

import abc
from collections.abc import Mapping, Sequence
from typing import Any, Self, cast

import psutil
import torch
from torch import Tensor

from roofproof.contracts.kernel import (
    Inputs,
    KernelContract,
    Miniature,
    RowsByRequest,
    SampledInputs,
)
from roofproof.contracts.shapes import NamedShape, challenge_cases, read_shape
from roofproof.harness.errors import ViolationError
from roofproof.sanitizer.torch_memory import untouched
from roofproof.spec.attention.problem import FORMATS, as_bits
from roofproof.spec.errors import BadInputError

_REFERENCE_BYTES_PER_SCORE = 16  # it holds four fp32 copies of a request's scores
_MINIATURE_CONTEXTS = (37, 150)
_MINIATURE_Q_LEN = 16
# Users' baselines hold a hash of these fields, in this order.
_FINGERPRINT_FIELDS = (
    "contexts",
    "q_lens",
    "num_q_heads",
    "num_kv_heads",
    "head_dim",
    "page_size",
    "window",
    "rope_theta",
    "value_dim",
    "cache",
    "layout",
    "softcap",
    "alibi",
    "sinks",
    "room",
)


class PagedInputs(Inputs):
    """A batch of requests, with their queries, a page table and the two caches."""

    @property
    @abc.abstractmethod
    def rows(self) -> RowsByRequest:
        """The queries, and then the page table."""

    @property
    @abc.abstractmethod
    def caches(self) -> Sequence[Tensor]: ...

    @abc.abstractmethod
    def selected(self, requests: Sequence[int], copies: Sequence[int] = ()) -> Self:
        """A batch of these requests. `copies` is as in `spread_over_copies`."""

    def rows_of(self, output: Any, requests: Sequence[int]) -> Any:
        """Those requests' part of an output. Anything malformed is left for the judge to report."""
        if isinstance(output, tuple | list):
            return tuple(self.rows_of(each, requests) for each in output)
        queries, starts = self.rows[0]
        if not isinstance(output, Tensor) or output.shape[:1] != queries.shape[:1]:
            return output
        ends = [*starts[1:], len(queries)]
        kept = [row for request in requests for row in range(starts[request], ends[request])]
        return output[kept]

    def refresh(self) -> None:
        """New queries, and new signs in the caches' columns, which is quicker than a new cache."""
        queries, _ = self.rows[0]
        queries.normal_()
        for cache in self.caches:
            bits = as_bits(cache)
            flipped = torch.randint(2, bits.shape[2:], device=bits.device)
            sign_bit = 8 * bits.itemsize - 1
            bits ^= (flipped << sign_bit).to(bits.dtype)


class PagedContract(KernelContract):
    """A subclass says what a shape's open sizes default to, and builds the tensors."""

    @abc.abstractmethod
    def resolved(self, shape: NamedShape) -> NamedShape:
        """The shape, with every size that it leaves open filled in."""

    @abc.abstractmethod
    def build_inputs(self, shape: NamedShape, *, edges: bool) -> PagedInputs:
        """For a resolved shape. With `edges`, the contents may be chosen so that one token too
        many or too few at the window's end shows in the output."""

    @classmethod
    def shapes_to_time(cls, device: str) -> list[NamedShape]:
        return [case.shape() for case in challenge_cases(device)]

    @classmethod
    def shapes_to_count(cls) -> list[NamedShape]:
        quickest_first = reversed(challenge_cases("cuda"))
        return [case.shape(ragged=False) for case in quickest_first]

    @classmethod
    def read_shape(cls, name: str, keys: Mapping[str, Any]) -> NamedShape:
        return read_shape(name, keys)

    def fingerprint_sizes(self, shape: NamedShape) -> list[object]:
        resolved = self.resolved(shape)
        return [getattr(resolved, field) for field in _FINGERPRINT_FIELDS]

    def make_inputs(self, shape: NamedShape, *, edges: bool = False) -> PagedInputs:
        shape = self.resolved(shape)
        _require_enough_memory(shape, self.settings.device)
        return self.build_inputs(shape, edges=edges)

    def miniature(self, shape: NamedShape) -> Miniature:
        """A sample would miss a mix-up of requests, and a long context would hide a lost token."""
        contexts = _MINIATURE_CONTEXTS[: len(shape.contexts)]
        q_lens = tuple(min(each, _MINIATURE_Q_LEN) for each in shape.q_lens[: len(contexts)])
        inputs = self.make_inputs(shape._replace(contexts=contexts, q_lens=q_lens, room=0))
        return Miniature(inputs, f"with contexts of {list(contexts)}")

    def sampled_inputs(self, shape: NamedShape) -> SampledInputs:
        """A request's twin is the last of its size. The others get copies of the twin's pages."""
        sizes = list(zip(shape.contexts, shape.q_lens, strict=True))
        twin_of_size = {size: request for request, size in enumerate(sizes)}
        distinct_sizes = list(twin_of_size)
        contexts, q_lens = zip(*distinct_sizes, strict=True)
        distinct = self.make_inputs(shape._replace(contexts=contexts, q_lens=q_lens), edges=True)
        copies = [sizes[request + 1 :].count(size) for request, size in enumerate(sizes)]
        batch = distinct.selected([distinct_sizes.index(size) for size in sizes], copies)
        return SampledInputs(batch, [twin_of_size[size] for size in sizes], batch.rows)

    def judge_sample(self, sample: SampledInputs, output: Any) -> None:
        batch = cast(PagedInputs, sample.inputs)
        requests = sorted(set(sample.twins))
        try:
            self.judge_output(batch.selected(requests), batch.rows_of(output, requests))
        except ViolationError as error:
            if requests == list(range(len(requests))):
                raise
            raise ViolationError(f"with requests {requests} renumbered from 0, {error}") from None


def named_sizes(context: int, q_len: int, batch: int, group: int, kv_heads: int) -> dict[str, int]:
    """Under the names that the report gives them."""
    return {
        "context": context,
        "q_len": q_len,
        "batch": batch,
        "group": group,
        "kv_heads": kv_heads,
    }


def spread_over_copies(
    table: Tensor, caches: Sequence[Tensor], copies: Sequence[int]
) -> tuple[Tensor, Sequence[Tensor]]:
    """Repeats the pool, with the same strides, and moves request i to copy `copies[i]` of it.

    Only copy 0 is filled. The others are never touched, so they take no memory.
    """
    if not any(copies):
        return table, caches
    pages = len(caches[0])
    times = 1 + max(copies)
    storages: dict[int, Tensor] = {}  # the keys and the values may share one
    enlarged = []
    for cache in caches:
        old = cache.untyped_storage()
        if old.data_ptr() not in storages:
            new = untouched([times * old.nbytes()], torch.uint8)
            new[: old.nbytes()] = new.new_empty(0).set_(old)
            storages[old.data_ptr()] = new
        flat = storages[old.data_ptr()].view(cache.dtype)
        sizes = (times * pages, *cache.shape[1:])
        enlarged.append(flat.as_strided(sizes, cache.stride(), cache.storage_offset()))
    return table + pages * table.new_tensor(copies)[:, None], enlarged


def _require_enough_memory(shape: NamedShape, device: str) -> None:
    longest = max(shape.room, *shape.contexts) + max(shape.q_lens) + shape.page_size
    entry = shape.num_kv_heads * (shape.head_dim + (shape.value_dim or shape.head_dim))
    caches = len(shape.contexts) * longest * entry * FORMATS[shape.cache].itemsize
    scores = max(shape.q_lens) * shape.num_q_heads * min(longest, shape.window or longest)
    needed = caches + _REFERENCE_BYTES_PER_SCORE * (scores + longest * entry)
    if device == "cuda":
        where, total = "GPU", torch.cuda.mem_get_info()[1]
    else:
        where, total = "machine", psutil.virtual_memory().total
    if needed > total:
        raise BadInputError(
            f"the shape {shape.name} and its reference need {needed / 1e9:,.0f} GB, and the "
            f"{where} has {total / 1e9:,.0f} GB"
        )

"""Control over the memory that torch gives a kernel."""

import contextlib
import errno
import functools
import math
import mmap
import sys
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
import psutil
import torch
from numpy.typing import NDArray
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map_only

_NO_RESERVE = 0x4000  # Linux's MAP_NORESERVE, which `mmap` names only from Python 3.13
_LARGE_BYTES = 2**24
_MAPPED_BYTES = 2**20  # from here on, mapping zeros is quicker than writing them
_MOST_INDEX_BYTES = 2**29
_aten = torch.ops.aten
_EMPTIES = {
    _aten.empty,
    _aten.empty_like,
    _aten.empty_permuted,
    _aten.empty_strided,
    _aten.new_empty,
    _aten.new_empty_strided,
}
_OVERWRITES = (_aten.zero_, _aten.fill_, _aten.copy_, _aten.normal_, _aten.uniform_)
# Many meta kernels are slow Python, and a reference that loops asks the same on each turn.
_meta_results: dict[object, tuple[Any, list[torch.Tensor]]] = {}
_MOST_META_RESULTS = 4096


class HostWatcher(TorchDispatchMode):
    """Sees each torch operation that a kernel's Python runs."""

    def __init__(self) -> None:
        super().__init__()  # this is only to give it a type

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # or its first use imports dynamo, which takes seconds


def is_an_empty(op: Any) -> bool:
    """Whether it is `torch.empty` or one of its kin."""
    return getattr(op, "overloadpacket", None) in _EMPTIES


def is_a_view(op: Any) -> bool:
    return bool(op.is_view or torch.Tag.inplace_view in op.tags or op is _aten._unsafe_view.default)


def is_its_whole_storage(tensor: torch.Tensor) -> bool:
    return tensor.is_contiguous() and tensor.nbytes == tensor.untyped_storage().nbytes()


def tensors_in(values: Sequence[Any]) -> list[torch.Tensor]:
    """`tree_leaves` is several times as slow, and this runs for each of torch's operations."""
    tensors = []
    for value in values:
        if isinstance(value, torch.Tensor):
            tensors.append(value)
        elif isinstance(value, (list, tuple)):
            tensors.extend(tensors_in(value))
    return tensors


def meta_arguments(op: Any, args: Any, kwargs: dict[str, Any]) -> tuple[Any, dict[str, Any]]:
    """Arguments with which an operation gives only the sizes of its results."""
    args, kwargs = tree_map_only(torch.Tensor, lambda each: each.to("meta"), (args, kwargs))
    if any(each.name == "device" for each in op._schema.arguments):
        kwargs = kwargs | {"device": "meta"}
    return args, kwargs


def written_by(op: Any, args: Any, kwargs: dict[str, Any]) -> list[torch.Tensor]:
    """The arguments that an operation changes in place."""
    if not op._schema.is_mutable:
        return []
    parameters = op._schema.arguments
    given = dict(zip((each.name for each in parameters), args, strict=False)) | kwargs
    written = [
        given.get(each.name) for each in parameters if each.alias_info and each.alias_info.is_write
    ]
    return tensors_in(written)


def overwrites(op: Any) -> bool:
    """Its first argument, without reading it."""
    return op.overloadpacket in _OVERWRITES


def tensors_read_by(op: Any, args: Any, kwargs: dict[str, Any]) -> list[torch.Tensor]:
    """The arguments whose values matter to one of torch's own operations."""
    first, keywords = _what_is_read(op)
    return tensors_in([*args[first:], *(kwargs[name] for name in keywords if name in kwargs)])


@functools.cache
def _what_is_read(op: Any) -> tuple[int, list[str]]:
    """The first such place among its arguments, and the keywords that may be."""
    name, parameters = op.overloadpacket.__name__, op._schema.arguments
    uses_only_sizes = name.startswith("new_") or name.endswith("_like")
    keywords = [each.name for each in parameters if each.kwarg_only and not each.is_out]
    return int(uses_only_sizes or overwrites(op)), keywords


def unfilled_results(
    op: Any, args: Any, kwargs: dict[str, Any], allocate: Callable[[torch.Tensor], torch.Tensor]
) -> Any:
    """What the operation would return, without running it. `allocate` is given each result on the
    meta device, but a tensor that it writes in place is returned as it is.

    Raises RuntimeError if the sizes of its results depend on values.
    """
    key = op, torch.get_default_dtype(), _layout_of(args), _layout_of([*kwargs.items()])
    if key not in _meta_results:
        if len(_meta_results) >= _MOST_META_RESULTS:
            _meta_results.clear()
        meta_args, meta_kwargs = meta_arguments(op, args, kwargs)
        _meta_results[key] = op(*meta_args, **meta_kwargs), written_by(op, meta_args, meta_kwargs)
    shapes, stand_ins = _meta_results[key]
    in_place = dict(zip(map(id, stand_ins), written_by(op, args, kwargs), strict=True))
    return tree_map_only(
        torch.Tensor,
        lambda meta: in_place[id(meta)] if id(meta) in in_place else allocate(meta),
        shapes,
    )


def _layout_of(value: Any) -> object:
    if isinstance(value, torch.Tensor):
        return value.shape, value.stride(), value.dtype
    if isinstance(value, (list, tuple)):
        return tuple(map(_layout_of, value))
    return type(value), value  # 1 and 1.0 are equal, and give other types


@contextlib.contextmanager
def poisoned_allocations() -> Iterator[None]:
    """Within this, `torch.empty` gives NaN, and never an earlier call's right answer.

    That comes with deterministic algorithms. Their public switch would import the compiler.
    """
    usual = torch.are_deterministic_algorithms_enabled()
    warns = torch.is_deterministic_algorithms_warn_only_enabled()
    torch._C._set_deterministic_algorithms(True, warn_only=True)
    try:
        yield
    finally:
        torch._C._set_deterministic_algorithms(usual, warn_only=warns)


def untouched(sizes: Sequence[int], dtype: torch.dtype, device: str = "cpu") -> torch.Tensor:
    """A tensor of any size. On Linux it holds zeros, and takes memory only where it is written."""
    if device != "cpu" or sys.platform != "linux":
        return torch.empty(sizes, dtype=dtype, device=device)
    memory = _unreserved(math.prod(sizes) * dtype.itemsize)
    return torch.frombuffer(memory, dtype=torch.uint8).view(dtype).view(*sizes)


def zeros_like_meta(meta: torch.Tensor) -> torch.Tensor:
    """On the CPU. A large one is `untouched`."""
    elements = meta.untyped_storage().nbytes() // meta.element_size()
    if meta.nbytes < _MAPPED_BYTES:
        flat = torch.zeros(elements, dtype=meta.dtype, device="cpu")
    else:
        flat = untouched([elements], meta.dtype)
    return flat.as_strided(meta.shape, meta.stride())


def unset_flags(number: int) -> NDArray[np.bool_]:
    """Any number of them."""
    if number < _MAPPED_BYTES or sys.platform != "linux":
        return np.zeros(number, bool)
    return np.frombuffer(_unreserved(number), bool)


def _unreserved(size: int) -> mmap.mmap:
    return mmap.mmap(-1, size, mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS | _NO_RESERVE)


@contextlib.contextmanager
def allocating_at_most(more_bytes: int) -> Iterator[None]:
    """Within this, a larger allocation fails at once. It has no effect outside Linux."""
    if sys.platform != "linux":
        yield
        return
    process = psutil.Process()
    usual = soft, hard = process.rlimit(psutil.RLIMIT_DATA)
    wanted = process.memory_info().data + more_bytes
    process.rlimit(psutil.RLIMIT_DATA, (wanted if soft < 0 else min(soft, wanted), hard))
    try:
        yield
    finally:
        process.rlimit(psutil.RLIMIT_DATA, usual)


def is_out_of_memory(error: BaseException | None) -> bool:
    """Whether an allocation that failed is the error, or is among its causes."""
    if error is None:
        return False
    if isinstance(error, MemoryError | torch.OutOfMemoryError):
        return True
    if isinstance(error, OSError) and error.errno == errno.ENOMEM:
        return True
    # On a CPU, torch has no type for it.
    if type(error) is RuntimeError and "DefaultCPUAllocator" in str(error):
        return True
    return is_out_of_memory(error.__cause__)


class UnfilledTensors(HostWatcher):
    """Within this, an operation with a large result is skipped, and gives an `untouched` tensor.

    Integers and booleans are still computed, since addresses may depend on them.
    """

    def __torch_dispatch__(self, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        large = _large_result(op, args, kwargs)
        if large is None:
            return op(*args, **kwargs)
        if large.dtype in (torch.int32, torch.int64, torch.bool):
            if large.nbytes > _MOST_INDEX_BYTES:
                raise MemoryError(f"it builds indices of {large.nbytes:,} bytes")
            return op(*args, **kwargs)
        if op._schema.is_mutable:
            return kwargs.get("out", args[0])
        return untouched([large.numel()], large.dtype).as_strided(large.shape, large.stride())


def _large_result(op: Any, args: Any, kwargs: Any) -> torch.Tensor | None:
    """The operation's result on the meta device, if it is large and is no view."""
    if is_a_view(op):
        return None
    tensors = [each for each in tree_leaves((args, kwargs)) if isinstance(each, torch.Tensor)]
    allocates = "device" in kwargs or "new_" in op.__name__ or "repeat" in op.__name__
    if not allocates and all(each.nbytes < _LARGE_BYTES for each in tensors):
        return None
    args, kwargs = meta_arguments(op, args, kwargs)
    try:
        result = op(*args, **kwargs)
    except RuntimeError:  # the size of its result depends on values
        return None
    return result if isinstance(result, torch.Tensor) and result.nbytes >= _LARGE_BYTES else None

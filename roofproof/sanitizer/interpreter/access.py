"""Shows each of a kernel's loads, stores and atomics to the current watcher.

A wrapper names only the operands that it needs, which come first. It hands on all else as it came,
and finds an option by its name, so a Triton that adds or drops a cache hint changes nothing here.
"""

import inspect
from collections.abc import Callable, Iterator
from typing import Any
from unittest import mock

import numpy as np
import triton.language as tl
from triton.runtime import interpreter

from roofproof.compat.patch import patch
from roofproof.sanitizer import watcher
from roofproof.sanitizer.limits import WaitingError
from roofproof.sanitizer.marks import marks_of
from roofproof.sanitizer.watcher import Access, AccessKind

_Builder, _Handle = interpreter.InterpreterBuilder, interpreter.TensorHandle
_Reader = Callable[[tuple[Any, ...], dict[str, Any]], Any]
# The interpreter carries out an atomic load or store as a plain one, which must not be shown again.
_UNWATCHED = watcher.Watcher()


@patch("triton")
def watched_accesses() -> Iterator[Any]:
    """The interpreter reads and writes any address, and tells nobody."""
    wrappers = {
        "create_masked_load": _load,
        "create_masked_store": _store,
        "create_atomic_rmw": _update,
        "create_atomic_cas": _swap,
        "create_barrier": _barrier,
    }
    since_triton_3_9 = {
        "create_atomic_load": _atomic_load,
        "create_atomic_store": _atomic_store,
        "create_atomic_poll": _poll,
    }
    wrappers |= {name: wrap for name, wrap in since_triton_3_9.items() if hasattr(_Builder, name)}
    for name, wrap in wrappers.items():
        yield mock.patch.object(_Builder, name, wrap(getattr(_Builder, name)))


def _load(usual: Any) -> Any:
    is_volatile = _option(usual, "is_volatile", operands=2)

    def loaded(builder: Any, pointers: Any, mask: Any, *rest: Any, **named: Any) -> Any:
        pointers, mask = _shown("load", pointers, mask, may_poll=is_volatile(rest, named))
        return usual(builder, pointers, mask, *rest, **named)

    return loaded


def _store(usual: Any) -> Any:
    def stored(builder: Any, pointers: Any, value: Any, mask: Any, *rest: Any, **named: Any) -> Any:
        pointers, mask = _shown("store", pointers, mask, value, stored=value.data, reads=False)
        return usual(builder, pointers, value, mask, *rest, **named)

    return stored


def _barrier(usual: Any) -> Any:
    def waited(builder: Any, *rest: Any, **named: Any) -> Any:
        watcher.current.get().barrier()
        return usual(builder, *rest, **named)

    return waited


def _update(usual: Any) -> Any:
    ordering = _ordering(usual, operands=4)

    def updated(
        builder: Any, how: Any, pointers: Any, value: Any, mask: Any, *rest: Any, **named: Any
    ) -> Any:
        reads, order = how.name != "XCHG", ordering(rest, named)
        order |= {"reads": reads, "adds_floats": how.name == "FADD"}
        accumulates = how.name == "FADD" or (how.name == "ADD" and value.data.any())
        pointers, mask = _shown("atomic", pointers, mask, value, may_poll=not accumulates, **order)
        return usual(builder, how, pointers, value, mask, *rest, **named)

    return updated


def _swap(usual: Any) -> Any:
    ordering = _ordering(usual, operands=2)

    def swapped(builder: Any, pointers: Any, old: Any, *rest: Any, **named: Any) -> Any:
        order = ordering(rest, named)
        pointers, mask = _shown("atomic", pointers, _all_of(pointers), may_poll=True, **order)
        return usual(builder, pointers, old, *rest, **named) if mask.data.all() else old

    return swapped


def _atomic_load(usual: Any) -> Any:
    ordering = _ordering(usual, operands=2)

    def loaded(builder: Any, pointers: Any, mask: Any, *rest: Any, **named: Any) -> Any:
        order = ordering(rest, named)
        pointers, mask = _shown("atomic load", pointers, mask, may_poll=True, **order)
        with watcher.watched_by(_UNWATCHED):
            return usual(builder, pointers, mask, *rest, **named)

    return loaded


def _atomic_store(usual: Any) -> Any:
    ordering = _ordering(usual, operands=3)

    def stored(builder: Any, pointers: Any, value: Any, mask: Any, *rest: Any, **named: Any) -> Any:
        order = ordering(rest, named)
        pointers, mask = _shown("atomic store", pointers, mask, value, reads=False, **order)
        with watcher.watched_by(_UNWATCHED):
            return usual(builder, pointers, value, mask, *rest, **named)

    return stored


def _poll(usual: Any) -> Any:
    """No other program runs meanwhile, so the first look decides: the interpreter's would spin."""
    ordering, timeout = _ordering(usual, operands=2), _option(usual, "timeout_ns", operands=2)

    def polled(builder: Any, pointers: Any, expected: Any, *rest: Any, **named: Any) -> Any:
        order = ordering(rest, named)
        unordered = _shown("atomic load", pointers, _all_of(pointers), may_poll=True)
        with watcher.watched_by(_UNWATCHED):
            found = _load_plainly(*unordered)
        matched = _Handle(found == expected.data, tl.int1)
        if not (matched.data.all() or isinstance(timeout(rest, named), _Handle)):
            raise WaitingError
        _shown("atomic load", pointers, matched, **order)  # one that timed out acquires nothing
        return matched

    return polled


def _load_plainly(pointers: Any, mask: Any) -> Any:
    dtype = interpreter._get_np_dtype(pointers.get_element_ty())
    zeros = np.zeros(pointers.data.shape, dtype)
    return interpreter._interpreter.load(pointers.data, mask.data, zeros, dtype)


def _all_of(pointers: Any) -> Any:
    return _Handle(np.ones(pointers.data.shape, bool), tl.int1)


def _option(method: Any, name: str, *, operands: int) -> _Reader:
    """Finds the argument `name` among those that follow a method's first `operands`."""
    later = [*inspect.signature(method).parameters][1 + operands :]
    if name not in later:
        raise TypeError(f"{method.__name__} has no parameter {name}")
    place = later.index(name)
    return lambda rest, named: rest[place] if place < len(rest) else named.get(name)


def _ordering(method: Any, *, operands: int) -> _Reader:
    semantics, scope = (_option(method, name, operands=operands) for name in ("sem", "scope"))

    def ordering(rest: tuple[Any, ...], named: dict[str, Any]) -> dict[str, bool]:
        reaches_other_programs = scope(rest, named).name != "CTA"
        asked = semantics(rest, named).name
        return {
            "is_local": not reaches_other_programs,
            "acquires": reaches_other_programs and "ACQUIRE" in asked,
            "releases": reaches_other_programs and "RELEASE" in asked,
        }

    return ordering


def _shown(
    kind: AccessKind, pointers: Any, mask: Any, value: Any = None, **more: Any
) -> tuple[Any, Any]:
    size = max(1, pointers.get_element_ty().primitive_bitwidth // 8)
    live = np.asarray(mask if isinstance(mask, np.ndarray) else mask.data, bool)
    if (wrapped := pointers.attr.get("wrapped")) and (wrapped.elements & live).any():
        more["wrapped_at"] = wrapped.line
    access = Access(
        kind,
        pointers.data.view(np.int64),
        live,
        size,
        pointer_marks=marks_of(pointers),
        mask_marks=marks_of(mask),
        value_marks=marks_of(value),
        **more,
    )
    addresses, live = watcher.current.get().access(access)
    return _Handle(addresses.view(np.uint64), pointers.dtype), _Handle(live, tl.int1)

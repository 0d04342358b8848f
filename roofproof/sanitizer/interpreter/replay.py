"""Spares the interpreter Triton's type checking, which is most of its time.

A builtin such as `+` or `tl.load` checks and promotes types, and then makes a few calls to the
builder, which does the arithmetic. Which calls it makes depends only on its operands' types and on
its constants. So they are recorded once and replayed, and the bits cannot differ.
"""

import functools
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple
from unittest import mock

from triton.language import core
from triton.runtime import interpreter

from roofproof.compat.patch import patch

_SEMANTIC, _BUILDER = interpreter.interpreter_semantic, interpreter.interpreter_builder
_Handle, _Tensor = interpreter.TensorHandle, core.tensor
_PURE = ("create_splat", "create_make_range", "create_int_cast", "create_fp_trunc")
_MOST_RECORDINGS = 2000  # of one builtin
_TYPE_KEYS: dict[str, object] = {}


class _UnknownArgumentError(Exception):
    pass


class _Call(NamedTuple):
    method: str
    arguments: list[Any]
    slots: list[tuple[int, int]]  # the place of each argument that varies, and where to find it


class _Recording(NamedTuple):
    calls: list[_Call]  # each appends its result to the slots, which start as the operands
    result: dict[str, Any]  # the attributes of the tensor
    result_slot: int | None  # None for a constant


class _Recorder:
    """Stands in for the builder during one builtin."""

    def __init__(self, operands: list[Any]) -> None:
        self._values, self._calls = [*operands], list[_Call]()
        self._constants: list[Any] = []
        self._is_replayable = len({*map(id, operands)}) == len(operands)

    def __getattr__(self, name: str) -> Any:
        found = getattr(_BUILDER, name)
        return functools.partial(self._call, name) if callable(found) else found

    def _call(self, method: str, *arguments: Any, **options: Any) -> Any:
        result = getattr(_BUILDER, method)(*arguments, **options)
        found = [(n, self._slot(each)) for n, each in enumerate(arguments)]
        slots = [(n, slot) for n, slot in found if slot is not None]
        if method.startswith("get_") or (method in _PURE and not slots):
            self._constants.append(result)
        else:
            self._is_replayable &= not options and isinstance(result, _Handle | None)
            fixed = [each if found[n][1] is None else None for n, each in enumerate(arguments)]
            self._calls.append(_Call(method, fixed, slots))
            self._values.append(result)
        return result

    def _slot(self, value: Any) -> int | None:
        if isinstance(value, list | tuple):
            self._is_replayable &= not any(isinstance(each, _Handle) for each in value)
        if not isinstance(value, _Handle) or any(value is each for each in self._constants):
            return None
        slot = next((n for n, each in enumerate(self._values) if each is value), None)
        self._is_replayable &= slot is not None
        return slot

    def recording(self, result: Any) -> _Recording | None:
        if type(result) is not _Tensor:
            return None
        slot = self._slot(result.handle)
        fields = vars(result) | ({} if slot is None else {"handle": None})
        return _Recording(self._calls, fields, slot) if self._is_replayable else None


def _key(value: Any, operands: list[Any]) -> object:
    """All that a builtin can know of an argument. A tensor's values go to `operands`."""
    kind = type(value)
    if kind is _Tensor and type(value.handle) is _Handle:
        operands.append(value.handle)
        return vars(value.type).get("replay_key") or _type_key(value.type)
    if kind is int or kind is str or value is None:
        return value
    if kind in (float, bool, slice, core.PropagateNan):
        return kind, repr(value)  # which tells 0.0 from -0.0, as equality does not
    if kind in (tuple, list, core.tuple):
        return kind, *[_key(each, operands) for each in value]
    if kind is core.constexpr:
        return kind, _key(value.value, operands)
    if kind in (core.dtype, core.pointer_type):
        return kind, vars(value).get("replay_key") or _type_key(value)
    raise _UnknownArgumentError


def _type_key(dtype: Any) -> object:
    key = _TYPE_KEYS.setdefault(f"{dtype} {getattr(dtype.scalar, 'const', '')}", object())
    dtype.replay_key = key
    return key


@functools.cache
def _replaying(builtin: Callable[..., Any]) -> Callable[..., Any]:
    recordings: dict[object, _Recording] = {}

    def replayed(*arguments: Any, _semantic: Any = None, **options: Any) -> Any:
        if _SEMANTIC.builder is not _BUILDER:  # another builtin called it, and is being recorded
            return builtin(*arguments, **options, _semantic=_SEMANTIC)
        slots: list[Any] = []
        try:
            key = tuple([_key(each, slots) for each in arguments])
            if options:
                key = key, *options, *[_key(each, slots) for each in options.values()]
        except _UnknownArgumentError:
            return builtin(*arguments, **options, _semantic=_SEMANTIC)
        if (recording := recordings.get(key)) is None:
            return recorded(key, slots, arguments, options)
        for method, fixed, varying in recording.calls:
            given = fixed.copy()
            for place, slot in varying:
                given[place] = slots[slot]
            slots.append(getattr(_BUILDER, method)(*given))
        result = object.__new__(_Tensor)
        result.__dict__ = recording.result.copy()
        if recording.result_slot is not None:
            result.handle = slots[recording.result_slot]
        return result

    def recorded(key: object, operands: list[Any], arguments: Any, options: Any) -> Any:
        recorder = _SEMANTIC.builder = _Recorder(operands)
        try:
            result = builtin(*arguments, **options, _semantic=_SEMANTIC)
        finally:
            _SEMANTIC.builder = _BUILDER
        if len(recordings) >= _MOST_RECORDINGS:
            recordings.clear()
        if recording := recorder.recording(result):
            recordings[key] = recording
        return result

    return replayed


@patch("triton")
def replayed_builtins() -> Iterator[Any]:
    """Every operation checks and promotes its operands' types afresh."""

    def interpreted(owner: Any, name: str, builtin: Any, builder: Any, scope: Any) -> None:
        scope.set_attr(owner, name, _replaying(builtin))

    yield mock.patch.object(interpreter, "_patch_attr", interpreted)

"""Launches a kernel as the compiler would type it, under the current watcher."""

import importlib
import inspect
import operator
import threading
from collections.abc import Callable, Iterator
from types import SimpleNamespace
from typing import Any
from unittest import mock

import numpy as np
import torch
import triton.language as tl
from triton.compiler.errors import CompilationError
from triton.language import core
from triton.runtime import interpreter
from triton.runtime.autotuner import Autotuner
from triton.runtime.errors import InterpreterError, OutOfResources
from triton.runtime.jit import _normalize_ty

from roofproof.compat.patch import patch
from roofproof.sanitizer import watcher
from roofproof.sanitizer.limits import is_a_static_assertion, unwrapped

_SCALAR_TYPES = ("i8", "i16", "i32", "i64", "u8", "u16", "u32", "u64", "fp32", "fp64")
# Only its globals are looked at: they name the modules that are to be patched.
_WHOLE_LANGUAGE = SimpleNamespace(__globals__={"tl": tl, "core": core})
_SIZED = (torch.Tensor, int)
_INTERPRETER = threading.RLock()  # it keeps the running program in a global


def scalar(value: Any, dtype: Any) -> Any:
    data = np.array([value]).astype(interpreter._get_np_dtype(dtype))
    return tl.tensor(interpreter.TensorHandle(data, dtype), dtype)


def changing_tensor_methods(change: Callable[[Any, Any], None]) -> Any:
    """A replacement. The interpreter gives `tl.tensor` its methods anew for each launch, and then
    `change` is called with that class and with the scope that will undo them."""
    usual = interpreter._patch_lang_tensor

    def patched(tensor: Any, scope: Any) -> None:
        usual(tensor, scope)
        change(tensor, scope)

    return mock.patch.object(interpreter, "_patch_lang_tensor", patched)


@patch("triton")
def typed_launches() -> Iterator[Any]:
    """The interpreter passes `stride: tl.int64` as 32 bits, and a float as Python's own."""
    # The first launch would import it while `tl` is patched, and it would then keep the wrong
    # `tl.static_assert`, so that every later compilation ignored the real one.
    importlib.import_module("triton.compiler.code_generator")
    yield mock.patch.object(interpreter.GridExecutor, "__call__", _launch_alone)


def _launch_alone(executor: Any, /, *arguments: Any, **options: Any) -> None:
    with _INTERPRETER:
        _launch(executor, *arguments, **options)


def _launch(executor: Any, /, *arguments: Any, **options: Any) -> None:
    parameters = inspect.signature(executor.fn).parameters  # the rest are for the compiler
    options = {name: value for name, value in options.items() if name in parameters}
    # Its copies are in a reference cycle, which would keep each tensor until a collection.
    is_copied = any(getattr(each, "is_cuda", False) for each in (*arguments, *options.values()))
    on_the_host = executor._init_args_hst(arguments, options) if is_copied else (arguments, options)
    try:
        given = inspect.getcallargs(executor.fn, *on_the_host[0], **on_the_host[1])
    except TypeError as error:  # raised afresh, so that the launch's own line is the one named
        raise TypeError(error) from None
    for hook in getattr(executor, "pre_run_hooks", ()):
        hook(*on_the_host[0], **on_the_host[1])
    grid = executor.grid(given) if callable(executor.grid) else executor.grid
    grid = (*map(operator.index, grid), *[1] * (3 - len(grid)))
    builder, watching = interpreter.interpreter_builder, watcher.current.get()
    builder.set_grid_dim(*grid)
    with watching.launch(executor.fn.__name__):
        language = interpreter._patch_lang(_WHOLE_LANGUAGE)
        try:
            types = {name: _normalize_ty(t) for name, t in executor.fn.__annotations__.items()}
            for name, value in given.items():
                if "constexpr" not in types.get(name, ""):
                    given[name] = _argument(name, value, types.get(name))
            for program in watching.programs(grid):
                builder.set_grid_idx(*program)
                try:
                    executor.fn(**given)
                except watcher.EndOfProgram:
                    continue
                except Exception as error:
                    if not (watching.is_void() and _may_come_from_values(error)):
                        raise InterpreterError(repr(error)) from error
        finally:
            language.restore()
    if is_copied:
        executor._restore_args_dev(arguments, on_the_host[0], options, on_the_host[1])


def _may_come_from_values(error: Exception) -> bool:
    """As a `tl.device_assert` that fails does, or a `tl.gather` out of range."""
    is_such = isinstance(unwrapped(error)[-1], AssertionError | IndexError)
    return is_such and not is_a_static_assertion(error)


def _argument(name: str, value: Any, annotation: str | None = None) -> Any:
    if isinstance(value, tuple):
        items = [_argument(f"{name}[{n}]", each) for n, each in enumerate(value)]
        return type(value)(*items) if hasattr(value, "_fields") else tuple(items)
    if isinstance(value, int | float) and annotation in _SCALAR_TYPES:
        return scalar(value, tl.str_to_ty(annotation, None))
    if isinstance(value, bool | float):
        return scalar(value, tl.int1 if isinstance(value, bool) else tl.float32)
    converted = interpreter._implicit_cvt(value)
    tensor = getattr(value, "base", value)  # of a tensor descriptor, or of `triton.reinterpret`
    if isinstance(tensor, torch.Tensor):
        pointer = getattr(converted.handle, "base", converted.handle)
        pointer.data[0] = watcher.current.get().pointer_to(name, tensor)
    return converted


@patch("triton")
def untimed_autotuning() -> Iterator[Any]:
    """`@triton.autotune` times its configs on a GPU. Here the watcher picks one."""
    run: Callable[..., Any] = Autotuner.run

    def untimed(tuner: Any, *arguments: Any, **options: Any) -> Any:
        if len(tuner.configs) == 1:
            return run(tuner, *arguments, **options)
        tuner.nargs = dict(zip(tuner.arg_names, arguments, strict=False))
        configs, watching = tuner.prune_configs(options), watcher.current.get()

        def launch(config: Any) -> Any:
            with mock.patch.object(tuner, "configs", [config]):
                return run(tuner, *arguments, **options)

        given = (*arguments, *options.values())
        sizes = [getattr(each, "shape", each) for each in given if isinstance(each, _SIZED)]
        watching.rehearse(watcher.Call(tuner.base_fn, tuple(sizes)), configs, launch)
        for config in watching.autotune_configs(configs):
            try:
                return launch(config)
            except (InterpreterError, CompilationError) as error:
                if not is_a_static_assertion(error):  # the autotuner would pass over that one
                    raise
                refusal: Exception = error
            except OutOfResources as error:
                refusal = error
        raise refusal

    yield mock.patch.object(Autotuner, "run", untimed)


ALL = (typed_launches, untimed_autotuning)

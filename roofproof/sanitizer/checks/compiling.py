"""Compiles each launch for the simulated GPU, and refuses it where that GPU would.

The interpreter runs what the compiler would not: an integer argument of 1 becomes a constant
there, a loop's variable may not change its type, and shared memory is finite.

Triton's front end finds nearly every error, and takes a twentieth of the time. So each launch goes
through that, and only one that may need more shared memory than any before is compiled in full.
"""

import contextlib
import functools
import inspect
import math
import re
from collections.abc import Iterator
from typing import Any
from unittest import mock

import torch
from triton.compiler import ASTSource
from triton.compiler.errors import CompilationError, CompileTimeAssertionFailure
from triton.runtime.errors import OutOfResources, PTXASError

from roofproof.sanitizer.checks.base import Check
from roofproof.sanitizer.findings import SourceLine, launching_line
from roofproof.sanitizer.gpu.hardware import Gpu
from roofproof.sanitizer.gpu.jit_twins import compiled
from roofproof.sanitizer.gpu.triton_api import bound_arguments
from roofproof.sanitizer.limits import SimulationLimitError
from roofproof.sanitizer.watcher import LaunchRequest, running_launch

# Only these can fail past the front end, for shared memory or for an instruction that a GPU lacks.
_DEMANDING = re.compile(r"tt\.(dot|trans|gather|histogram|descriptor|num_stages|\w*inline_asm)")
_TILES = re.compile(r"tt\.(?:dot|load|descriptor_load).*?tensor<([\dx]+)x(?:!tt\.ptr<)?[a-z]+(\d+)")
_MOST_THREADS = 1024
_LONGEST_MESSAGE = 300


class _NoNeedToFinish(BaseException):
    pass


class CompiledLaunches(Check):
    """It raises what Triton would, so an autotuner or a wrapper may go on to a smaller tile."""

    needs_every_access = False

    def __init__(self, gpu: Gpu) -> None:
        super().__init__()
        self._gpu = gpu
        self._parsed: set[tuple[str, str]] = set()  # each source, with its options
        self._largest_that_fit: dict[Any, int] = {}  # in bits of tiles, by kernel
        self._tile_bits = 0  # of the launch being compiled
        self._refusal: tuple[BaseException, str] | None = None

    def explanation_of(self, error: BaseException | None) -> str | None:
        """With its line, if this check refused a launch with that error."""
        return self._refusal[1] if self._refusal and self._refusal[0] is error else None

    @contextlib.contextmanager
    def around_launch(self) -> Iterator[None]:
        if request := running_launch.get():
            with torch._C._DisableTorchDispatch():
                self._refuse_unless_it_fits(request)
        yield

    def _refuse_unless_it_fits(self, request: LaunchRequest) -> None:
        function = request.function.fn
        try:
            self._compile(request)
        except CompileTimeAssertionFailure:
            return  # the interpreter raises that too
        except OutOfResources as error:
            message = (
                f"{launching_line()}: {function.__name__} needs {error.required:,} {error.name}, "
                f"and the {self._gpu.name.upper()} allows {error.limit:,}"
            )
            self._refusal = error, message + _constants_of(request)
            raise
        except (CompilationError, PTXASError, RuntimeError, KeyError) as error:
            line = _line_of(error, function) or launching_line()
            message = f"{line}: {function.__name__} does not compile for {self._gpu.architecture}"
            self._refusal = error, f"{message}: {_cause_of(error)}{_ones_in(request)}"
            raise
        except Exception as error:
            why = f"{function.__name__} could not be compiled here: {error!r}"
            raise SimulationLimitError("Triton's compiler", why) from None

    def _compile(self, request: LaunchRequest) -> None:
        usual, function = ASTSource.make_ir, request.function.fn

        def front_end(source: Any, target: Any, options: Any, *others: Any) -> Any:
            key = source.hash(), options.hash()
            if key in self._parsed:
                raise _NoNeedToFinish
            module = usual(source, target, options, *others)
            text = str(module)
            self._tile_bits = _tile_bits(text) * options.num_stages
            is_larger = self._tile_bits > self._largest_that_fit.get(function, -1)
            if not (is_larger and _DEMANDING.search(text)):
                self._parsed.add(key)
                raise _NoNeedToFinish
            return module

        threads = request.options.get("num_warps", 1) * self._gpu.warp_size
        if threads > _MOST_THREADS:
            raise OutOfResources(threads, _MOST_THREADS, "threads")
        self._tile_bits = -1  # and stays so if Triton's cache has the kernel
        with (
            contextlib.suppress(_NoNeedToFinish),
            mock.patch.object(ASTSource, "make_ir", front_end),
        ):
            shared = compiled(request, self._gpu).metadata.shared
            if shared > self._gpu.most_shared_bytes:
                raise OutOfResources(shared, self._gpu.most_shared_bytes, "bytes of shared memory")
            largest = self._largest_that_fit.get(function, -1)
            self._largest_that_fit[function] = max(largest, self._tile_bits)


@functools.cache
def compiler_for(gpu: Gpu) -> CompiledLaunches:
    """One for each process, so that no launch is compiled twice."""
    return CompiledLaunches(gpu)


def _tile_bits(ir: str) -> int:
    tiles = _TILES.findall(ir)
    return sum(math.prod(map(int, shape.split("x"))) * int(bits) for shape, bits in tiles)


def _line_of(error: BaseException, function: Any) -> SourceLine | None:
    """The compiler counts lines from the kernel's `def`."""
    if (number := getattr(getattr(error, "node", None), "lineno", None)) is None:
        return None
    lines, first = inspect.getsourcelines(function)
    decorators = next(n for n, line in enumerate(lines) if line.lstrip().startswith("def "))
    return SourceLine(function.__code__.co_filename, first + decorators + number - 1)


def _cause_of(error: BaseException) -> str:
    while isinstance(error, CompilationError) and error.__cause__:
        error = error.__cause__
    text = getattr(error, "error_message", None) or str(error)
    if assemblers_errors := re.findall(r"; (?:error|fatal) +: (.*)", text):
        return f"ptxas: {assemblers_errors[0]}"
    return " ".join(text.split())[:_LONGEST_MESSAGE]


def _ones_in(request: LaunchRequest) -> str:
    parameters = inspect.signature(request.function.fn).parameters
    ones = [
        f"`{name}`"
        for name, value in bound_arguments(request).items()
        if type(value) is int and value == 1
        if name in parameters and "constexpr" not in str(parameters[name].annotation)
    ]
    return f". An integer argument of 1 becomes a constant: {', '.join(ones)}" if ones else ""


def _constants_of(request: LaunchRequest) -> str:
    given = [f"{name}={value}" for name, value in request.options.items() if type(value) is int]
    return f" ({', '.join(given)})" if given else ""

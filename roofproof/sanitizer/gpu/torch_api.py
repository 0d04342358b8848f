"""What `torch.cuda`, `torch.accelerator` and autocast answer under the simulation."""

import contextlib
import functools
import sys
from collections.abc import Callable, Iterator
from types import SimpleNamespace
from typing import Any, NoReturn
from unittest import mock

import torch

from roofproof.sanitizer.gpu import graphs, streams
from roofproof.sanitizer.gpu.hardware import REGISTERS_PER_MULTIPROCESSOR, Gpu
from roofproof.sanitizer.gpu.placement import (
    DEVICE,
    HOST_MARK,
    Placement,
    is_asked_by_torch,
    on_the_host,
)
from roofproof.sanitizer.limits import SimulationLimitError, note_a_made_up_figure, noted

Replacement = contextlib.AbstractContextManager[Any]

_DO_NOTHING = (
    "init",
    "set_device",
    "empty_cache",
    "ipc_collect",
    "reset_peak_memory_stats",
    "reset_max_memory_allocated",
)
_MEMORY_IN_USE = (
    "memory_allocated",
    "memory_reserved",
    "max_memory_allocated",
    "max_memory_reserved",
)
_Generator = torch.Generator


def replacements(gpu: Gpu, placement: Placement) -> Iterator[Replacement]:
    cuda = _cuda_api(gpu)
    yield mock.patch.multiple(torch.cuda, **cuda)
    yield mock.patch.multiple(torch.cuda.graphs, CUDAGraph=graphs.Graph, graph=graphs.Capturing)
    for name in ("range_push", "range_pop", "mark"):
        yield mock.patch.object(torch.cuda.nvtx, name, _answering(None))
    yield mock.patch.multiple(torch.accelerator, create=True, **_accelerator_api(cuda))
    yield mock.patch.multiple(
        torch.version,
        cuda=None if gpu.amd_architecture else torch.version.cuda or "12.8",
        hip=(torch.version.hip or "7.0.0") if gpu.amd_architecture else None,
    )
    yield mock.patch.object(torch._C, "_cuda_getCurrentRawStream", _raw_stream, create=True)
    yield mock.patch.object(torch.Tensor, "record_stream", _answering(None))
    yield mock.patch.object(torch.backends.cuda, "is_built", _is_available)
    from_numpy = torch.from_numpy
    yield mock.patch.multiple(
        torch,
        Generator=_GeneratorOnTheCpu,
        Stream=streams.Stream,
        Event=streams.Event,
        from_numpy=lambda array: on_the_host(from_numpy(array)),
        set_default_device=placement.set_default_device,
        get_default_device=lambda: placement.default_device,
        set_autocast_enabled=_for_the_cpu_too(torch.set_autocast_enabled),
        set_autocast_dtype=_for_the_cpu_too(torch.set_autocast_dtype),
    )
    yield _saving_the_device()
    yield _simulating_backward_passes(placement)
    yield _compiling_nothing()


def _answering(answer: object) -> Callable[..., Any]:
    return lambda *_, **__: answer


def _no_memory(function: str, *_: Any, **__: Any) -> int:
    note_a_made_up_figure(f"torch.cuda.{function}")
    return 0


def _seed(seed: int) -> None:
    """The device shares the CPU's generator."""
    torch.default_generator.manual_seed(int(seed))


def _random_state(device: object = None) -> torch.Tensor:
    return on_the_host(torch.get_rng_state())


def _raw_stream(device: object) -> int:
    return streams.current_stream().cuda_stream


def _is_available() -> bool:
    return not is_asked_by_torch(1)


def _cuda_api(gpu: Gpu) -> dict[str, Any]:
    return {
        **dict.fromkeys(_DO_NOTHING, _answering(None)),
        **{name: functools.partial(_no_memory, name) for name in _MEMORY_IN_USE},
        "manual_seed": _seed,
        "manual_seed_all": _seed,
        "initial_seed": torch.default_generator.initial_seed,
        "get_rng_state": _random_state,
        "set_rng_state": lambda new_state, *_, **__: torch.set_rng_state(new_state),
        "get_rng_state_all": lambda: [_random_state()],
        "set_rng_state_all": lambda new_states: torch.set_rng_state(new_states[0]),
        "is_available": _is_available,
        "device_count": lambda: 0 if is_asked_by_torch(1) else 1,
        "current_device": _answering(0),
        "get_device_name": _answering(gpu.full_name),
        "get_device_capability": _answering(gpu.capability),
        "get_device_properties": _answering(_properties(gpu)),
        "get_arch_list": _answering([gpu.architecture]),
        "mem_get_info": _answering((gpu.memory_bytes, gpu.memory_bytes)),
        "is_bf16_supported": _answering(gpu.capability >= (8, 0)),
        "is_tf32_supported": _answering(gpu.capability >= (8, 0)),
        "device": _OnTheOnlyDevice,
        "device_of": _OnTheOnlyDevice,
        "_DeviceGuard": _OnTheOnlyDevice,
        "Stream": streams.Stream,
        "Event": streams.Event,
        "current_stream": streams.current_stream,
        "default_stream": _answering(streams.DEFAULT_STREAM),
        "set_stream": streams.set_stream,
        "stream": streams.on_stream,
        "synchronize": streams.synchronize,
        "CUDAGraph": graphs.Graph,
        "graph": graphs.Capturing,
        "graph_pool_handle": _answering((0, 0)),
        "is_current_stream_capturing": lambda: graphs.capture.get() is not None,
        "default_generators": _NoGenerators(),
        "_lazy_init": _refuse_to_start_cuda,
    }


def _accelerator_api(cuda: dict[str, Any]) -> dict[str, Any]:
    shared = ("is_available", "device_count", "current_stream", "set_stream", "synchronize")
    return {
        **{name: cuda[name] for name in (*shared, "empty_cache", *_MEMORY_IN_USE)},
        "current_accelerator": lambda *_, **__: (
            None if is_asked_by_torch(1) else torch.device(DEVICE.type)
        ),
        "current_device_index": cuda["current_device"],
        "set_device_index": cuda["set_device"],
        "device_index": _OnTheOnlyDevice,
        "get_memory_info": cuda["mem_get_info"],
    }


class _Properties(SimpleNamespace):
    def __getattr__(self, name: str) -> NoReturn:
        raise _UnknownPropertyError(name, f"the simulated GPU does not report its {name}")


class _UnknownPropertyError(SimulationLimitError, AttributeError):
    """`hasattr` and `getattr` with a default still work, as they must on an older torch."""


def _properties(gpu: Gpu) -> _Properties:
    major, minor = gpu.capability
    amd_name = gpu.amd_architecture and f"{gpu.amd_architecture}:sramecc+:xnack-"
    return _Properties(
        name=gpu.full_name,
        major=major,
        minor=minor,
        gcnArchName=amd_name or gpu.full_name,
        multi_processor_count=gpu.multiprocessors,
        total_memory=gpu.memory_bytes,
        L2_cache_size=gpu.l2_bytes,
        warp_size=gpu.warp_size,
        max_threads_per_block=1024,
        max_threads_per_multi_processor=gpu.threads,
        regs_per_multiprocessor=REGISTERS_PER_MULTIPROCESSOR,
        shared_memory_per_block=gpu.most_shared_bytes if amd_name else 48 * 2**10,
        shared_memory_per_block_optin=gpu.most_shared_bytes,
        shared_memory_per_multiprocessor=gpu.shared_bytes,
        is_integrated=0,
        is_multi_gpu_board=0,
        uuid="00000000-0000-0000-0000-000000000000",
    )


class _OnTheOnlyDevice(contextlib.ContextDecorator):
    def __init__(self, device: object = None) -> None:
        self.idx = 0

    def __enter__(self) -> None:
        pass

    def __exit__(self, *_: object) -> None:
        pass


def _refuse_to_start_cuda() -> NoReturn:
    """Whatever is not simulated comes here first."""
    frame, name = sys._getframe(1), "this use of CUDA"
    while frame.f_back and str(frame.f_globals.get("__name__")).startswith("torch.cuda"):
        frame, name = frame.f_back, f"torch.cuda.{frame.f_code.co_name}"
    raise noted(SimulationLimitError(name, f"the simulated GPU does not support {name}"))


class _NoGenerators(tuple[Any, ...]):
    """A GPU's generator has a seed and an offset, which the CPU's cannot stand in for."""

    def __getitem__(self, index: object) -> NoReturn:
        name = "torch.cuda.default_generators"
        raise noted(SimulationLimitError(name, f"the simulated GPU does not support {name}"))


class _AnyGenerator(type):
    def __instancecheck__(cls, instance: object) -> bool:
        return isinstance(instance, _Generator)


class _GeneratorOnTheCpu(metaclass=_AnyGenerator):
    def __new__(cls, device: Any = "cpu") -> Any:
        is_the_gpus = device is not None and torch.device(device).type == DEVICE.type
        return _DevicesGenerator("cpu") if is_the_gpus else _Generator("cpu")


class _DevicesGenerator(torch.Generator):
    """Code such as `torch.randn(n, generator=g, device=g.device)` must get a tensor on the GPU."""

    @property
    def device(self) -> torch.device:  # type: ignore[override]
        return torch.device("cpu") if is_asked_by_torch(1) else DEVICE


def _for_the_cpu_too(setter: Callable[..., None]) -> Callable[..., None]:
    """The operations really run on the CPU, so it is the CPU's autocast that must cast them."""

    def set_for(*arguments: Any) -> None:
        setter(*arguments)
        if arguments[:-1] in ((), ("cuda",)):
            setter("cpu", arguments[-1])

    return set_for


def _saving_the_device() -> Replacement:
    """For `torch.save` and `torch.load`, whose files name each storage's device."""
    usual_tag = torch.serialization.location_tag
    restore: Callable[[Any, str], Any] = torch.serialization.default_restore_location

    def tag(storage: Any) -> Any:
        location = usual_tag(storage)
        return str(DEVICE) if location == "cpu" and not hasattr(storage, HOST_MARK) else location

    def restored(storage: Any, location: str) -> Any:
        if location == "cpu":
            setattr(storage, HOST_MARK, True)
        return storage if location.startswith("cuda") else restore(storage, location)

    return mock.patch.multiple(
        torch.serialization, location_tag=tag, default_restore_location=restored
    )


def _simulating_backward_passes(placement: Placement) -> Replacement:
    """torch leaves a mode while the mode handles `backward`, which runs the user's own code."""
    run_backward = torch.autograd.graph._engine_run_backward

    def run(*arguments: Any, **options: Any) -> Any:
        is_on = placement in torch.overrides._get_current_function_mode_stack()
        with contextlib.nullcontext() if is_on else placement:
            return run_backward(*arguments, **options)

    return mock.patch.object(torch.autograd, "_engine_run_backward", run)


@contextlib.contextmanager
def _compiling_nothing() -> Iterator[None]:
    """`torch.compile` would generate code for a GPU that is not there, so its functions run
    eagerly. Setting the stance imports the compiler, so that is done only if it is in use."""

    def uncompiled(model: Any = None, **_: Any) -> Any:
        return uncompiled if model is None else model

    with contextlib.ExitStack() as undo:
        if "torch._dynamo" in sys.modules:
            undo.enter_context(torch.compiler.set_stance("force_eager"))
        undo.enter_context(mock.patch.object(torch, "compile", uncompiled))
        yield

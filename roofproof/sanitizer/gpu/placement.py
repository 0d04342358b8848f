"""Makes tensors in the CPU's memory claim to be on the GPU.

A tensor is on the GPU unless its storage is marked as the host's, so those that were made before
the simulation began are. A result is the host's if that device was asked for, or if every tensor
that went into it was. Unlike CUDA, this lets the two kinds mix.
"""

import contextlib
import sys
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch import Tensor
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.overrides import TorchFunctionMode
from torch.utils import _device

from roofproof.sanitizer.gpu.custom_ops import call_for_the_gpu, written_in_python
from roofproof.sanitizer.gpu.graphs import capture, refuse_in_a_capture
from roofproof.sanitizer.limits import SimulationLimitError, note_mixed_devices, noted
from roofproof.sanitizer.tags import exposed_storages
from roofproof.sanitizer.torch_memory import tensors_in

DEVICE = torch.device("cuda", 0)
HOST_MARK = "is_on_the_host"
_ANSWERS: dict[Any, object] = {
    Tensor.device.__get__: DEVICE,
    Tensor.is_cuda.__get__: True,  # type: ignore[attr-defined]
    Tensor.is_cpu.__get__: False,  # type: ignore[attr-defined]
    Tensor.get_device: 0,
}
_ON_A_CPU = [SDPBackend.FLASH_ATTENTION, SDPBackend.MATH]
_READS_BACK = ("tolist", "numpy", "item")  # by name, since a session replaces them
_NEED_THE_HOST = ("numpy", "__array__")


def is_asked_by_torch(depth: int) -> bool:
    """torch's own Python is told the truth, or it would start CUDA, and so are Triton's real
    drivers. Autocast is the exception."""
    frame = sys._getframe(depth + 1)
    while frame.f_back and frame.f_code.co_name == "__torch_function__":  # another mode's
        frame = frame.f_back
    asker = str(frame.f_globals.get("__name__"))
    is_autocast = asker.startswith(("torch.amp.", "torch.cuda.amp."))
    return asker.startswith(("torch.", "triton.backends.")) and not is_autocast


def is_on_the_gpu(tensor: Tensor) -> bool:
    if not tensor.is_cpu:  # it is on the meta device
        return False
    return not (torch._C._has_storage(tensor) and hasattr(tensor.untyped_storage(), HOST_MARK))


def on_the_host(tensor: Tensor) -> Tensor:
    if torch._C._has_storage(tensor):
        setattr(tensor.untyped_storage(), HOST_MARK, True)
    return tensor


class Placement(TorchFunctionMode):
    def __init__(self) -> None:
        super().__init__()
        # torch's own default would outlast the simulation, and reach code that needs the CPU.
        self.default_device = torch.device("cpu")

    def set_default_device(self, device: Any) -> None:
        self.default_device = _as_a_device("cpu" if device is None else device)

    def __torch_function__(
        self, function: Any, types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        kwargs = dict(kwargs or {})
        if function in _ANSWERS:
            if is_on_the_gpu(args[0]) and not is_asked_by_torch(1):
                return _ANSWERS[function]
            return function(*args)
        if function is Tensor.data_ptr or function is Tensor.untyped_storage:
            storage = args[0].untyped_storage()
            exposed_storages[storage.data_ptr()] = storage
            return function(*args)
        if function is torch.device:
            return _as_a_device(*args, **kwargs)
        if function is torch.nn.functional.scaled_dot_product_attention:
            with sdpa_kernel(_ON_A_CPU):  # the caller may have allowed only a GPU's back ends
                return self._run_on_the_cpu(function, list(args), kwargs)
        if function is Tensor.pin_memory:
            return on_the_host(args[0].clone())
        if function is torch._C._nn._parse_to or getattr(function, "__name__", "") == "__get__":
            return function(*args, **kwargs)
        if operator := written_in_python(function):
            with self:  # torch leaves a mode while it handles a call, and this call is the user's
                return call_for_the_gpu(operator, args, kwargs)
        return self._run_on_the_cpu(function, list(args), kwargs)

    def _run_on_the_cpu(self, function: Any, args: list[Any], kwargs: dict[str, Any]) -> Any:
        are_on_the_gpu = [is_on_the_gpu(each) for each in tensors_in([*args, *kwargs.values()])]
        reads_the_gpu, name = any(are_on_the_gpu), getattr(function, "__name__", "")
        goal = self._goal(function, args, kwargs)
        if goal not in (None, "cpu", "cuda"):
            return function(*args, **kwargs)
        if reads_the_gpu and (name in _READS_BACK or goal == "cpu"):
            refuse_in_a_capture()
        if reads_the_gpu and not goal and (name in _NEED_THE_HOST or not all(are_on_the_gpu)):
            note_mixed_devices()
        if goal:
            function, args, kwargs = _asking_for_the_cpu(function, args, kwargs)
        is_the_hosts = goal == "cpu" or not (goal or reads_the_gpu)

        with _unrecorded() if is_the_hosts else contextlib.nullcontext():
            result = _called(function, args, kwargs)
            if goal and args and result is args[0] and is_on_the_gpu(result) != (goal == "cuda"):
                result = result.clone()  # a move between devices is a copy
        if is_the_hosts:
            for tensor in tensors_in([result]):
                on_the_host(tensor)
        return result

    def _goal(self, function: Any, args: list[Any], kwargs: dict[str, Any]) -> str | None:
        """The type of device that the call asks for, if it asks for one."""
        if function is Tensor.cuda or function is Tensor.cpu:
            return str(function.__name__)
        if kwargs.get("device") is not None:
            return _as_a_device(kwargs["device"]).type
        if (function is Tensor.to or function is Tensor.type_as) and len(args) > 1:
            if isinstance(args[1], Tensor):
                return "cuda" if is_on_the_gpu(args[1]) else args[1].device.type
            if isinstance(args[1], str | int | torch.device):
                return _as_a_device(args[1]).type
        if function in _device._device_constructors():
            default = _device.CURRENT_DEVICE or self.default_device  # one set before it began
            return "cuda" if default.type == "cuda" else None
        return None


def _as_a_device(*args: Any, **kwargs: Any) -> torch.device:
    """A bare number is a GPU's."""
    if len(args) == 1 and isinstance(args[0], int):
        return torch.device("cuda", args[0])
    return torch.device(*args, **kwargs)


def _asking_for_the_cpu(
    function: Any, args: list[Any], kwargs: dict[str, Any]
) -> tuple[Any, list[Any], dict[str, Any]]:
    if function is Tensor.cuda:
        return Tensor.cpu, args[:1], {}
    if function is Tensor.to and len(args) > 1 and isinstance(args[1], str | int | torch.device):
        return function, [args[0], "cpu", *args[2:]], kwargs
    if "device" in kwargs or function in _device._device_constructors():
        return function, args, kwargs | {"device": "cpu"}
    return function, args, kwargs


def _called(function: Callable[..., Any], args: list[Any], kwargs: dict[str, Any]) -> Any:
    kwargs.pop("pin_memory", None)
    try:
        return function(*args, **kwargs)
    except NotImplementedError as error:  # which would otherwise count as the kernel's own refusal
        name = f"torch's {getattr(function, '__name__', function)}"
        cause = str(error).partition("\n")[0].partition(". ")[0]
        raise noted(SimulationLimitError(name, f"{name} cannot run on a CPU: {cause}")) from None


@contextlib.contextmanager
def _unrecorded() -> Iterator[None]:
    graph = capture.get()
    if graph is None:
        yield
        return
    graph.is_paused = True
    try:
        yield
    finally:
        graph.is_paused = False

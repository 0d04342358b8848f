"""A stand-in for a CUDA device, to rehearse the GPU's code paths on. Its times mean nothing.

Tensors stay on the CPU, and are marked if they are "on the device". As on a real one, the two kinds
do not mix, a capture cannot read anything back, and a fault or a failed capture lasts for the rest
of the process. `install` has no undo, so it is for a process of its own.
"""

import contextlib
import os
import time
from types import SimpleNamespace

import torch
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode, _disable_current_modes
from torch.utils._pytree import tree_leaves, tree_map

NAME, CUDA = "Mock GPU (not a real device)", torch.device("cuda", 0)
FAULT = "CUDA error: an illegal memory access was encountered"
CASES = [("full", 1, 1, 130), ("sliding", 2, 8, 40)]
READS_BACK = {"item", "tolist", "equal", "unique", "__bool__", "__int__", "__float__", "__index__"}
MAY_MIX = {
    "copy_",
    "to",
    "__getitem__",
    "__setitem__",
    "view_as",
    "_has_compatible_shallow_copy_type",
}
state = SimpleNamespace(fault=None, capture=None, stream=0, capture_is_stuck=False)


def fault():
    """What a kernel does by an illegal access. The error comes later, from whatever runs next."""
    state.fault = FAULT


class RecordedGraph(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.operations, self.is_invalid = [], False

    def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
        if operator is torch.ops.aten._local_scalar_dense.default:
            self.refuse()
        result = operator(*args, **kwargs or {})
        if not operator.is_view and "empty" not in operator.__name__:
            self.operations.append((operator, args, kwargs or {}, result))
        return result

    def refuse(self):
        self.is_invalid = True
        raise RuntimeError("CUDA error: operation not permitted when stream is capturing")

    def replay(self):
        with torch._C.DisableTorchFunction():
            for operator, args, kwargs, result in self.operations:
                fresh = operator(*args, **kwargs)
                for kept, new in zip(tree_leaves(result), tree_leaves(fresh), strict=True):
                    if isinstance(kept, torch.Tensor):
                        kept.copy_(new)


@contextlib.contextmanager
def capturing(graph):
    synchronize()
    if state.capture_is_stuck:
        raise RuntimeError("CUDA error: an earlier capture was never ended")
    state.capture = graph
    try:
        with graph:
            yield
    finally:
        state.capture = None
        if graph.is_invalid:
            state.capture_is_stuck = True
            raise RuntimeError(
                "CUDA error: operation failed due to a previous error during capture"
            )


@contextlib.contextmanager
def on_stream(number):
    usual, state.stream = state.stream, number
    try:
        yield
    finally:
        state.stream = usual


def synchronize(*_):
    if state.capture:
        state.capture.refuse()
    if state.fault:
        raise RuntimeError(state.fault)


class Event:
    def __init__(self, enable_timing):
        self.at = None

    def record(self):
        self.at = time.monotonic()

    def synchronize(self):
        synchronize()

    def elapsed_time(self, end):
        return 1000 * (end.at - self.at)


class Stream:
    """Work runs at once, so there is nothing to wait for."""

    def wait_stream(self, other):
        pass


class Generator(torch.Generator):
    def __new__(cls, device="cpu"):
        return super().__new__(cls)

    def __init__(self, device="cpu"):
        self._device = torch.device(device)

    device = property(lambda self: self._device)


def is_on_the_device(tensor):
    return getattr(tensor.untyped_storage(), "is_mock", False)


def _is_a_device(value):
    return isinstance(value, torch.device) or (isinstance(value, str) and value in ("cpu", "cuda"))


class Placement(TorchFunctionMode):
    def __torch_function__(self, function, types, args=(), kwargs=None):
        name, kwargs = getattr(function, "__name__", ""), kwargs or {}
        tensors = [each for each in tree_leaves((args, kwargs)) if isinstance(each, torch.Tensor)]
        there = [each for each in tensors if is_on_the_device(each)]
        if name == "__get__" and there:
            answers = {"device": CUDA, "is_cuda": True, "is_cpu": False}
            return answers.get(getattr(function.__self__, "__name__", ""), function(*args))
        if function is torch.device or name in ("__get__", "_parse_to"):
            return function(*args, **kwargs)
        named = [
            torch.device(each).type for each in (*args, *kwargs.values()) if _is_a_device(each)
        ]
        goal = name if name in ("cpu", "cuda") else named[0] if named else None
        self._check(name, tensors, there, goal)
        if goal in ("cpu", "cuda"):
            args, kwargs = tree_map(lambda x: "cpu" if _is_a_device(x) else x, (args, kwargs))
            if name in ("to", "cpu", "cuda") and bool(there) != (goal == "cuda"):
                args = (args[0].clone(), *args[1:])
            function = torch.Tensor.cpu if name == "cuda" else function
        result = function(*args, **kwargs)
        if goal == "cuda" or (there and not goal and name != "copy_"):
            for each in tree_leaves(tuple(result) if isinstance(result, tuple) else result):
                if isinstance(each, torch.Tensor):
                    each.untyped_storage().is_mock = True
        return result

    def _check(self, name, tensors, there, goal):
        if (there or goal == "cuda") and state.fault:
            raise RuntimeError(state.fault)
        if there and state.capture and (name in READS_BACK or goal == "cpu"):
            state.capture.refuse()
        on_the_host = [each for each in tensors if each.dim() and not is_on_the_device(each)]
        is_indexed_from_there = (
            name in ("__getitem__", "__setitem__") and tensors[0] is not (there or tensors)[0]
        )
        if there and on_the_host and (name not in MAY_MIX or is_indexed_from_there):
            raise RuntimeError(f"Expected all tensors to be on the same device, in {name}")


def _launch_through_the_interpreter():
    os.environ["TRITON_INTERPRET"] = "1"
    from triton.runtime.interpreter import InterpretedFunction

    from roofproof.sanitizer.interpreter.patched import patched_interpreter

    usual = InterpretedFunction.run

    def run(*args, **kwargs):
        with torch._C.DisableTorchFunction(), _disable_current_modes(), patched_interpreter():
            usual(*args, **kwargs)

    def launch(*args, **kwargs):
        if not all(is_on_the_device(each) for each in tree_leaves(args) if torch.is_tensor(each)):
            raise ValueError("Pointer argument cannot be accessed from Triton (cpu tensor?)")
        if state.capture:
            state.capture.operations.append((run, args, kwargs, None))
        else:
            run(*args, **kwargs)

    with patched_interpreter():  # its probes launch kernels of their own
        InterpretedFunction.run = launch


def _has_no_compiler(*_, **__):
    raise RuntimeError("the mock has no compiler")


def install():
    properties = SimpleNamespace(name=NAME, major=9, minor=0, multi_processor_count=2, uuid="mock")
    vars(torch.cuda).update(
        is_available=lambda: True,
        device_count=lambda: 1,
        device=lambda _: contextlib.nullcontext(),
        get_device_name=lambda *_: NAME,
        get_device_properties=lambda *_: properties,
        mem_get_info=lambda *_: (2**32, 2**32),
        current_stream=lambda *_: SimpleNamespace(cuda_stream=state.stream),
        is_current_stream_capturing=lambda: bool(state.capture),
        synchronize=synchronize,
        Event=Event,
        Stream=Stream,
        _sleep=lambda cycles: None,
        stream=on_stream,
        CUDAGraph=RecordedGraph,
        graph=capturing,
    )
    torch.Generator, torch.compile, torch.compiler.reset = Generator, _has_no_compiler, lambda: None
    _launch_through_the_interpreter()

    from roofproof.contracts import shapes
    from roofproof.tracking.timing import benchmark, machine, timer

    timer._FLUSH_BYTES = 2**10
    benchmark._SECONDS_PER_BENCHMARK = 0
    machine._COPY_BYTES["cuda"] = 2**20
    machine._MATRIX_SIDE["cuda"] = 128
    shapes.challenge_cases = lambda _: [shapes.Case(*each) for each in CASES]
    Placement().__enter__()

    run_backward = torch.autograd._engine_run_backward

    def with_placement(*arguments, **options):
        with Placement():  # torch leaves a mode while the mode handles a call
            return run_backward(*arguments, **options)

    torch.autograd._engine_run_backward = with_placement

"""Imports an engine's kernel files, unchanged, and stubs the rest of its package.

Importing vLLM itself needs its dependencies and a GPU, and calls out to a server. This runs none of
that, so `pip install --no-deps` is enough. Nothing of torch or Triton is stubbed: the engine's own
questions about the GPU are passed on to torch, which roofproof's simulated GPU answers.
"""

import enum
import functools
import importlib
import importlib.abc
import importlib.util
import inspect
import os
import re
import runpy
import sys
from collections.abc import Callable
from contextlib import nullcontext
from importlib.machinery import ModuleSpec, PathFinder
from pathlib import Path
from types import ModuleType
from typing import Any

import torch
import triton
import triton.language as tl

from roofproof.sanitizer.devices import faithful_to_a_gpu, interpreter_is_on
from roofproof.sanitizer.gpu.hardware import DEFAULT_GPU, find_gpu
from roofproof.sanitizer.gpu.simulation import simulated_gpu

# Where releases have kept their Triton kernels.
FOLDERS = {
    "vllm": (
        "v1.attention.ops",
        "attention.ops",
        "model_executor.layers.triton_kernel",
        "model_executor.layers.fused_moe",
    ),
    "sglang": ("kernels.ops.attention", "srt.layers.attention.triton_ops", "srt.layers"),
    "lmdeploy": ("pytorch.kernels.cuda",),
    "flag_gems": ("ops", "fused"),
    "aiter": ("ops.triton.attention",),
}
# The modules that are real here: the kernels, and the code that configures and launches them.
_REAL = re.compile(
    r"""vllm\..*\.(triton_(unified_attention|attention_helpers|decode_attention)
        |chunked_prefill_paged_decode|prefix_prefill
        |triton_reshape_and_cache_flash|fused_moe\.fused_moe)
    |sglang\..*\.(decode_attention|extend_attention|score_mod)
    |lmdeploy\.pytorch\.kernels\.cuda\.(pagedattention|utils)
    |flag_gems\.(ops\.(attention|flash_api|flash_kernel)|fused\.flash_mla
        |runtime.*|utils(?!\.models).*)
    |aiter\.ops\.triton\.((_triton_kernels\.)?attention\.unified_attention
        |_triton_kernels\.flash_attn_triton_amd\.utils
        |utils\.(types|_triton\.(arch_info|kernel_repr)))""",
    re.VERBOSE,
)
# Without these, FlagGems runs every vendor's tool to find the GPU, and writes to the home folder.
_FLAGGEMS_SETTINGS = {"GEMS_VENDOR": "nvidia", "FLAGGEMS_DB_URL": "sqlite://"}


class _Absent:
    """Any feature, platform or setting that is asked about is off."""

    def __init__(self, **known: Any) -> None:
        vars(self).update(known)

    def __getattr__(self, name: str) -> "_Absent":
        if name.startswith("__"):
            raise AttributeError(name)
        return _Absent()

    def __call__(self, *_: Any, **__: Any) -> bool:
        return False

    def __bool__(self) -> bool:
        return False

    def __or__(self, _: Any) -> "_Absent":
        """A stubbed class may stand in an annotation, as `Config | None`."""
        return self


def _dispatcher(*, kernel: Any, **_: Any) -> Callable[..., Any]:
    """vLLM's decorator for a function that returns a grid and arguments, less its warm-up."""

    def decorate(plan: Callable[..., Any]) -> Callable[..., None]:
        def launch(*arguments: Any, **options: Any) -> None:
            grid, given = plan(*arguments, **options)
            kernel[grid](**given)

        return launch

    return decorate


def _is_nvidia() -> bool:
    return torch.version.hip is None


def _capability(*_: Any) -> tuple[int, int]:
    return torch.cuda.get_device_capability()


def _multiprocessors(*_: Any) -> int:
    return int(torch.cuda.get_device_properties().multi_processor_count)


_QUANTIZATION_MODES = (
    "NONE FP8_PER_TENSOR INT8_PER_TOKEN_HEAD FP8_PER_TOKEN_HEAD INT4_PER_TOKEN_HEAD"
)
_KNOWN: dict[str, Any] = {
    "triton": triton,
    "tl": tl,
    "init_logger": lambda _: _Absent(),
    "triton_kernel_dispatcher_with_warmup": _dispatcher,
    "KVQuantMode": enum.IntEnum("KVQuantMode", _QUANTIZATION_MODES, start=0),
    "is_quantized_kv_cache": lambda name: name.startswith("fp8"),
    "FP8_DTYPE": torch.float8_e4m3fn,
    "get_fp8_min_max": lambda: (-448.0, 448.0),
    "current_platform": _Absent(
        is_cuda=_is_nvidia,
        is_rocm=lambda: not _is_nvidia(),
        fp8_dtype=lambda: torch.float8_e4m3fn,
        get_device_capability=_capability,
        has_device_capability=lambda wanted: divmod(wanted, 10) <= _capability(),
    ),
    "current_arch": lambda: _Absent(
        is_sm=lambda *wanted: wanted == _capability()[: len(wanted)],
        is_sm_at_least=lambda *wanted: wanted <= _capability(),
    ),
    "get_device_core_count": _multiprocessors,
    "get_num_sms": _multiprocessors,
    "is_cuda": _is_nvidia,
    "is_cuda_available": _is_nvidia,
    "is_hip": lambda: not _is_nvidia(),
    "get_logger": lambda _: _Absent(),
    "QuantPolicy": enum.IntEnum(
        "QuantPolicy",
        {"NONE": 0, "INT4": 4, "INT8": 8, "FP8": 16, "FP8_E5M2": 17, "TURBO_QUANT": 42},
    ),
    "device": "cuda",
    "vendor_name": _FLAGGEMS_SETTINGS["GEMS_VENDOR"],
}


class _Stub(ModuleType):
    def __getattr__(self, name: str) -> Any:
        if _REAL.fullmatch(module := f"{self.__name__}.{name}"):
            return importlib.import_module(module)
        return _KNOWN[name] if name in _KNOWN else getattr(_Absent(), name)


class _Finder(importlib.abc.MetaPathFinder, importlib.abc.Loader):
    def find_spec(self, name: str, *_: Any) -> ModuleSpec | None:
        if name.partition(".")[0] not in FOLDERS:
            return None
        if _REAL.fullmatch(name):
            return importlib.util.spec_from_file_location(name, _file(name))
        return ModuleSpec(name, self, is_package=True)

    def create_module(self, spec: ModuleSpec) -> ModuleType:
        return _Stub(spec.name)

    def exec_module(self, module: ModuleType) -> None:
        if module.__name__ == "flag_gems":
            os.environ.update(_FLAGGEMS_SETTINGS)


_FINDER = _Finder()


def _file(module: str) -> Path:
    engine, *parts = module.split(".")
    installed = PathFinder.find_spec(engine)
    if not (installed and installed.submodule_search_locations):
        raise ImportError(f"{engine} is not installed; the top of its adapter says how to get it")
    path = Path(installed.submodule_search_locations[0], *parts)
    return path / "__init__.py" if (path / "__init__.py").exists() else path.with_suffix(".py")


def stub_the_engines() -> None:
    """From here on, this process imports only the engines' kernel files."""
    if _FINDER not in sys.meta_path:
        sys.meta_path.insert(0, _FINDER)


def kernel_file(engine: str, name: str) -> Any:
    modules = (f"{engine}.{folder}.{name}" for folder in FOLDERS[engine])
    if not (module := next((each for each in modules if _file(each).exists()), None)):
        raise ImportError(f"this release of {engine} has no {name}.py where it is looked for")
    stub_the_engines()
    return importlib.import_module(module)


def takes(function: Callable[..., Any], parameter: str) -> bool:
    return parameter in inspect.signature(function).parameters


@functools.cache
def mentions(function: Callable[..., Any], name: str) -> bool:
    return name in inspect.getsource(function)


def offered(function: Callable[..., Any], **arguments: str) -> list[str]:
    """The features that this release has: each keyword whose argument `function` takes."""
    return [feature for feature, argument in arguments.items() if takes(function, argument)]


def call(function: Callable[..., Any], **arguments: Any) -> None:
    """An older release takes fewer arguments. Its adapter then declares fewer features."""
    function(**{name: value for name, value in arguments.items() if takes(function, name)})


def new_rows(
    table: torch.Tensor, lengths: torch.Tensor, starts: torch.Tensor, page_size: int
) -> tuple[torch.Tensor, torch.Tensor]:
    """Each query's own page and row, for a kernel that takes the new keys apart from the cache."""
    request = torch.repeat_interleave(starts.diff().long())
    position = torch.arange(len(request), device=table.device) + (lengths - starts[1:])[request]
    position = position.clamp(min=0)  # of an empty request's query
    return table[request, position // page_size].long(), position % page_size


def _run_with_the_engines_stubbed(script: Path) -> None:
    """On the simulated GPU. The interpreter is left as it is, so none of our patches can be the
    cause of what a reproducer shows."""
    if not interpreter_is_on():
        sys.exit("Set TRITON_INTERPRET=1.")
    stub_the_engines()
    # From Hopper on, LMDeploy overlaps its launches, with assembly that needs those patches.
    is_lmdeploy = script.name.startswith("lmdeploy")
    with simulated_gpu(find_gpu("a100-80gb" if is_lmdeploy else DEFAULT_GPU)):
        if is_lmdeploy:  # the interpreter replaces `tl.exp2`, but not an alias of it
            kernels = kernel_file("lmdeploy", "pagedattention")
            kernels.tl_exp2, kernels.tl_log2 = lambda x: tl.exp2(x), lambda x: tl.log2(x)
        # fla casts a loop's variable, which is a plain int without our patches.
        with faithful_to_a_gpu("cpu") if script.name.startswith("fla_") else nullcontext():
            runpy.run_path(str(script))


if __name__ == "__main__":
    _run_with_the_engines_stubbed(Path(sys.argv[1]))

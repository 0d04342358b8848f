"""The pretended GPU, and stubs for all that would need a real one."""

import importlib
import os
import sys
from importlib.machinery import ModuleSpec
from types import SimpleNamespace
from typing import Any
from unittest.mock import MagicMock

_VARIABLES = {
    "CUDA_VISIBLE_DEVICES": "",  # if unset, vLLM replaces Triton by a dummy that breaks Mamba
    "TORCHDYNAMO_DISABLE": "1",
    "OMP_NUM_THREADS": "1",
    "TRANSFORMERS_VERBOSITY": "error",
    "VLLM_LOGGING_LEVEL": "ERROR",
}
_COMPILED_PARTS = (
    "_C_stable_libtorch",
    "_moe_C_stable_libtorch",
    "_flashmla_C",
    "_flashmla_extension_C",
    "vllm_flash_attn._vllm_fa2_C",
    "vllm_flash_attn._vllm_fa3_C",
    "vllm_flash_attn.cute",
)
_MOCKED = (
    *(f"vllm.{part}" for part in _COMPILED_PARTS),
    "cuda",
    "cutlass",
    "deep_gemm",
    "flashinfer",
    "quack",
    "tilelang",
    "tvm_ffi",
    "cv2",
    "torchcodec",
    "torchvision",
    "xgrammar",
)
_GPUS_ON_THE_NODE = 1024  # so that no split is refused for want of GPUs


def install(device: dict[str, Any]) -> None:
    """Each step relies on those before it."""
    os.environ.update(_VARIABLES)
    # These two look for optional packages, and must not find the mocks.
    _imported("torch.testing._internal.distributed.fake_pg")
    _imported("transformers")
    sys.meta_path.insert(0, _MockImporter())
    _pretend_to_torch(device)
    _choose_the_cuda_platform()
    _stub_kernels()
    _stub_libraries()
    _stub_other_processes()


def _imported(name: str) -> Any:
    return importlib.import_module(name)


class _MockImporter:
    def find_spec(self, name: str, path: object, target: object = None) -> ModuleSpec | None:
        loader: Any = self
        is_mocked = any(name == root or name.startswith(f"{root}.") for root in _MOCKED)
        return ModuleSpec(name, loader, is_package=True) if is_mocked else None

    def create_module(self, spec: ModuleSpec) -> MagicMock:
        return MagicMock(name=spec.name, __name__=spec.name)

    def exec_module(self, module: object) -> None:
        """A mock has no code to run."""


def _pretend_to_torch(device: dict[str, Any]) -> None:
    torch = _imported("torch")
    # The count of multiprocessors sizes only small workspaces, so it is an H100's for all.
    properties = SimpleNamespace(**device, multi_processor_count=132, is_integrated=False)
    torch.cuda.get_device_properties = lambda *_: properties
    torch.cuda.get_device_capability = lambda *_: (properties.major, properties.minor)
    torch.cuda.current_device = torch.accelerator.current_device_index = lambda: 0
    torch.accelerator.synchronize = torch.accelerator.empty_cache = lambda *_: None
    torch.Event = torch.cuda.Event = torch.cuda.Stream = MagicMock


def _choose_the_cuda_platform() -> None:
    platforms = _imported("vllm.platforms")
    without_nvml = "vllm.platforms.cuda.NonNvmlCudaPlatform"
    platforms.resolve_current_platform_cls_qualname = lambda: without_nvml
    platforms._current_platform = None
    cuda: Any = type(platforms.current_platform)
    cuda.device_count = staticmethod(lambda: _GPUS_ON_THE_NODE)
    cuda.is_pin_memory_available = staticmethod(lambda: False)


class _Operators(SimpleNamespace):
    """Most operators write in place, so doing nothing leaves every size right."""

    def __getattr__(self, name: str) -> MagicMock:
        return MagicMock(name=name, return_value=None)


def _stub_kernels() -> None:
    torch = _imported("torch")
    # These register every operator that they can see, so they must not see the stubs.
    _imported("vllm._cpu_ops")
    _imported("vllm._custom_ops")

    def in_marlin_tiles(weight: Any, inputs: int, outputs: int, bits: int, *_: object) -> Any:
        return weight.new_empty(inputs // 16, outputs * 16 * bits // 32)  # of int32

    torch.ops._C = _Operators(
        awq_marlin_repack=in_marlin_tiles,
        gptq_marlin_repack=in_marlin_tiles,
        machete_prepack_B=lambda weight, *_: torch.empty_like(weight),
        cutlass_scaled_mm_supports_fp8=lambda capability: capability >= 89,
        cutlass_scaled_mm_supports_block_fp8=lambda capability: capability >= 90,
        cutlass_scaled_mm_supports_fp4=lambda capability: capability >= 100,
        cutlass_group_gemm_supported=lambda capability: 90 <= capability < 110,
        mxfp4_experts_quant_supported=lambda capability: capability >= 100,
    )
    torch.ops._moe_C = _Operators(moe_permute_unpermute_supported=lambda: True)


def _row_numbers(_cache: object, matrix: Any, *_: object, **__: object) -> Any:
    return _imported("torch").arange(matrix.shape[0], device="meta")


def _stub_libraries() -> None:
    _imported("flashinfer.utils").get_trtllm_gen_multi_ctas_kv_counter_bytes = lambda *_: 0
    experts = _imported("flashinfer.fused_moe.core")  # on Blackwell, these reorder an expert's rows
    experts._maybe_get_cached_w3_w1_permute_indices = _row_numbers
    experts.get_w2_permute_indices_with_cache = _row_numbers
    # On Hopper this only reorders the scales.
    _imported("deep_gemm").transform_sf_into_required_layout = lambda sf, **_: sf
    _imported("vllm.model_executor.models.llama")  # transformers replaces its module on the way
    _imported("transformers").PixtralProcessor = None  # looking it up raises, with no torchvision
    _imported("vllm.v1.worker.workspace").init_workspace_manager(_imported("torch").device("meta"))


def _stub_other_processes() -> None:
    """One process plays each rank in turn, with no peer, port or communicator."""
    distributed = _imported("torch.distributed")
    state = _imported("vllm.distributed.parallel_state")
    new_group = distributed.new_group

    def coordinator(ranks: Any, *_: object, group_name: str | None = None, **__: object) -> Any:
        group = state.GroupCoordinator(ranks, 0, "fake", False, group_name=group_name)
        if group_name == "ep":  # the experts' layers look for the manager of their all-to-all
            manager = SimpleNamespace(rank=group.rank_in_group, world_size=group.world_size)
            group.device_communicator = SimpleNamespace(
                all2all_manager=manager, destroy=lambda: None
            )
        return group

    distributed.new_group = lambda ranks, **_: new_group(ranks, backend="fake")
    state.init_model_parallel_group = coordinator
    _imported("vllm.config.parallel").get_open_ports_list = lambda count: [0] * count
    # A subprocess would inspect the model's class with no stubs, and no guard on the network.
    _imported("vllm.model_executor.models.registry")._run_in_subprocess = lambda inspect: inspect()

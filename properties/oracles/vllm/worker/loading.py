"""Has vLLM read its arguments, and load one rank's part of the model."""

import json
from pathlib import Path
from typing import Any

import torch
from torch.testing._internal.distributed.fake_pg import FakeStore
from transformers.models.auto import modeling_auto
from vllm.config import set_current_vllm_config
from vllm.distributed import parallel_state
from vllm.engine.arg_utils import EngineArgs
from vllm.model_executor.model_loader.utils import initialize_model, process_weights_after_loading
from vllm.platforms import current_platform
from vllm.usage.usage_lib import UsageContext
from vllm.utils.torch_utils import set_default_torch_dtype

from .meta import MetaForCuda, held_bytes


def write_checkpoint(folder: Path, files: dict[str, Any]) -> None:
    for name, content in files.items():
        whole = _with_architectures(content) if name == "config.json" else content
        (folder / name).write_text(json.dumps(whole))


def _with_architectures(config: dict[str, Any]) -> dict[str, Any]:
    """A config that names no class means the one that generates text. vLLM would drop its head."""
    classes = {
        **modeling_auto.MODEL_FOR_CAUSAL_LM_MAPPING_NAMES,
        **modeling_auto.MODEL_FOR_IMAGE_TEXT_TO_TEXT_MAPPING_NAMES,
    }
    if config.get("architectures") or config.get("model_type") not in classes:
        return config
    return config | {"architectures": [classes[config["model_type"]]]}


def engine_config(folder: Path, arguments: dict[str, Any], kv_bits: int | None) -> Any:
    """As `vllm serve` makes it. Remote code stays off, as it is by default."""
    given = {name: value for name, value in arguments.items() if value is not None}
    given |= {"model": str(folder), "skip_tokenizer_init": True, "load_format": "dummy"}
    if kv_bits == 8:
        given["kv_cache_dtype"] = "fp8"
    elif kv_bits == 16:
        dtype = EngineArgs(**given).create_model_config().dtype
        given["kv_cache_dtype"] = str(dtype).removeprefix("torch.")
    config = EngineArgs(**given).create_engine_config(UsageContext.OPENAI_API_SERVER)
    if config.parallel_config.data_parallel_size > 1 and not config.model_config.is_moe:
        config.parallel_config.reconfigure_for_independent_dp_rank()  # as each engine does
    return config


def load_stage(config: Any, stage: int) -> int:
    """Does what the stage's first rank does before it is profiled. Returns the bytes it holds."""
    with set_current_vllm_config(config):
        _become_a_rank(config.parallel_config, stage)
        with set_default_torch_dtype(config.model_config.dtype), MetaForCuda():
            with torch.device("meta"):
                model = initialize_model(config)
            process_weights_after_loading(model, config.model_config, torch.device("meta"))
        current_platform.update_block_size_for_backend(config)
    return held_bytes(model)


def _become_a_rank(parallel: Any, stage: int) -> None:
    parallel_state.destroy_model_parallel()
    parallel_state.destroy_distributed_environment()
    tp, pp = parallel.tensor_parallel_size, parallel.pipeline_parallel_size
    ranks = tp * pp * parallel.data_parallel_size
    torch.distributed.init_process_group(
        "fake", store=FakeStore(), rank=stage * tp, world_size=ranks
    )
    parallel_state._WORLD = parallel_state.init_world_group(list(range(ranks)), 0, "fake")
    parallel_state.initialize_model_parallel(tp, pp)

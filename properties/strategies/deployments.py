"""What someone asks vLLM to serve: a checkpoint in some format, a GPU, and a few options."""

import functools
from collections.abc import Collection, Sequence
from typing import Any

from roofproof.harness.sampling.backend import sample
from roofproof.harness.sampling.cases import Choose, Strategy, by_cases, singly
from roofproof.harness.sampling.configs import ConfigStrategy
from roofproof.harness.sampling.plan import SamplingPlan
from roofproof.properties.strategies.servable import SERVABLE, Drawn
from roofproof.spec.questions import Config

_CLASSIFIERS = {"llama": "Llama", "qwen2": "Qwen2", "qwen3": "Qwen3", "gemma2": "Gemma2"}
_EXPERT_COUNTS = {"num_experts", "num_local_experts", "n_routed_experts"}
# A real checkpoint leaves its routers, its narrow gates and its encoder at 16 bits.
_LEFT_ALONE = [
    "lm_head",
    *(f"re:.*{name}$" for name in ("gate", "router", "in_proj_b?a?", "conv1d", "weights_proj")),
    "re:.*(visual|vision_tower|multi_modal_projector).*",
]
_FP8 = {"num_bits": 8, "type": "float", "symmetric": True}


def _compressed(form: str, weights: Drawn, inputs: Drawn | None = None, **more: Any) -> Drawn:
    group = {"targets": ["Linear"], "weights": weights, "input_activations": inputs}
    described = {"format": form, "config_groups": {"group_0": group}, "ignore": _LEFT_ALONE}
    return {"quant_method": "compressed-tensors", **described, **more}


def _packed(bits: int, group: int, **more: Any) -> Drawn:
    weights = {"num_bits": bits, "type": "int", "strategy": "group", "group_size": group}
    return _compressed("pack-quantized", weights | {"symmetric": True}, **more)


_DYNAMIC_FP8 = _compressed(
    "float-quantized", _FP8 | {"strategy": "channel"}, _FP8 | {"strategy": "token", "dynamic": True}
)
WITH_AN_FP8_CACHE = _DYNAMIC_FP8 | {
    "kv_cache_scheme": _FP8 | {"strategy": "tensor", "dynamic": False}
}
_BLOCK_FP8: Drawn = {
    "quant_method": "fp8",
    "activation_scheme": "dynamic",
    "weight_block_size": [128, 128],
}
_AWQ: Drawn = {
    "quant_method": "awq",
    "bits": 4,
    "group_size": 128,
    "zero_point": True,
    "version": "gemm",
}
_GPTQ: Drawn = {
    "quant_method": "gptq",
    "bits": 4,
    "group_size": 128,
    "sym": True,
    "desc_act": False,
}
_NVFP4: Drawn = {
    "quant_method": "modelopt",
    "quant_algo": "NVFP4",
    "group_size": 16,
    "kv_cache_quant_algo": "FP8",
    "exclude_modules": ["lm_head"],
}
_MXFP4 = {"quant_method": "mxfp4", "modules_to_not_convert": ["model.layers.*.self_attn"]}
# A parent in `ignore` covers none of its children, and a pattern covers what it matches.
_WITH_PARENTS_LISTED = _packed(
    4, 128, ignore=[*_LEFT_ALONE, *(f"model.layers.{n}.self_attn" for n in range(12))]
)
_WITH_SOME_LEFT_ALONE = _packed(
    4, 32, ignore=[*_LEFT_ALONE, r"re:.*layers\.[0-3]\..*", "re:.*o_proj"]
)
_OF_ANY_MODEL: list[list[Drawn]] = [[_DYNAMIC_FP8], [_packed(4, 128), _packed(8, 128)]]
_OF_A_PLAIN_MODEL: list[list[Drawn]] = [
    *_OF_ANY_MODEL,
    *singly([WITH_AN_FP8_CACHE, _BLOCK_FP8, _AWQ, _GPTQ, _NVFP4]),
    *singly([_WITH_PARENTS_LISTED, _WITH_SOME_LEFT_ALONE]),
]
_FORMATS: dict[str, list[list[Drawn]]] = {
    **dict.fromkeys(("llama", "qwen2", "qwen3", "mistral", "gemma2"), _OF_A_PLAIN_MODEL),
    **dict.fromkeys(("qwen3_moe", "mixtral"), _OF_A_PLAIN_MODEL),
    "deepseek_v3": [[_BLOCK_FP8]],
    "deepseek_v32": [[_BLOCK_FP8]],
    "gpt_oss": [[_MXFP4]],
}


def checkpoint(choose: Choose, family: str) -> Drawn:
    config = {"model_type": family, **SERVABLE[family](choose), "dtype": "bfloat16"}
    if family in _CLASSIFIERS and choose([False], [False], [False], [True]):
        name = f"{_CLASSIFIERS[family]}ForSequenceClassification"
        return config | {"architectures": [name], "id2label": {"0": "reward"}}
    if choose([False], [True]):
        return config | {"quantization_config": choose(*_FORMATS.get(family, _OF_ANY_MODEL))}
    return config


class _Checkpoints:
    common = ()

    def families(self, asked: Collection[str]) -> Sequence[str]:
        return [name for name in SERVABLE if name in asked or not asked]

    def key_names(self) -> set[str]:
        return _key_names()

    def covering(self, family: str) -> Sequence[int]:
        """No key has a style here, so the covering is four free configs."""
        return range(4)

    def draw(self, choose: Choose, family: str, variant: int | None) -> Drawn:
        return checkpoint(choose, family)


def checkpoints() -> Strategy:
    return ConfigStrategy(_Checkpoints())


@functools.cache
def _key_names() -> set[str]:
    names: set[str] = set()
    for config in sample(checkpoints(), SamplingPlan(effort="every key")):
        names.update(config, config.get("text_config", ()))
    return names


def deployment(choose: Choose, config: Config, *, always_split: bool = False) -> Drawn:
    """Arguments of `serving_memory`. They are few at a time, since a calculator that lacks one
    cannot be judged on the others."""
    text = config.get("text_config") or config
    limit = text.get("max_position_embeddings") or 2048
    is_quantized = "quantization_config" in config
    return {
        "gpu": choose(*singly(_gpus(is_quantized, text))),
        "context": choose([limit], [min(8192, limit)], range(1, min(3000, limit)), range(1, limit)),
        **(_split(choose, text) if always_split or choose([False], [True]) else {}),
        **choose(
            [{}],
            [{"kv_bits": 8}, {"kv_bits": 8}, {"kv_bits": 16}],
            [{"max_num_batched_tokens": tokens} for tokens in (2048, 5000, 16384, 32768)],
            [{"block_size": size} for size in (16, 32, 128, 256) if "kv_lora_rank" not in text]
            or [{"kv_bits": 8}],  # latent attention's kernels each have one block size
            [{"max_num_seqs": 16}, {"max_num_seqs": 128, "max_num_batched_tokens": 1024}],
        ),
        **(choose([{}], [{"text_only": True}]) if "vision_config" in config else {}),
    }


@by_cases
def deployments(choose: Choose, config: Config) -> Drawn:
    return deployment(choose, config)


@by_cases
def split_deployments(choose: Choose, config: Config) -> Drawn:
    return deployment(choose, config, always_split=True)


def _gpus(is_quantized: bool, text: Config) -> list[str]:
    """The stubs repack weights as Hopper's and Ampere's kernels do, and not as Blackwell's."""
    if "index_topk" in text:  # Hopper is the first with a kernel for sparse attention
        return ["h100", "h200"]
    return ["h100", "h100", "h200", "a100-80gb", "l40s", "h100" if is_quantized else "b200"]


def _split(choose: Choose, text: Config) -> Drawn:
    # These pass vLLM's first check, on the heads, so that its later ones decide.
    odd = [n for n in (3, 5, 6, 10, 12, 32) if (text.get("num_attention_heads") or 1) % n == 0]
    usual: list[list[Drawn]] = [
        [{"tp": 2}, {"tp": 4}],
        [{"tp": 8}, {"tp": 16}],
        [{"tp": degree} for degree in odd or [3]],
        [{"pp": 2}, {"pp": 3}, {"tp": 2, "pp": 2}],
    ]
    of_experts: list[list[Drawn]] = [
        [{"tp": degree, "ep": True} for degree in (2, 4, 8, 16)],
        [{"dp": 2}, {"dp": 4, "ep": True}, {"dp": 2, "tp": 2, "ep": True}],
    ]
    if _EXPERT_COUNTS & text.keys():
        usual += of_experts + of_experts  # as often as all the others together
    split: Drawn = choose(*usual)
    return split

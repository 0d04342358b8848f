"""Fine-tuning steps: the families that the training laws draw, and the options of a recipe."""

from typing import Any

from hypothesis import strategies as st

from roofproof.properties.strategies.configs import COMMON, configs
from roofproof.properties.strategies.edges import small
from roofproof.properties.strategies.keys import Drawn, Strategy
from roofproof.spec.questions import METHODS
from roofproof.spec.recipe import OPTIMIZERS

DENSE = (*COMMON, "ministral", "granite", "phi3", "gemma", "gemma2", "gemma3_text")
TRAINED = (*DENSE, "mixtral", "qwen2_moe", "qwen3_moe")
trained_configs = configs(*TRAINED)

_WORKLOAD = {"batch": st.integers(1, 8), "seq_len": st.integers(2, 64) | st.integers(65, 8192)}
_SWITCHES: dict[str, Strategy] = {
    "rank": st.integers(1, 128),
    "checkpointing": st.just(False),
    "eager_attention": st.just(True),
    "grad_accum_buffer": st.just(True),
    "precision": st.just("mixed"),
    "keep_logits": st.just(True),
}
recipes = st.fixed_dictionaries(
    {"method": st.sampled_from(METHODS), **_WORKLOAD},
    optional={**_SWITCHES, "fused_ce": st.just(True), "optimizer": st.sampled_from(OPTIMIZERS)},
)
sharded_recipes = st.fixed_dictionaries(
    {
        "method": st.sampled_from(["full", "lora"]),
        "gpus": st.sampled_from([2, 4, 8]),
        "sharding": st.sampled_from(["fsdp", "zero2", "ddp"]),
        **_WORKLOAD,
    },
    optional={**_SWITCHES, "optimizer": st.sampled_from(["adamw_foreach", "sgd"])},
)


def sizable(model_type: str = "llama", **keys: Any) -> Drawn:
    """Few layers, so that it traces quickly, and wide enough that no fixed slack hides an error."""
    sizes = {"hidden_size": 1024, "intermediate_size": 3072, "head_dim": 128, "vocab_size": 2048}
    return small(model_type, **sizes | {"num_hidden_layers": 1, "pad_token_id": None} | keys)


def pinned_step(config: Drawn, method: str, seq_len: int, batch: int = 1, **options: Any) -> Drawn:
    recipe = {"method": method, "batch": batch, "seq_len": seq_len, **options}
    return {"config": config, "recipe": recipe}

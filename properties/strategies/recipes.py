"""Fine-tuning steps: the families that the training laws draw, and the options of a recipe."""

from collections.abc import Sequence
from typing import Any

from roofproof.harness.sampling.cases import Choose, by_cases, singly
from roofproof.properties.strategies.configs import COMMON, configs
from roofproof.properties.strategies.edges import small
from roofproof.properties.strategies.keys import Drawn
from roofproof.properties.strategies.shapes import SHARDABLE, TRACEABLE
from roofproof.spec.questions import METHODS
from roofproof.spec.recipe import OPTIMIZERS, SHARDINGS

DENSE = (*COMMON, "ministral", "granite", "phi3", "gemma", "gemma2", "gemma3_text")
TRAINED = (*DENSE, "mixtral", "qwen2_moe", "qwen3_moe")
trained_configs = configs(*TRAINED)

traceable_configs = configs(*TRAINED, shapes=TRACEABLE)
shardable_configs = configs(*TRAINED, shapes=SHARDABLE)

QWEN_2_5_3B = {
    "model_type": "qwen2",
    "hidden_size": 2048,
    "intermediate_size": 11008,
    "num_hidden_layers": 36,
    "num_attention_heads": 16,
    "num_key_value_heads": 2,
    "vocab_size": 151936,
    "tie_word_embeddings": True,
}

_SWITCHES = {
    "checkpointing": False,
    "eager_attention": True,
    "grad_accum_buffer": True,
    "precision": "mixed",
    "keep_logits": True,
}
# Steps that peak in the loss, in the scores, in the stored activations and in the optimizer.
_PEAKS: list[tuple[Drawn, range]] = [
    ({"method": "lora", "fused_ce": False, "eager_attention": False}, range(2048, 4097)),
    ({"eager_attention": True, "fused_ce": True}, range(4096, 8193)),
    ({"checkpointing": False, "fused_ce": True, "eager_attention": False}, range(4096, 8193)),
    ({"method": "full", "optimizer": "adamw_foreach", "batch": 1}, range(2, 33)),
]


def _recipe(choose: Choose, methods: Sequence[str], optimizers: Sequence[str]) -> Drawn:
    recipe = {
        "method": choose(*singly(methods)),
        "batch": choose([1], range(2, 9)),
        "seq_len": choose(range(2, 65), range(65, 8193)),
    }
    options: dict[str, Sequence[Any]] = {"rank": range(1, 129), "optimizer": optimizers}
    options |= {name: [value] for name, value in _SWITCHES.items()}
    for name, values in options.items():
        recipe |= choose([{}], [{name: value} for value in values])
    return recipe


def _single_gpu_recipe(choose: Choose) -> Drawn:
    return {**_recipe(choose, METHODS, OPTIMIZERS), **choose([{}], [{"fused_ce": True}])}


recipes = by_cases(_single_gpu_recipe)


@by_cases
def peak_recipes(choose: Choose) -> Drawn:
    """First one for each place where a step can peak, with the other options as they fall."""
    recipe = _single_gpu_recipe(choose)
    if not (peak := choose.ranked(*singly(_PEAKS), [None], [None])):
        return recipe
    return {**recipe, **peak[0], "seq_len": choose(peak[1])}


@by_cases
def sharded_recipes(choose: Choose) -> Drawn:
    recipe = _recipe(choose, ("full", "lora"), ("adamw_foreach", "sgd"))
    # The first is a step whose peak is mostly its sharded state.
    mostly_state = {"sharding": "fsdp", "method": "full", "batch": 1, "seq_len": 64}
    shardings = [{"sharding": name} for name in ("zero2", "ddp", "fsdp")]
    return {**recipe, "gpus": choose([4, 8], [2]), **choose.ranked([mostly_state], shardings)}


@by_cases
def master_recipes(choose: Choose) -> Drawn:
    """Apart from the others, since a calculator that takes `precision` need not know this one."""
    recipe = _recipe(choose, ("full", "lora"), ("adamw_foreach", "sgd"))
    mostly_state = {"sharding": "fsdp", "gpus": 8, "method": "full", "batch": 1, "seq_len": 64}
    others = [{"sharding": name, "gpus": n} for name in SHARDINGS for n in (1, 2, 4, 8)]
    return {**recipe, **choose.ranked([mostly_state], others, others), "precision": "master"}


@by_cases
def saving_recipes(choose: Choose) -> Drawn:
    """Steps whose peak is mostly what the layers save for the backward pass."""
    sizes = {"batch": choose(range(2, 5)), "seq_len": choose(range(2048, 4097))}
    method = choose.ranked(["full"], ["lora"])
    return {"method": method, **sizes, "checkpointing": False, "fused_ce": True}


@by_cases
def zero2_recipes(choose: Choose) -> Drawn:
    sizes = {"batch": choose([1], range(2, 9)), "seq_len": choose(range(128, 4097))}
    return {"method": "full", **sizes, "gpus": choose([2, 4], [8]), "sharding": "zero2"}


def is_a_master_step(recipe: Drawn) -> bool:
    return recipe.get("precision") == "master"


def is_sharded(recipe: Drawn) -> bool:
    """Over several GPUs, with any `sharding`."""
    return "gpus" in recipe


def sizable(model_type: str = "llama", **keys: Any) -> Drawn:
    """Few layers, so that it traces quickly, and wide enough that no fixed slack hides an error."""
    sizes = {"hidden_size": 1024, "intermediate_size": 3072, "head_dim": 128, "vocab_size": 2048}
    return small(model_type, **sizes | {"num_hidden_layers": 1, "pad_token_id": None} | keys)


def pinned_step(config: Drawn, method: str, seq_len: int, batch: int = 1, **options: Any) -> Drawn:
    recipe = {"method": method, "batch": batch, "seq_len": seq_len, **options}
    return {"config": config, "recipe": recipe}

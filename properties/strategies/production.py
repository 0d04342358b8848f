"""One config of each family at a published model's size, and the training steps to try on one."""

import contextlib
import itertools
import random
from collections.abc import Iterator
from typing import Any

from roofproof.harness.errors import NotApplicableError, OracleError
from roofproof.properties.oracles.steps import attention_targets
from roofproof.properties.strategies import realistic
from roofproof.properties.strategies.families import FAMILIES, MULTIMODAL
from roofproof.properties.strategies.keys import OMITTED, Drawn, Key
from roofproof.properties.strategies.recipes import TRAINED
from roofproof.spec.questions import Config
from roofproof.spec.recipe import OPTIMIZERS

# Of the realistic sizes, those at which neither the state nor the activations dwarf the other.
_MIDDLING = {
    "num_attention_heads": (32,),
    "num_hidden_layers": range(24, 41),
    "vocab_size": range(49152, 2**18 + 1),
    **dict.fromkeys(("num_experts", "num_local_experts", "n_routed_experts"), range(8, 65)),
    **dict.fromkeys(("n_positions", "max_position_embeddings"), (8192,)),
}
_OWN_KEYS: dict[str, Drawn] = {
    "llama": {"max_position_embeddings": 2**17},
    "mpt": {"max_seq_len": 8192},
    "mllama_text_model": {"cross_attention_layers": []},  # a step on text would not run them
}
_LONG, _LONGEST = 2**15, 2**20

UNTRACED_OPTIONS: list[Drawn] = [{"overhead": 3 * 10**9}, {"gpu": "b200"}, {"degree": 2}]
"""They change nothing that a trace has, so a step with one of them shares the plain step's."""


def _step(method: str, batch: int, seq_len: int, **options: Any) -> Drawn:
    return {"method": method, "batch": batch, "seq_len": seq_len, **options}


# Each value of each option by itself, at sizes where it changes the peak.
_FULL_STEPS = [
    *(_step("full", 1, 2048, optimizer=optimizer) for optimizer in OPTIMIZERS[1:]),
    _step("full", 4, 4096, checkpointing=False),
    _step("full", 1, 16384, eager_attention=True),
    _step("full", 8, 8192, fused_ce=True),
    _step("full", 4, 8192, grad_accum_buffer=True),
    _step("full", 8, 8192, keep_logits=True),
    _step("full", 2, 4096, precision="mixed"),
    _step("full", 2, 2048, precision="master"),
    _step("full", 1, 4096, gpus=8),
    _step("full", 1, 2048, gpus=4, sharding="zero2"),
    _step("full", 1, 2048, gpus=8, sharding="fsdp"),
]


def language_model(family: str) -> Drawn:
    """The same in every run."""
    pick = random.Random(family).choice
    config: Drawn = {"model_type": family}
    for step in realistic.steps(family):
        for name, definition in step.items():
            values = (definition if isinstance(definition, Key) else definition(config)).cases[0]
            config[name] = pick([v for v in values if v in _MIDDLING.get(name, ())] or values)
            if config[name] is OMITTED:
                del config[name]
    return config | _OWN_KEYS.get(family, {})


def multimodal_models(text: Drawn) -> Iterator[Drawn]:
    """Around this language model. Each multimodal family takes the first that it may hold."""
    for family, language_models in MULTIMODAL.items():
        if language_models[0] != text["model_type"]:
            continue
        config = {"model_type": family, "text_config": text}
        config["tie_word_embeddings"] = text["tie_word_embeddings"]
        if family == "muse_spark":
            config["audio_config"] = {"out_hidden_size": text["hidden_size"]}
        yield config


def production_configs() -> Iterator[Drawn]:
    for text in map(language_model, FAMILIES):
        yield text
        yield from multimodal_models(text)


def production_config(family: str) -> Drawn:
    text = language_model(MULTIMODAL.get(family, [family])[0])
    return next(each for each in (text, *multimodal_models(text)) if each["model_type"] == family)


def traced_steps(config: Config) -> Iterator[Drawn]:
    """Each method with no option, and then each value of each option by itself.

    So whichever options a calculator takes, each of them has a step that needs no other.
    """
    text = config.get("text_config") or config
    yield _step("full", 2, 8192)
    yield _step("lora", 1, _LONG)
    yield _step("qlora", 4, 4096)
    limit = text.get("max_position_embeddings")
    if isinstance(limit, int) and limit > _LONG:
        yield _step("full", 1, min(limit, _LONGEST))
    rank = random.Random(config.get("model_type")).choice([8, 32, 64, 128])
    yield _step("lora", 4, 8192, rank=rank)
    with contextlib.suppress(NotApplicableError, OracleError):  # the other steps will say why
        yield _step("lora", 2, 2048, targets=attention_targets(config))
    yield from _FULL_STEPS


def steps_under_each_method(config: Config) -> Iterator[Drawn]:
    """Each value of each option under LoRA and QLoRA, and the ends of the numbers' ranges."""
    for method in ("lora", "qlora"):
        yield _step(method, 1, 1024, rank=1024)
        yield from (each | {"method": method} for each in _FULL_STEPS)
    yield _step("qlora", 2, 2048, targets=attention_targets(config))
    yield _step("full", 64, 512)
    yield _step("full", 1, 1024, gpus=64, sharding="fsdp")
    yield _step("full", 1, 1024, gpus=256, sharding="zero2")


def steps_with_two_options() -> Iterator[Drawn]:
    """Under full fine-tuning, and under LoRA with so high a rank that its state matters."""
    for one, other in itertools.combinations(_FULL_STEPS, 2):
        if not (one.keys() & other.keys()) - {"method", "batch", "seq_len"}:
            yield other | one
            yield other | one | {"method": "lora", "rank": 256}


def steps_with_many_options() -> Iterator[Drawn]:
    """For a model that the user gave, where each step must be traced and so few can be."""
    for method in ("lora", "qlora"):
        switches = {"checkpointing": False, "fused_ce": True, "grad_accum_buffer": True}
        yield _step(method, 1, 1024, rank=512, optimizer="adamw_8bit", **switches)
    yield _step("lora", 16, 512, precision="mixed", keep_logits=True, eager_attention=True)
    yield _step("lora", 8, 4096, rank=256, gpus=16, sharding="fsdp")
    yield _step("full", 4, 1024, gpus=64, sharding="fsdp", precision="mixed")


def recorded_steps(config: Config) -> Iterator[Drawn]:
    yield from traced_steps(config)
    if config["model_type"] in TRAINED:
        yield from steps_under_each_method(config)
    if config["model_type"] == "llama":
        yield from steps_with_two_options()


def every_step(config: Config) -> list[Drawn]:
    steps = [*traced_steps(config), *steps_with_many_options()]
    return steps + [steps[0] | option for option in UNTRACED_OPTIONS]

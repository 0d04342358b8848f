"""One config of each family at a published model's size, and the training steps to try on one."""

import contextlib
import random
from collections.abc import Iterator
from typing import Any

from roofproof.harness.errors import NotApplicableError, OracleError
from roofproof.properties.oracles.steps import attention_targets
from roofproof.properties.strategies import realistic
from roofproof.properties.strategies.families import FAMILIES, MULTIMODAL
from roofproof.properties.strategies.keys import OMITTED, Drawn, Key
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

    So whichever options a calculator takes, each of them has a step that needs no other. The sizes
    are such that the option changes the peak.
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
    for optimizer in OPTIMIZERS[1:]:
        yield _step("full", 1, 2048, optimizer=optimizer)
    yield _step("full", 4, 4096, checkpointing=False)
    yield _step("full", 1, 16384, eager_attention=True)
    yield _step("full", 8, 8192, fused_ce=True)
    yield _step("full", 4, 8192, grad_accum_buffer=True)
    yield _step("full", 8, 8192, keep_logits=True)
    yield _step("full", 2, 4096, precision="mixed")
    yield _step("full", 2, 2048, precision="master")
    yield _step("full", 1, 4096, gpus=8)
    yield _step("full", 1, 2048, gpus=4, sharding="zero2")
    yield _step("full", 1, 2048, gpus=8, sharding="fsdp")


def every_step(config: Config) -> list[Drawn]:
    steps = list(traced_steps(config))
    return steps + [steps[0] | option for option in UNTRACED_OPTIONS]


def _step(method: str, batch: int, seq_len: int, **options: Any) -> Drawn:
    return {"method": method, "batch": batch, "seq_len": seq_len, **options}

"""Draws configs. Each choice is a named index, so that a search can change one at a time."""

import math
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any

from roofproof.exploring.fields import FIELDS_BY_FAMILY, model_of
from roofproof.properties.strategies import realistic
from roofproof.properties.strategies.edges import EDGE_CONFIGS
from roofproof.properties.strategies.families import FAMILIES, MULTIMODAL, steps_with
from roofproof.properties.strategies.keys import OMITTED, Drawn, Key, just
from roofproof.spec.arguments import choice
from roofproof.spec.errors import BadInputError
from roofproof.spec.presets import PRESETS, preset
from roofproof.spec.questions import Config

Pick = Callable[[str, Sequence[Sequence[Any]]], Any]
"""Chooses a value for a name from its cases, which are listed from the simplest."""

_HEADS = "num_attention_heads"
# These change a model's bytes without changing its shape, so they would decide a claim unseen.
_STORAGE_KEYS = {"quantization_config", "torch_dtype"}


def families_with(family: object, fields: Collection[str], *, multimodal: bool) -> list[str]:
    """Those whose configs have all these fields. `family` is the one that was set, or None."""
    texts = [name for name, keys in FIELDS_BY_FAMILY.items() if keys >= {*fields}]
    outer = [name for name, inner in MULTIMODAL.items() if {*inner} & {*texts}]
    families = [*texts, *outer * (multimodal or family is not None)]
    if family is not None:
        family = choice("model_type", family, [*FAMILIES, *MULTIMODAL])
        families = [name for name in families if name == family]
    if not families:
        whose = f"{family} config" if family else "family's config"
        raise BadInputError(
            f"no {whose} has all of {', '.join(sorted({*fields} - {'model_type'}))}"
        )
    return families


def draw(
    pick: Pick,
    family: str,
    is_real: bool,
    given: Mapping[str, Any],
    named: Collection[str],
    split: int,
) -> Config | None:
    """With the `given` fields, and heads that `split` divides. None if it is not valid."""
    inner = MULTIMODAL.get(family, [family])
    text = pick("text_config", [[n for n in inner if FIELDS_BY_FAMILY[n] >= {*given, *named}]])
    steps = realistic.steps(text, named) if is_real else steps_with(text, {})
    config: Drawn = {"model_type": text}
    try:
        for name, key in (item for step in steps for item in step.items()):
            key = key if isinstance(key, Key) else key(config)
            if name in given and key.cases != just(OMITTED).cases:
                key = just(given[name])
            elif name == _HEADS and key.cases != just(OMITTED).cases:
                key = _heads_to_suit(key, given, split, is_real)
            config[name] = pick(name, key.cases)
            if config[name] is OMITTED:
                del config[name]
    except Exception:
        if not given:
            raise
        return None  # later keys are derived from a field that was set to something senseless
    if any(config.get(name, OMITTED) != value for name, value in given.items()):
        return None
    if family == "muse_spark":
        config = {"audio_config": {"out_hidden_size": config["hidden_size"]}, "text_config": config}
    elif family != text:
        config = {"text_config": config}
    config = {"model_type": family} | config
    return config if not given or model_of(config) else None


def pinned(families: Collection[str], *, only_real: bool) -> list[tuple[Config, bool]]:
    """The presets and the awkward configs, each with whether it is of a real size."""
    edges = [] if only_real else [each for each in EDGE_CONFIGS if not _STORAGE_KEYS & {*each}]
    every = [*((preset(name), True) for name in PRESETS), *((each, False) for each in edges)]
    return [(config, is_real) for config, is_real in every if config["model_type"] in families]


def _heads_to_suit(key: Key, given: Mapping[str, Any], split: int, is_real: bool) -> Key:
    kv_heads, hidden = (given.get(name) for name in ("num_key_value_heads", "hidden_size"))
    group = kv_heads if isinstance(kv_heads, int) and kv_heads > 0 else 1
    if group == split == 1 and not hidden:
        return key
    step, usual = math.lcm(group, split), [n for case in key.cases for n in case]
    for counts in ([n for n in usual if n % step == 0], [step * n for n in (1, 2, 4)], [group]):
        if fitting := [n for n in counts if not isinstance(hidden, int) or hidden % n == 0]:
            is_sized = is_real and isinstance(hidden, int)
            of_usual_size = [
                n for n in fitting if is_sized and 64 <= given["hidden_size"] // n <= 128
            ]
            return just(*(of_usual_size or fitting))
    return key

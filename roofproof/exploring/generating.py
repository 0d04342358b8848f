"""Generates configs. Every choice has a name, so that a search can change one and keep the rest."""

import math
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any, NamedTuple

from roofproof.exploring.fields import FIELDS_BY_FAMILY, model_of
from roofproof.properties.strategies import realistic
from roofproof.properties.strategies.edges import EDGE_CONFIGS
from roofproof.properties.strategies.families import FAMILIES, MULTIMODAL, steps_with
from roofproof.properties.strategies.keys import OMITTED, Drawn, Key, just
from roofproof.spec.arguments import choice
from roofproof.spec.errors import BadInputError
from roofproof.spec.presets import PRESETS, preset
from roofproof.spec.questions import Config

Groups = Sequence[Sequence[Any]]
"""The values that one name may take, in groups such as small and large. The simplest come first."""

Pick = Callable[[str, Groups], Any]
"""Chooses the value of a name."""

# These change a model's bytes without changing its shape, so they would decide a claim unnoticed.
_STORAGE_KEYS = {"quantization_config", "torch_dtype"}


class PinnedConfig(NamedTuple):
    config: Config
    is_toy: bool


def families_with(family: object, fields: Collection[str], *, multimodal: bool) -> list[str]:
    """The families whose configs have all these fields, or only `family` if the user set one."""
    text_families = [name for name, keys in FIELDS_BY_FAMILY.items() if keys >= set(fields)]
    families = list(text_families)
    if multimodal or family is not None:
        families += [name for name, inner in MULTIMODAL.items() if set(inner) & set(text_families)]
    if family is not None:
        family = choice("model_type", family, [*FAMILIES, *MULTIMODAL])
        families = [name for name in families if name == family]
    if not families:
        whose = f"{family} config" if family else "family's config"
        names = ", ".join(sorted(set(fields) - {"model_type"}))
        raise BadInputError(f"no {whose} has all of {names}")
    return families


def pinned_configs(families: Collection[str], *, presets_only: bool) -> list[PinnedConfig]:
    """The presets, and then the edge-case configs, of these families."""
    pinned = [PinnedConfig(preset(name), is_toy=False) for name in PRESETS]
    if not presets_only:
        plain = [config for config in EDGE_CONFIGS if _STORAGE_KEYS.isdisjoint(config)]
        pinned += [PinnedConfig(config, is_toy=True) for config in plain]
    return [each for each in pinned if each.config["model_type"] in families]


def generate_config(
    pick: Pick,
    family: str,
    *,
    is_toy: bool,
    given: Mapping[str, Any],
    named: Collection[str],
    split: int,
) -> Config | None:
    """A config of the family, built key by key from the laws' tables, or None if it is not valid.

    given: the fields that the user set.
    named: the fields that the claim reads, which the family must have.
    split: a number of GPUs, which should divide the attention heads.
    """
    needed = {*given, *named}
    candidates = MULTIMODAL.get(family, [family])
    text_family = pick("text_config", [[n for n in candidates if FIELDS_BY_FAMILY[n] >= needed]])
    steps = steps_with(text_family, {}) if is_toy else realistic.steps(text_family, named)
    config: Drawn = {"model_type": text_family}
    try:
        for step in steps:
            for name, definition in step.items():
                key = definition if isinstance(definition, Key) else definition(config)
                is_removed = key.cases == just(OMITTED).cases
                if name in given and not is_removed:
                    key = just(given[name])
                elif name == "num_attention_heads" and not is_removed:
                    key = _compatible_heads(key, given, split, is_toy)
                config[name] = pick(name, key.cases)
                if config[name] is OMITTED:
                    del config[name]
    except Exception:
        if not given:
            raise
        return None  # later keys derive from the user's fields, which may be nonsense
    if any(config.get(name, OMITTED) != value for name, value in given.items()):
        return None

    if family == "muse_spark":
        config = {"audio_config": {"out_hidden_size": config["hidden_size"]}, "text_config": config}
    elif family != text_family:
        config = {"text_config": config}
    config = {"model_type": family} | config
    if given and not model_of(config):
        return None
    return config


def _compatible_heads(key: Key, given: Mapping[str, Any], split: int, is_toy: bool) -> Key:
    """Head counts that are multiples of the given KV heads and split, and divide the given width.

    The heads are chosen before those keys, so most configs would otherwise be invalid.
    """
    kv_heads = given.get("num_key_value_heads")
    hidden = given.get("hidden_size")
    if not isinstance(kv_heads, int) or kv_heads <= 0:
        kv_heads = 1
    if kv_heads == split == 1 and not hidden:
        return key
    multiple = math.lcm(kv_heads, split)
    usual = [n for group in key.cases for n in group if n % multiple == 0]
    for counts in (usual, [multiple, 2 * multiple, 4 * multiple], [kv_heads]):
        if isinstance(hidden, int):
            counts = [n for n in counts if hidden % n == 0]
            if not is_toy:  # prefer the head sizes of real models
                counts = [n for n in counts if 64 <= hidden // n <= 128] or counts
        if counts:
            return just(*counts)
    return key

"""config.json dicts that transformers accepts, with the awkward cases drawn often."""

import functools
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, cast

from roofproof.harness.sampling.backend import sample
from roofproof.harness.sampling.cases import Choose, singly
from roofproof.harness.sampling.configs import ConfigStrategy
from roofproof.harness.sampling.plan import SamplingPlan
from roofproof.properties.strategies import covering, derived
from roofproof.properties.strategies.covering import Style, with_keys
from roofproof.properties.strategies.edges import EDGE_CONFIGS
from roofproof.properties.strategies.families import FAMILIES, MULTIMODAL, steps_with
from roofproof.properties.strategies.keys import OMITTED, Drawn, Key, Keys, Values, flags
from roofproof.spec.arguments import choice
from roofproof.spec.presets import PRESETS, preset

COMMON = ("llama", "mistral", "qwen2", "qwen3")
# Every layer of these has the same heads, so that a sequence can be split over them.
UNIFORM = (*COMMON, "gemma", "gemma2", "gemma3", "phi3", "olmo2", "phi", "mixtral", "gpt_oss")
EVERY_FAMILY = (*FAMILIES, *MULTIMODAL)
BOOKKEEPING: list[Drawn] = [
    {},
    {"torch_dtype": "bfloat16"},
    {"torch_dtype": "float32"},
    {"dtype": "float16"},
    {"use_cache": False},
    {"quantization_config": {"quant_method": "bitsandbytes", "load_in_4bit": True}},
]
_FLAT_IN_OLDER_FILES = ("qwen2_vl", "qwen2_5_vl")
# One Llama has a published model's depth and length.
_FULL_DEPTH: Keys = {
    "num_hidden_layers": Key((range(1, 5),), (2,), large=(3,), full=range(65, 127))
}
_FULL_LENGTH: Keys = {"max_position_embeddings": Key(((OMITTED,),), (OMITTED,), full=(2**17,))}
# At their simplest, these would make one term of a formula equal another.
_SIZES_OF_A_PLAIN_MODEL = (
    "num_attention_heads",
    "num_key_value_heads",
    "num_hidden_layers",
    "num_experts_per_tok",
    "vocab_size",
)
_OUTER_TIE: Keys = {"tie_word_embeddings": flags}


class _Variant(NamedTuple):
    """One config of a family's covering."""

    style: Style
    rank: int = 0  # rank 0 takes a sequence past the model's window; see `lengths`
    outer_style: Style = covering.any_case  # for the keys outside a multimodal `text_config`


_FREE = _Variant(covering.any_case)
# The inner and the outer tie_word_embeddings may disagree.
_MULTIMODAL_VARIANTS = [
    _Variant(covering.all_on, outer_style=covering.switching_off("tie_word_embeddings")),
    _Variant(covering.all_large, outer_style=covering.all_on),
    _Variant(covering.all_large, outer_style=covering.all_omitted),
    _Variant(covering.all_omitted, outer_style=covering.all_omitted),
]


@dataclass(frozen=True)
class Shapes:
    """Keys that are drawn otherwise than a family would. The keys that depend on them follow."""

    keys: Keys = field(default_factory=dict, hash=False)
    # A family outside these has a covering of one config, with every option on. Building such a
    # model is most of the time of the laws that draw it.
    covered_in_full: tuple[str, ...] = EVERY_FAMILY

    def steps(self, family: str) -> list[Keys]:
        if self.has_full_size(family):
            return [*steps_with(family, _FULL_DEPTH), _FULL_LENGTH]
        return steps_with(family, self.keys)

    def has_full_size(self, family: str) -> bool:
        return family == "llama" and not self.keys


ANY_SHAPE = Shapes()


def configs(*families: str, shapes: Shapes = ANY_SHAPE) -> ConfigStrategy:
    """Of these families, or of all. With no argument, also of any other that `--families` names."""
    usual = tuple(choice("family", name, EVERY_FAMILY) for name in families) or EVERY_FAMILY
    return ConfigStrategy(_Configs(usual, shapes, wide=not families and shapes is ANY_SHAPE))


@dataclass(frozen=True)
class _Configs:
    usual: tuple[str, ...]
    shapes: Shapes
    wide: bool
    common = COMMON

    def families(self, asked: Collection[str]) -> Sequence[str]:
        if not asked:
            return self.usual
        wider = [name for name in asked if self.wide and name not in EVERY_FAMILY]
        return [name for name in self.usual if name in asked] + wider

    def key_names(self) -> set[str]:
        names = {name for keys in BOOKKEEPING for name in keys}
        for family in self.usual:
            for language_model in MULTIMODAL.get(family, [family]):
                names.update(*_steps(language_model, self.shapes))
        if "muse_spark" in self.usual:
            names.add("audio_config")
        return names

    def covering(self, family: str) -> Sequence[int]:
        if family not in EVERY_FAMILY:
            return [variant % 3 for variant in range(derived.covering_size(family))]
        return [variant.rank for variant in _variants(family, self.shapes)]

    def draw(self, choose: Choose, family: str, variant: int | None) -> Drawn:
        if family not in EVERY_FAMILY:
            return derived.config(choose, family, variant)
        if variant is None:
            return _config(choose, family, self.shapes, _FREE)
        variants = _variants(family, self.shapes)
        return _config(choose, family, self.shapes, variants[variant % len(variants)])


@functools.lru_cache(maxsize=1024)
def _steps(family: str, shapes: Shapes) -> list[Keys]:
    return shapes.steps(family)


@functools.lru_cache(maxsize=1024)
def _variants(family: str, shapes: Shapes) -> list[_Variant]:
    if family in MULTIMODAL:
        variants = list(_MULTIMODAL_VARIANTS)
    else:
        variants = [_Variant(style) for style in covering.styles_for(_steps(family, shapes))]
    variants.append(_Variant(covering.any_case, rank=1 + EVERY_FAMILY.index(family) % 3))
    if shapes.has_full_size(family):
        variants.append(_Variant(covering.full_size, rank=2))
    return variants if family in shapes.covered_in_full else variants[:1]


def _config(choose: Choose, family: str, shapes: Shapes, variant: _Variant) -> Drawn:
    config: Drawn = {"model_type": family}
    if family in FAMILIES:
        config = with_keys(choose, config, _steps(family, shapes), variant.style)
        return {**config, **choose(*singly(BOOKKEEPING))}
    text = _config(choose, choose(*singly(MULTIMODAL[family])), shapes, variant)
    text.pop("quantization_config", None)
    if family in _FLAT_IN_OLDER_FILES and choose([False], [True]):
        return text | config
    if family == "muse_spark":
        config["audio_config"] = {"out_hidden_size": text["hidden_size"]}
    return with_keys(choose, config | {"text_config": text}, [_OUTER_TIE], variant.outer_style)


@functools.cache
def with_every_feature(family: str) -> Drawn:
    """A small config of that family, the same in every run."""
    every_feature = _variants(family, ANY_SHAPE)[0]
    return _config(_first_aim(place=0.5), family, ANY_SHAPE, every_feature)


@functools.cache
def with_no_feature(family: str) -> Drawn:
    """The simplest config of that family, with no window and the usual head size."""

    def simplest(name: str, key: Key) -> Sequence[Values]:
        if name == "sliding_window":
            return [key.unset[:1]]
        return [key.on] if name in _SIZES_OF_A_PLAIN_MODEL else key.cases[:1]

    no_feature = _Variant(simplest, outer_style=simplest)
    config = _config(_first_aim(place=0), family, ANY_SHAPE, no_feature)
    if "head_dim" in with_every_feature(family):
        config["head_dim"] = config["hidden_size"] // config["num_attention_heads"]
    return config


def _first_aim(place: float) -> Choose:
    """In place of a draw: the value that lies that far into the first case aimed at."""

    def choose(*cases: Values, aim: Sequence[int] = (0,)) -> Any:
        case = cases[aim[0]]
        return case[int(place * len(case))]

    return cast("Choose", choose)


def leaves_a_size_out(config: Mapping[str, Any]) -> bool:
    """As a generated config may, and a published one seldom does."""
    text = config.get("text_config") or config
    if text.get("model_type") not in FAMILIES:
        return False
    usual = with_every_feature(text["model_type"]).keys() & {"vocab_size", "intermediate_size"}
    return bool(usual - text.keys())


def real_and_drawn_configs() -> Iterator[Drawn]:
    """So many kinds that a calculator which covers any model should cover one of them."""
    yield from map(preset, PRESETS)
    yield from EDGE_CONFIGS
    yield from _every_covering()


@functools.cache
def _every_covering() -> list[Drawn]:
    return sample(configs(), SamplingPlan(effort="every key"))

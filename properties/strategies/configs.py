"""config.json dicts that transformers accepts, with the awkward cases drawn often."""

import functools
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field

from roofproof.harness.sampling.cases import Choose, Dealer, Strategy, singly, strategy_of
from roofproof.properties.strategies import covering, derived
from roofproof.properties.strategies.covering import Style, with_keys
from roofproof.properties.strategies.edges import EDGE_CONFIGS
from roofproof.properties.strategies.families import FAMILIES, MULTIMODAL, steps_with
from roofproof.properties.strategies.keys import OMITTED, Drawn, Keys, flags, just
from roofproof.spec.arguments import choice
from roofproof.spec.presets import PRESETS, preset
from roofproof.spec.questions import Config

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
_REAL_DEPTH: Keys = {"num_hidden_layers": just(*range(65, 127))}
# A style of the language model, and the outer tie_word_embeddings. The two ties may disagree.
_NESTINGS: tuple[tuple[Style, object], ...] = (
    (covering.all_on, False),
    (covering.all_large, True),
    (covering.all_large, OMITTED),
    (covering.all_omitted, OMITTED),
)


@dataclass(frozen=True)
class Shapes:
    """Keys that are drawn otherwise than a family would. The keys that depend on them follow."""

    keys: Keys = field(default_factory=dict, hash=False)

    def steps(self, family: str) -> list[Keys]:
        return steps_with(family, self.keys)


ANY_SHAPE = Shapes()


@dataclass(frozen=True)
class _Configs:
    usual: tuple[str, ...]
    shapes: Shapes
    wide: bool

    def families(self, asked: Collection[str]) -> Sequence[str]:
        wider = [name for name in asked if self.wide and name not in EVERY_FAMILY]
        return [*(name for name in self.usual if name in asked or not asked), *wider]

    def covering(self, family: str, seed: int) -> Sequence[tuple[Drawn, int]]:
        return _covering(family, seed, self.shapes)

    def choose(self, choose: Choose, families: Sequence[str]) -> Drawn:
        """Half are of the common families, since many calculators read no others."""
        common = [name for name in families if name in COMMON]
        family = choose(common or families, families)
        if family not in EVERY_FAMILY:
            return derived.config(choose, family)
        return _config(choose, family, self.shapes, covering.any_case)


def configs(*families: str, shapes: Shapes = ANY_SHAPE, wide: bool = False) -> Strategy:
    """Of these families, or of all. With `wide`, also of any other that `--families` names."""
    usual = tuple(choice("family", name, EVERY_FAMILY) for name in families) or EVERY_FAMILY
    return strategy_of(_Configs(usual, shapes, wide), usual)


def _config(
    choose: Choose, family: str, shapes: Shapes, style: Style, tie: Keys | None = None
) -> Drawn:
    config: Drawn = {"model_type": family}
    if family in FAMILIES:
        return with_keys(choose, config, shapes.steps(family), style) | dict(
            choose(*singly(BOOKKEEPING))
        )
    text = _config(choose, choose(*singly(MULTIMODAL[family])), shapes, style)
    text.pop("quantization_config", None)
    if family in _FLAT_IN_OLDER_FILES and choose([False], [True]):
        return text | config
    if family == "muse_spark":
        config["audio_config"] = {"out_hidden_size": text["hidden_size"]}
    outer = [tie or {"tie_word_embeddings": flags}]
    return with_keys(choose, config | {"text_config": text}, outer, covering.any_case)


@functools.lru_cache(maxsize=1024)
def _covering(family: str, seed: int, shapes: Shapes) -> list[tuple[Drawn, int]]:
    dealer = Dealer((seed, family))

    def dealt(number: int, style: Style, shapes: Shapes = shapes, tie: Keys | None = None) -> Drawn:
        return _config(dealer.start("", 0, (seed, family, number)), family, shapes, style, tie)

    def structured() -> Iterator[Drawn]:
        if family in MULTIMODAL:
            for number, (style, tied) in enumerate(_NESTINGS):
                yield dealt(number, style, tie={"tie_word_embeddings": just(tied)})
        elif family in FAMILIES:
            for number, style in enumerate(covering.styles_for(shapes.steps(family))):
                yield dealt(number, style)

    if family not in EVERY_FAMILY:
        return [(config, turn % 3) for turn, config in enumerate(derived.covering(dealer, family))]
    # Turn 0 takes a sequence past the model's window. Later turns try other lengths.
    found = [(config, 0) for config in structured()]
    found.append((dealt(-1, covering.any_case), 1 + EVERY_FAMILY.index(family) % 3))
    if family == "llama" and not shapes.keys:
        real = dealt(-2, covering.all_large, Shapes(_REAL_DEPTH))
        found.append((real | {"max_position_embeddings": 2**17}, 2))
    return found


def real_and_drawn_configs() -> Iterator[Drawn]:
    """So many kinds that a calculator which covers any model should cover one of them."""
    yield from (*map(preset, PRESETS), *EDGE_CONFIGS)
    for family in EVERY_FAMILY:
        yield from (config for config, _ in _covering(family, 0, ANY_SHAPE))


def unquantized(config: Config) -> Drawn:
    kept = {
        k: v for k, v in config.items() if k not in ("quantization_config", "compression_config")
    }
    return kept | {key: unquantized(kept[key]) for key in ["text_config"] if kept.get(key)}

"""What is searched: valid configs of every family, and workloads."""

import contextlib
import math
from collections.abc import Collection, Mapping
from typing import Any

from hypothesis import strategies as st

from roofproof.impl.families import read_model
from roofproof.impl.model import Attention, Mlp
from roofproof.properties.harness.drawing import Strategy
from roofproof.properties.strategies.configs import Shapes, configs
from roofproof.properties.strategies.families import FAMILIES, MULTIMODAL
from roofproof.properties.strategies.keys import Drawn, just, omitted
from roofproof.spec.arguments import choice
from roofproof.spec.errors import BadInputError
from roofproof.spec.questions import Config
from roofproof.spec.schema import VARIABLES

USUAL_FIELDS = (
    *("model_type", "hidden_size", "intermediate_size", "num_hidden_layers", "vocab_size"),
    *("num_attention_heads", "num_key_value_heads", "head_dim", "tie_word_embeddings"),
    "sliding_window",
)
_KEYS = {
    family: {
        key
        for key, drawn in {k: v for keys in steps for k, v in keys.items()}.items()
        if drawn is not omitted
    }
    | {"model_type"}
    for family, steps in FAMILIES.items()
}
FIELDS = set().union(*_KEYS.values())


def fields_of(config: Config) -> dict[str, Any]:
    """The language model's fields. The usual ones are there even where the file omits them."""
    implied: dict[str, Any] = {}
    with contextlib.suppress(BadInputError):
        model = read_model(config)
        layer = model.runs[0][0]
        implied = {"hidden_size": model.hidden, "vocab_size": model.vocabulary}
        implied |= {"num_hidden_layers": model.depth, "tie_word_embeddings": model.tied}
        if isinstance(layer.feed_forward, Mlp):
            implied["intermediate_size"] = layer.feed_forward.width
        if isinstance(layer.mixer, Attention):
            names = ("num_attention_heads", "num_key_value_heads", "head_dim")
            implied |= dict(zip(names, layer.mixer, strict=False))
    nested = config.get("text_config")
    given = {**config, **(nested if isinstance(nested, dict) else {})}
    given["model_type"] = config.get("model_type")
    return implied | {key: value for key, value in given.items() if value is not None}


def workloads(variable: str, named: Collection[int]) -> Strategy:
    likely = marks(variable, named)
    if not isinstance(VARIABLES[variable].values, range):
        return st.sampled_from(likely)
    return st.integers(1, 64) | st.sampled_from(likely) | st.integers(1, likely[-1])


def marks(variable: str, named: Collection[int]) -> list[int]:
    """The values at and beside each power of two, and each number that is `named`."""
    values = VARIABLES[variable].values
    if not isinstance(values, range):
        return list(values)
    largest = max([values[-1], *(2 * number for number in named if variable == "tokens")])
    round_ones = {*(2**power for power in range(largest.bit_length())), *named, largest}
    return sorted({n + step for n in round_ones for step in (-1, 0, 1) if 0 < n + step <= largest})


def models(fixed: Mapping[str, Any], wanted: Collection[str], degree: int = 1) -> Strategy:
    """Configs with the `fixed` fields, of the families that have those and the `wanted` ones."""
    families = [name for name, keys in _KEYS.items() if keys >= {*fixed, *wanted}]
    if "model_type" in fixed:
        family = choice("model_type", fixed["model_type"], [*FAMILIES, *MULTIMODAL])
        if len(fixed) == 1:
            return configs(family)
        families = [name for name in families if name in MULTIMODAL.get(family, [family])]
    if not families:
        raise BadInputError(f"no family's config has all of {', '.join(sorted({*fixed, *wanted}))}")
    if not fixed and not wanted and degree == 1:
        return configs()
    overrides = {key: just(value) for key, value in fixed.items() if key != "model_type"}
    if "num_attention_heads" not in fixed and (heads := _heads(fixed, degree)):
        overrides["num_attention_heads"] = just(*heads)
    return configs(*families, shapes=Shapes(overrides)).filter(_is_valid)


def _heads(fixed: Mapping[str, Any], degree: int) -> list[int]:
    """Head counts that suit the other fields. Those that the degree divides come first."""
    kv_heads, hidden = (fixed.get(key) for key in ("num_key_value_heads", "hidden_size"))
    group = kv_heads if isinstance(kv_heads, int) and kv_heads > 0 else 1
    counts = [math.lcm(group, degree) * n for n in (1, 2, 3, 4, 5, 7, 8, 16)]
    counts += [group * n for n in (1, 2, 3, 4, 7, 8, 16, 32)]
    return [n for n in dict.fromkeys(counts) if not isinstance(hidden, int) or hidden % n == 0]


def _is_valid(config: Drawn) -> bool:
    try:
        read_model(config)
    except BadInputError:
        return False
    return True

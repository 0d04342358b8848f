"""Configs of any other language model in transformers, derived from its config class.

Each is the class's defaults, cut to a few layers, with some of its sizes and flags changed. What
the keys mean is not known here, so a change is kept only if transformers can still run the model.
"""

import dataclasses
import functools
import re
from typing import Any

from roofproof.harness.errors import NoOracleError
from roofproof.harness.sampling.cases import Choose, singly
from roofproof.properties.strategies.keys import Drawn

_SIZE = re.compile(r"size|dim|head|expert|rank|window|chunk|state|^d_|^n_(embd|inner)|expand")
# These say how the model is run or trained, or make it something other than a decoder.
_NOT_STRUCTURE = re.compile(r"token_id|cache|output|return|coder|cross|bidirectional|causal|loss")
_MOST_CHANGES = 3
_DEPTHS = (4, 6, 8, 12)  # a hybrid needs enough layers to reach its first attention layer


def model_types() -> list[str]:
    from transformers.models.auto.modeling_auto import MODEL_FOR_CAUSAL_LM_MAPPING_NAMES

    return list(MODEL_FOR_CAUSAL_LM_MAPPING_NAMES)


def covering_size(family: str) -> int:
    """The covering is the defaults, and then each key changed alone."""
    return 1 + len(_changes(family))


def config(choose: Choose, family: str, variant: int | None = None) -> Drawn:
    """`variant` is a place in the covering."""
    drawn, changes = base_config(family), _changes(family)
    for number in range(_MOST_CHANGES):
        aim = None if variant is None else [variant if number == 0 else 0]
        name = choose([None], *singly(changes), aim=aim)
        values = changes.get(name, [None])
        first = choose(range(len(values)))
        if name is not None:
            changed = [drawn | {name: value} for value in values[first:] + values[:first]]
            drawn = next(filter(_can_run, changed), drawn)
    return drawn


def base_config(family: str) -> Drawn:
    base = _base(family)
    if base is None:
        raise NoOracleError(
            f"no {family} config could be derived that transformers runs as a decoder"
        )
    return base


def _can_run(config: Drawn) -> bool:
    from roofproof.properties.oracles.forward import can_run  # slow: it imports torch

    return can_run(config)


@functools.cache
def _base(family: str) -> Drawn | None:
    kind, plain = _config_class(family), Drawn(model_type=family)
    fields = {field.name for field in dataclasses.fields(kind)}
    is_a_decoder = not fields & {"is_decoder", "encoder_layers"}
    if is_a_decoder and "text_config" not in kind.sub_configs:
        depth = _depth_key(kind)
        shallow = [plain | {depth: n} for n in _DEPTHS if depth in fields]
        for candidate in [*shallow, plain]:
            if _can_run(candidate):
                return candidate
    return None


@functools.cache
def _changes(family: str) -> dict[str, list[Any]]:
    kind, found = _config_class(family), dict[str, list[Any]]()
    for field in dataclasses.fields(kind):
        name, usual = field.name, field.default
        if _NOT_STRUCTURE.search(name) or name == _depth_key(kind):
            continue
        if isinstance(usual, bool):
            found[name] = [not usual]
        elif isinstance(usual, int) and usual > 0 and _SIZE.search(name):
            found[name] = [2 * usual, 3 * usual]
            if usual > 3:
                found[name].append(usual // 2)
        elif usual is None and name in ("num_key_value_heads", "sliding_window"):
            found[name] = [2, 4]
    return found


def _config_class(family: str) -> Any:
    import transformers

    return transformers.CONFIG_MAPPING[family]


def _depth_key(kind: Any) -> str:
    return str(kind.attribute_map.get("num_hidden_layers", "num_hidden_layers"))

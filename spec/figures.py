"""Which figures of a calculator's answers have an oracle, and how large a real model is."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from roofproof.spec.questions import SEQUENCE_TERMS, Config

WHOLE_ANSWER = ""  # the one figure of a function that returns a number

# A figure is the path of keys to it. The other keys either follow from these, as `fits` does, or
# are in WITHOUT_AN_ORACLE.
_WITH_AN_ORACLE = {
    "sequence_bytes": SEQUENCE_TERMS,
    "training_memory": ("adapter_parameters", "state_bytes", "bytes.weights", "bytes.total"),
    "serving_memory": ("bytes.weights", "bytes.kv_cache"),
    "pass_times": ("prefill.flops", "prefill.bytes", "decode.flops", "decode.bytes"),
}
WITHOUT_AN_ORACLE = {
    "training_memory": ("bytes.overhead",),
    "serving_memory": ("bytes.activations", "bytes.overhead"),
}

# For these, any length is as good as a long one.
INDEPENDENT_OF_LENGTH = ("bytes.weights", "adapter_parameters", "state_bytes")

_WIDTHS = ("hidden_size", "n_embd", "n_embed", "d_model")
_DEPTHS = (
    "num_hidden_layers",
    "n_layer",
    "n_layers",
    "hybrid_override_pattern",
    "layers_block_type",
)


class Size(NamedTuple):
    """Of one call. `tokens` is None for a function that takes no length."""

    hidden: int
    layers: int
    tokens: int | None

    @property
    def is_production(self) -> bool:
        is_long = self.tokens is None or self.tokens >= PRODUCTION.tokens
        return is_long and self.hidden >= PRODUCTION.hidden and self.layers >= PRODUCTION.layers


class _Least(NamedTuple):
    hidden: int
    layers: int
    tokens: int


PRODUCTION = _Least(hidden=2048, layers=16, tokens=2048)  # as wide and as deep as Llama 3.2 1B


def figures_of(function: str) -> tuple[str, ...]:
    """Those that have an oracle."""
    return _WITH_AN_ORACLE.get(function, (WHOLE_ANSWER,))


def has_figure(answer: Any, figure: str) -> bool:
    for key in filter(None, figure.split(".")):
        if not isinstance(answer, Mapping) or key not in answer:
            return False
        answer = answer[key]
    return True


def size_of(config: Config, tokens: int | None) -> Size:
    """As the config states it. A size that it leaves to its family's default counts as 0."""
    nested = config.get("text_config")
    text = nested if isinstance(nested, Mapping) else config
    return Size(_stated(text, _WIDTHS), _stated(text, _DEPTHS), tokens)


def _stated(config: Config, names: Sequence[str]) -> int:
    for value in map(config.get, names):
        if isinstance(value, int):
            return value
        if isinstance(value, str | list):  # an entry for each layer
            return len(value)
    return 0

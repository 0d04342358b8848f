"""Typed access to the keys of a config.json."""

from collections.abc import Mapping
from typing import Any

from roofproof.spec.arguments import count, flag, show
from roofproof.spec.errors import BadInputError
from roofproof.spec.questions import Config

EXPERT_COUNTS = ("num_experts", "num_local_experts", "n_routed_experts")
MOST_LAYERS = 100_000
_LARGEST_SIZE = 2**31


class Fields:
    """A config over its family's defaults. An omitted key takes the default; null does not."""

    def __init__(self, config: Config, defaults: Config) -> None:
        self.given = config
        self._values = {**defaults, **config}

    def changed(self, **values: object) -> "Fields":
        return Fields({**self.given, **values}, self._values)

    def get(self, key: str) -> Any:
        return self._values.get(key)

    def size(self, key: str, *, minimum: int = 1) -> int:
        if key not in self._values:
            raise BadInputError(f"the config has no {key}; add it")
        return count(key, self._values[key], minimum=minimum, maximum=_LARGEST_SIZE)

    def optional_size(self, key: str, *, minimum: int = 1) -> int | None:
        return None if self._values.get(key) is None else self.size(key, minimum=minimum)

    def flag(self, key: str) -> bool:
        return flag(key, self._values.get(key, False))

    def optional_flag(self, key: str) -> bool:
        return self._values.get(key) is not None and self.flag(key)

    def depth(self) -> int:
        return count("num_hidden_layers", self.size("num_hidden_layers"), maximum=MOST_LAYERS)

    def indices(self, key: str) -> set[int]:
        """A list of whole numbers, or null for none."""
        listed = [] if self._values.get(key) is None else self._values[key]
        if not isinstance(listed, list):
            raise BadInputError(f"{key} must be a list of whole numbers, not {show(listed)}")
        return {count(f"each of {key}", index, minimum=0) for index in listed}

    def heads(self) -> tuple[int, int, int]:
        """Query heads, KV heads and head size, under Llama's names."""
        heads = self.size("num_attention_heads")
        kv_heads = self.optional_size("num_key_value_heads") or heads
        if heads % kv_heads:
            raise BadInputError(
                f"num_key_value_heads ({kv_heads}) must divide num_attention_heads ({heads})"
            )
        head_dim = self.optional_size("head_dim") or self.size("hidden_size") // heads
        if not head_dim:
            raise BadInputError(f"hidden_size is too small for {heads} heads; give head_dim")
        return heads, kv_heads, head_dim


def as_object(name: str, value: Any) -> Config:
    if not isinstance(value, dict | Mapping):
        raise BadInputError(f"{name} must be a JSON object (a dict), not {show(value)}")
    return value

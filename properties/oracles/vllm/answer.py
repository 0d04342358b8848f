"""What vLLM says about one model under one set of options."""

from collections.abc import Mapping
from typing import Any, NamedTuple, Self


class Group(NamedTuple):
    """Layers that share a block table."""

    layers: int
    block_size: int  # in tokens
    blocks: int  # for one request


class Stage(NamedTuple):
    """The first rank of one pipeline stage."""

    weight_bytes: int  # all that it holds after loading, buffers included
    startup_cache_bytes: int  # for one request of the whole context
    block_bytes: int


class VllmAnswer(NamedTuple):
    release: str
    refusal: str | None = None  # vLLM's own message, where it will not run that split or option
    stages: tuple[Stage, ...] = ()  # with a refusal, this and all that follows are empty
    groups: tuple[Group, ...] = ()
    least_blocks: int = 0  # one for each of max_num_seqs, where layers are recurrent
    kv_tokens: int | None = None  # the capacity of the budget, if one request fits in it
    shortfall: str | None = None  # vLLM's own message, where it will not start in the budget

    @property
    def weight_bytes(self) -> int | None:
        return max((stage.weight_bytes for stage in self.stages), default=None)

    @property
    def startup_cache_bytes(self) -> int | None:
        return max((stage.startup_cache_bytes for stage in self.stages), default=None)

    @classmethod
    def from_json(cls, fields: Mapping[str, Any]) -> Self:
        """Other keys, such as a recorded row's config and source, are passed over."""
        known = {name: fields[name] for name in cls._fields if name in fields}
        known["stages"] = tuple(Stage(*each) for each in fields.get("stages", ()))
        known["groups"] = tuple(Group(*each) for each in fields.get("groups", ()))
        return cls(**known)

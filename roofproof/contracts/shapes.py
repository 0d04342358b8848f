"""The shapes at which paged attention is timed and counted: the challenge's, and a user's own."""

from collections.abc import Mapping
from itertools import product
from typing import Any, NamedTuple

from roofproof.properties.strategies.generator import draw_lengths, longest_length
from roofproof.spec.arguments import amount, choice, count, flag, show, suggestion
from roofproof.spec.attention.problem import LAYOUTS
from roofproof.spec.attention.step import MUSE_ROPE_THETA, MUSE_WINDOW
from roofproof.spec.attention.supports import CACHES
from roofproof.spec.errors import BadInputError

_MOST_REQUESTS = 2**16
_MOST_TOKENS = 2**31 - 1
_SIZE_KEYS = ("num_q_heads", "num_kv_heads", "head_dim", "value_dim", "page_size")
_BATCH_KEYS = ("batch", "context", "q_len")
_NOT_KEYS = ("name", "contexts", "q_lens", "room", "sm_scale")  # a shapes file cannot set these


class NamedShape(NamedTuple):
    """A size of 0, or no `cache`, is left to the contract or to the kernel's declaration."""

    name: str
    contexts: tuple[int, ...]  # each request's cached tokens, before the new ones
    q_lens: tuple[int, ...]
    num_q_heads: int = 16
    num_kv_heads: int = 2
    head_dim: int = 0
    page_size: int = 0
    window: int = 0
    rope_theta: float = 0.0
    value_dim: int = 0
    cache: str = ""
    layout: str = ""
    softcap: float = 0.0
    alibi: bool = False
    sinks: bool = False
    room: int = 0  # cached tokens that the page table could hold, if more than the longest context
    sm_scale: float = 0.0  # a model's own; by default, one over the root of the head size


class GivenShape(NamedTuple):
    """One that `check` is to judge a kernel on."""

    model: str | None  # None for a shape of a file
    shape: NamedShape


class Case(NamedTuple):
    """One of the kernel challenge's workloads, on one kind of Muse Spark's layers."""

    layer: str  # sliding or full
    batch: int
    q_len: int
    context: int = 80_000

    @property
    def name(self) -> str:
        return f"{self.layer}-{'decode' if self.q_len == 1 else 'verify'}-b{self.batch}"

    def shape(self, *, ragged: bool = True) -> NamedShape:
        """Unless it is `ragged`, each request has just the context, in the same page table."""
        spread = "agentic" if self.batch > 1 else "fixed"
        lengths = draw_lengths(spread if ragged else "fixed", self.context, self.batch)
        shape = NamedShape(self.name, tuple(lengths), (self.q_len,) * self.batch)
        if self.layer == "sliding":
            shape = shape._replace(window=MUSE_WINDOW, rope_theta=MUSE_ROPE_THETA)
        return shape._replace(room=longest_length(spread, self.context))


def challenge_cases(device: str) -> list[Case]:
    """On a GPU the largest come first: they carry the targets, and a run may be cut short."""
    if device == "cpu":
        return [Case(*each, context=128) for each in product(("sliding", "full"), (1, 2), (1, 8))]
    return [Case(*each) for each in product(("full", "sliding"), (32, 16, 1), (1, 8))]


def read_shape(name: str, keys: Mapping[str, Any]) -> NamedShape:
    """One table of a shapes file."""
    fields = {key: _read_field(key, value) for key, value in keys.items() if key not in _BATCH_KEYS}
    if "context" not in keys:
        raise BadInputError("it needs a context: the tokens that each request has cached")
    lists = [keys[key] for key in ("context", "q_len") if isinstance(keys.get(key), list)]
    batch = keys.get("batch", len(lists[0]) if lists else 1)
    batch = count("batch", batch, maximum=_MOST_REQUESTS)
    contexts = _per_request("context", keys["context"], batch, minimum=0)
    q_lens = _per_request("q_len", keys.get("q_len", 1), batch)
    shape = NamedShape(name, contexts, q_lens, **fields)
    if shape.num_q_heads % shape.num_kv_heads:
        raise BadInputError(
            f"num_kv_heads ({shape.num_kv_heads}) must divide num_q_heads ({shape.num_q_heads})"
        )
    return shape


def _read_field(key: str, given: Any) -> Any:
    if key in _SIZE_KEYS:
        return count(key, given, minimum=1, maximum=_MOST_TOKENS)
    if key == "window":
        return count(key, given, minimum=0, maximum=_MOST_TOKENS)
    if key in ("rope_theta", "softcap"):
        return amount(key, given)
    if key in ("alibi", "sinks"):
        return flag(key, given)
    if key == "cache":
        return choice(key, given, CACHES)
    if key == "layout":
        return choice(key, given, LAYOUTS)
    if isinstance(given, dict):
        raise BadInputError('a name with a dot in it needs quotes, as in ["llama-3.1-8b"]')
    fields = [field for field in NamedShape._fields if field not in _NOT_KEYS]
    raise BadInputError(f"unknown key {show(key)}; {suggestion(key, [*_BATCH_KEYS, *fields])}")


def _per_request(key: str, given: Any, batch: int, minimum: int = 1) -> tuple[int, ...]:
    values = given if isinstance(given, list) else [given] * batch
    if len(values) != batch:
        raise BadInputError(f"{key} lists {len(values)} requests, and the batch has {batch}")
    return tuple(count(key, each, minimum=minimum, maximum=_MOST_TOKENS) for each in values)

"""A shape to time or count, and the TOML file in which users list their own."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from roofproof.spec.arguments import amount, choice, count, flag, show, suggestion
from roofproof.spec.attention.problem import LAYOUTS
from roofproof.spec.attention.supports import CACHES
from roofproof.spec.errors import BadInputError
from roofproof.spec.files import read_toml

_MOST_REQUESTS, _MOST_TOKENS = 2**16, 2**31 - 1
_SIZES = ("num_q_heads", "num_kv_heads", "head_dim", "value_dim", "page_size")
_OF_THE_BATCH = ("batch", "context", "q_len")
_OF_ATTENTION = ("value_dim", "cache", "layout", "softcap", "alibi", "sinks")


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


def read_shapes(path: str, kind: str) -> list[NamedShape]:
    """`kind` is the contract: kernel, paged_kernel or attention."""
    shapes = []
    for name, keys in read_toml(path).items():
        if not isinstance(keys, dict):
            raise BadInputError(
                f"{path}: {show(name)} is no shape. Each is a table under its own name, "
                "such as [my-decode] with batch = 8 and context = 4096"
            )
        try:
            shapes.append(_shape(name, keys, kind))
        except BadInputError as error:
            raise BadInputError(f"{path}, shape {show(name)}: {error}") from None
    if not shapes:
        raise BadInputError(f"{path} has no shapes")
    return shapes


def _shape(name: str, keys: Mapping[str, Any], kind: str) -> NamedShape:
    if not name or not name.isprintable():
        raise BadInputError("a name must be printable, and not empty")
    fields = {key: _value(key, value) for key, value in keys.items() if key not in _OF_THE_BATCH}
    if "context" not in keys:
        raise BadInputError("it needs a context: the tokens that each request has cached")
    lists = [keys[key] for key in ("context", "q_len") if isinstance(keys.get(key), list)]
    batch = keys.get("batch", len(lists[0]) if lists else 1)
    batch = count("batch", batch, maximum=_MOST_REQUESTS)
    contexts = _per_request("context", keys["context"], batch, minimum=0)
    shape = NamedShape(name, contexts, _per_request("q_len", keys.get("q_len", 1), batch), **fields)
    if shape.num_q_heads % shape.num_kv_heads:
        raise BadInputError(
            f"num_kv_heads ({shape.num_kv_heads}) must divide num_q_heads ({shape.num_q_heads})"
        )
    if kind == "attention" and shape.rope_theta:
        raise BadInputError("rope_theta is only for a kernel given with --kernel or --paged-kernel")
    if kind != "attention":
        asked = [key for key in _OF_ATTENTION if fields.get(key) not in (None, 0, "e4m3")]
        asked += ["a list of different q_len"] * (len({*shape.q_lens}) > 1)
        if asked:
            raise BadInputError(f"{asked[0]} is only for a kernel given with --attention")
    return shape


def _value(key: str, given: Any) -> Any:
    if key in (*_SIZES, "window"):
        return count(key, given, minimum=int(key != "window"), maximum=_MOST_TOKENS)
    if key in ("rope_theta", "softcap"):
        return amount(key, given)
    if key in ("alibi", "sinks"):
        return flag(key, given)
    if key in ("cache", "layout"):
        return choice(key, given, CACHES if key == "cache" else LAYOUTS)
    if isinstance(given, dict):
        raise BadInputError('a name with a dot in it needs quotes, as in ["llama-3.1-8b"]')
    known = [*_OF_THE_BATCH, *NamedShape._fields[3:-1]]
    raise BadInputError(f"unknown key {show(key)}; {suggestion(key, known)}")


def _per_request(key: str, given: Any, batch: int, minimum: int = 1) -> tuple[int, ...]:
    values = given if isinstance(given, list) else [given] * batch
    if len(values) != batch:
        raise BadInputError(f"{key} lists {len(values)} requests, and the batch has {batch}")
    return tuple(count(key, each, minimum=minimum, maximum=_MOST_TOKENS) for each in values)

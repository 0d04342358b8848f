"""What an attention kernel declares that it can do. Only that is drawn."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple, TypeVar

from roofproof.spec.arguments import choice, count, show, suggestion
from roofproof.spec.errors import BadInputError

CACHES = ("bf16", "fp16", "e4m3", "e5m2")
EIGHT_BIT = ("e4m3", "e5m2")
KEYWORDS = {"window": "window", "softcap": "softcap", "alibi": "alibi_slopes", "sinks": "sinks"}
DRAWN_FEATURES = (*KEYWORDS, "lse", "strided", "empty_requests", "shared_pages", "latent")
FEATURES = (*DRAWN_FEATURES, "batch_invariant")
ROUNDED_PARTS = ("q", "k", "v", "scores", "p")
_LARGEST_HEAD, _LARGEST_PAGE = 2048, 4096
_Kernel = TypeVar("_Kernel")


class Supports(NamedTuple):
    """The fields are the keys of a kernel's `supports`, with their defaults."""

    cache: tuple[str, ...] = ("bf16",)
    head_dims: tuple[tuple[int, int], ...] = ((64, 64), (128, 128))  # of a key, and of a value
    page_sizes: tuple[int, ...] = (16,)
    max_q_len: int | None = None
    min_q_len: int = 0  # of an empty request
    features: tuple[str, ...] = ()
    rounds: tuple[tuple[str, str], ...] = ()  # each part, and its format or "cache"
    unused_rows: str = "anything"

    @property
    def keeps_the_range_of_bf16(self) -> bool:
        formats = {to for part, to in self.rounds if part in ("q", "k", "scores")}
        return "bf16" in self.cache and formats <= {"bf16", "cache"}

    def latent_choices(self, head_dims: tuple[int, int]) -> tuple[bool, ...]:
        """A kernel may ignore `v_cache` at the sizes of latent attention, so those are always
        latent: the widest with Dk > Dv, or all if it declares no others."""
        narrower = [each for each in self.head_dims if each[0] > each[1]]
        if "latent" not in self.features or head_dims[0] < head_dims[1]:
            return (False,)
        if head_dims not in narrower:
            return (False,) if narrower else (False, True)
        is_always = head_dims == max(narrower) or len(narrower) == len(self.head_dims)
        return (True,) if is_always else (False, True)


def supports(**keys: Any) -> Callable[[_Kernel], _Kernel]:
    """Declares what a kernel can do. It only sets the kernel's `supports` attribute to `keys`."""
    read_supports(keys)

    def declare(kernel: Any) -> Any:
        kernel.supports = keys
        return kernel

    return declare


def read_supports(declared: Any) -> Supports:
    if not isinstance(declared, Mapping):
        raise BadInputError(f"supports must be a dict, not {show(declared)}")
    readers: dict[str, Callable[[Any], Any]] = {
        "cache": lambda given: _each("cache", given, lambda x: choice("cache", x, CACHES)),
        "head_dims": lambda given: _each("head_dims", given, _head_dims),
        "page_sizes": lambda given: _each("page_sizes", given, _page_size),
        "max_q_len": lambda given: None if given is None else count("max_q_len", given),
        "min_q_len": lambda given: count("min_q_len", given, minimum=0, maximum=1),
        "features": lambda given: _each("features", given, _feature, may_be_empty=True),
        "rounds": _rounds,
        "unused_rows": lambda given: choice("unused_rows", given, ("anything", "zero")),
    }
    for key in declared.keys() - readers.keys():
        raise BadInputError(f"supports has no key {show(key)}; {suggestion(str(key), readers)}")
    read = Supports(**{key: readers[key](value) for key, value in declared.items()})
    if "latent" in read.features and all(key < value for key, value in read.head_dims):
        raise BadInputError("latent needs head_dims with Dk of at least Dv, such as (576, 512)")
    return read


def _each(
    key: str, given: Any, read: Callable[[Any], Any], *, may_be_empty: bool = False
) -> tuple[Any, ...]:
    if not isinstance(given, list | tuple | set | frozenset | range) or not (given or may_be_empty):
        wanted = "a list" if may_be_empty else "a list of at least one"
        raise BadInputError(f"{key} must be {wanted}, not {show(given)}")
    values = dict.fromkeys(map(read, given))
    return tuple(sorted(values) if isinstance(given, set | frozenset) else values)


def _head_dims(given: Any) -> tuple[int, ...]:
    pair = given if isinstance(given, list | tuple) else (given, given)
    if len(pair) != 2:
        raise BadInputError(f"head_dims holds sizes and (Dk, Dv) pairs, not {show(given)}")
    return tuple(count("a size in head_dims", each, maximum=_LARGEST_HEAD) for each in pair)


def _page_size(given: Any) -> int:
    return count("a size in page_sizes", given, maximum=_LARGEST_PAGE)


def _feature(given: Any) -> str:
    return choice("feature", given, FEATURES)


def _rounds(given: Any) -> tuple[tuple[str, str], ...]:
    if not isinstance(given, Mapping):
        raise BadInputError(f'rounds must be a dict such as {{"q": "e4m3"}}, not {show(given)}')
    formats = (*CACHES, "cache")
    return tuple(
        (choice("part in rounds", part, ROUNDED_PARTS), choice("format in rounds", to, formats))
        for part, to in given.items()
    )

"""Ragged attention workloads, in a few numbers from which `problems.py` makes the tensors."""

from collections.abc import Iterator
from typing import Any, NamedTuple

from roofproof.harness.settings import Example
from roofproof.spec.attention.problem import LAYOUTS, STRIDED
from roofproof.spec.attention.supports import EIGHT_BIT, Supports


class Workload(NamedTuple):
    """As a dict, it is a law's `workload`. Each default is the simplest value."""

    q_lens: list[int]
    lengths: list[int]  # with the new tokens; 0 is padding
    kv_heads: int = 1
    group: int = 1  # query heads per KV head
    key_size: int = 64
    value_size: int = 64
    page_size: int = 16
    cache: str = "bf16"
    layout: str = "contiguous"
    window: int = 0
    softcap: float = 0.0
    alibi: bool = False
    sinks: bool = False
    shared_prefix: int = 0  # tokens that the requests have in common
    k_scale: float = 1.0
    v_scale: float = 1.0
    sm_factor: float = 1.0  # sm_scale is this over the root of the key size
    spread: float = 1.0  # the scores' standard deviation
    room: int = 0  # tokens for which the page table has room, beyond the longest request
    seed: int = 0

    @property
    def heads(self) -> int:
        return self.kv_heads * self.group

    @property
    def sm_scale(self) -> float:
        return float(self.sm_factor * self.key_size**-0.5)

    @property
    def span(self) -> int:
        """The most tokens that any query attends."""
        return min(max(self.lengths), self.window or max(self.lengths))

    def needs(self) -> Iterator[str]:
        """What a kernel must declare to be given this, in the words of `declared_by`."""
        features = {
            **{name: getattr(self, name) for name in ("window", "softcap", "alibi", "sinks")},
            "strided": self.layout in STRIDED,
            "latent": self.layout == "latent",
            "shared_pages": self.shared_prefix,
            "empty_requests": 0 in self.lengths,
        }
        yield from (name for name, is_on in features.items() if is_on)
        yield from _named([self.cache], [(self.key_size, self.value_size)], [self.page_size])

    def is_covered_by(self, supports: Supports) -> bool:
        pairs, is_latent = [*zip(self.q_lens, self.lengths, strict=False)], self.layout == "latent"
        return (
            len(self.q_lens) == len(self.lengths)
            and all(0 < new <= length or (not length and new in (0, 1)) for new, length in pairs)
            and any(self.lengths)
            and self.layout in LAYOUTS
            and {*self.needs()} <= {*declared_by(supports)}
            and max(self.q_lens) <= (supports.max_q_len or max(self.q_lens))
            and is_latent in supports.latent_choices((self.key_size, self.value_size))
            and not (is_latent and (self.kv_heads > 1 or self.k_scale != self.v_scale))
            and (self.cache in EIGHT_BIT or self.k_scale == self.v_scale == 1)
        )


def declared_by(supports: Supports) -> list[str]:
    return [*supports.features, *_named(supports.cache, supports.head_dims, supports.page_sizes)]


def _named(caches: Any, head_dims: Any, page_sizes: Any) -> Iterator[str]:
    yield from (f"{each} cache" for each in caches)
    yield from (f"head size {k if k == v else (k, v)}" for k, v in head_dims)
    yield from (f"pages of {each}" for each in page_sizes)


def simpler(drawn: Example) -> Iterator[Example]:
    """Workloads that are one step simpler. Those that save the most time come first."""
    plain = Workload._field_defaults
    changes = [
        *_fewer_tokens([*zip(drawn["q_lens"], drawn["lengths"], strict=True)], briskly=True),
        *({name: plain[name]} for name in ("window", "softcap", "alibi", "sinks", "layout")),
        *({name: plain[name]} for name in ("shared_prefix", "room", "kv_heads", "group")),
        {"k_scale": 1.0, "v_scale": 1.0},
        {"cache": "bf16", "k_scale": 1.0, "v_scale": 1.0},
        {"key_size": 64, "value_size": 64},
        *({name: plain[name]} for name in ("page_size", "sm_factor", "spread")),
        *_fewer_tokens([*zip(drawn["q_lens"], drawn["lengths"], strict=True)], briskly=False),
        {"group": -(-drawn["group"] // 2)},
    ]
    return (drawn | change for change in changes if drawn | change != drawn)


def _fewer_tokens(requests: list[tuple[int, int]], *, briskly: bool) -> Iterator[Example]:
    half, longest = len(requests) // 2, max(length for _, length in requests)
    if briskly:
        kept = [requests[:half], requests[half:]] * (half > 0)
        kept += [[(min(new, 1), length) for new, length in requests]]
    else:
        kept = [requests[:n] + requests[n + 1 :] for n in range(len(requests) * (0 < half < 4))]
        for most in (max(1, longest // 8), max(1, longest // 2)):
            kept += [[(min(new, most), min(length, most)) for new, length in requests]]
        kept += [[(-(-new // 2), length) for new, length in requests]]
    for each in kept:
        yield {"q_lens": [new for new, _ in each], "lengths": [length for _, length in each]}

"""Ragged attention workloads, in a few numbers from which `problems.py` makes the tensors."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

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

    @property
    def work(self) -> float:
        """Roughly how many small workloads take as long to interpret."""
        keys, rows = self.kv_heads * sum(self.lengths), self.heads * sum(self.q_lens)
        return 1 + keys / 2048 + rows / 512 + self.kv_heads * len(self.lengths) / 16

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
            and min(self.q_lens, default=0) >= supports.min_q_len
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


def longest_requests(lengths: Sequence[int], count: int) -> list[int]:
    """The indices of the `count` longest requests, in their order in the batch."""
    longest_first = sorted(range(len(lengths)), key=lambda index: -lengths[index])
    return sorted(longest_first[:count])

"""`roofproof cost` against Triton kernels that other people timed on real GPUs.

Each row of kernel_timings.json is one published time, with what `cost` counted of that kernel on
that shape and GPU, under Triton 3.7.1.

- kernelbench: every correct, timed solution in Triton alone to kernelbench.com's paged attention.
  A task is batch x heads x KV heads x head size x length x page size. Each was called as the site
  times it, on one `Model` and the same tensors. Within each GPU, the first, third, and so on by
  date were used in development. The rest were first looked at once the rule was settled, and
  docs/measured.json records that result. They showed that spills must always fail, so the present
  rule has not been tried on unseen kernels of this set.
- accelopt: the four kernels that AccelOpt made 25% faster or more, before and after. Only the
  totals of their requests' lengths are published, so they were counted on equal requests. Each
  tuned kernel autotunes, and its first config was counted.
- sglang: a random sample of aiconfigurator's timings of SGLang's decode, up to 8,192 tokens.

`cold_cache` marks the rows whose harness is known to flush the cache before each call.
"""

import functools
import itertools
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from roofproof.golden.data import document
from roofproof.spec.attention.floor import Work
from roofproof.spec.cards import find_card
from roofproof.tracking.counting.roofline import roofline
from roofproof.tracking.counting.rule import Tolerance, judge
from roofproof.tracking.counting.work import launches_of

Timing = dict[str, Any]
_FILE = "published/kernel_timings.json"
_FAR, _NEAR = 1.25, 1.05


class Share(NamedTuple):
    failed: int
    compared: int


class Agreement(NamedTuple):
    """How often `cost --compare` fails a change from one kernel to another."""

    slower: Share  # by 25% or more
    alike: Share  # within 5%; each pair is compared both ways round
    faster: Share  # the first, the other way round


def timings(**wanted: object) -> list[Timing]:
    rows = document(_FILE)["timings"]
    return [row for row in rows if all(row[key] == value for key, value in wanted.items())]


def agreement(rows: Sequence[Timing], *, is_strict: bool = False) -> Agreement:
    slower, alike, faster = [], [], []
    for old, new in _comparable(rows):
        fails = judge(old, new, new["gpu"], Tolerance(is_strict=is_strict)).has_regressed
        before, after = old["microseconds"], new["microseconds"]
        if after >= _FAR * before:
            slower.append(fails)
        elif before >= _FAR * after:
            faster.append(fails)
        elif max(before, after) <= _NEAR * min(before, after):
            alike.append(fails)
    return Agreement(*(Share(sum(each), len(each)) for each in (slower, alike, faster)))


def _comparable(rows: Sequence[Timing]) -> Iterator[tuple[Timing, Timing]]:
    for old, new in itertools.permutations(rows, 2):
        if (old["task"], old["gpu"]) == (new["task"], new["gpu"]):
            yield old, new


def lower_bound_over_time(row: Timing) -> float:
    """Of the higher of the two: the roofline of the counted work, and that of its floor."""
    card = find_card(row["gpu"])
    floor = Work(row["floor_bytes"], row["floor_flops"]).floor_seconds(
        card.bandwidth, card.peak_flops
    )
    return float(max(floor, roofline(launches_of(row), card).seconds) * 1e6 / row["microseconds"])


@functools.cache
def summary() -> dict[str, Any]:
    """The figures of docs/cost.md."""
    held_out = timings(set="kernelbench", used_in_development=False)
    return {
        "held_out": agreement(held_out),
        "strict": agreement(held_out, is_strict=True),
        "development": agreement(timings(used_in_development=True)),
        "accelopt": agreement(timings(set="accelopt")),
        "cold": [lower_bound_over_time(row) for row in timings(cold_cache=True)],
        "others": [lower_bound_over_time(row) for row in timings(cold_cache=False)],
    }

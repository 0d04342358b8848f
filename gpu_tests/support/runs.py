"""A run of the benchmarks, read from pytest-benchmark's JSON, and how two runs compare."""

from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from roofproof.gpu_tests.support.peers import CONTROL
from roofproof.spec.arguments import amount
from roofproof.spec.errors import BadInputError


class Measurement(NamedTuple):
    name: str
    group: str
    seconds: float  # the median
    fastest_seconds: float
    spread: float  # the interquartile range, over the median
    extra: Mapping[str, Any]


class Run(NamedTuple):
    machine: Mapping[str, Any]
    commit: str | None
    measurements: Mapping[str, Measurement]

    @property
    def device(self) -> str:
        return str(self.machine["device"])


class Regression(NamedTuple):
    name: str
    figure: str
    before: float
    after: float
    noise: float


def read_run(document: Mapping[str, Any]) -> Run:
    """Raises BadInputError for a document that is not a whole run."""
    try:
        machine = document["machine_info"]["roofproof"]
        measurements = {entry["param"]: _measurement(entry) for entry in document["benchmarks"]}
        commit = document["commit_info"].get("id")
        return Run({**machine, "device": machine["device"]}, commit, measurements)
    except BadInputError:
        raise
    except (KeyError, TypeError, ValueError, AttributeError) as error:
        raise BadInputError(
            f"it is not a whole run of roofproof's benchmarks ({error!r})"
        ) from None


def _measurement(entry: Mapping[str, Any]) -> Measurement:
    stats = entry["stats"]
    median, fastest = (amount(key, stats[key], positive=True) for key in ("median", "min"))
    spread, extra = amount("iqr", stats["iqr"]) / median, dict(entry["extra_info"])
    # `regressions` computes with these too.
    amount("peak_bytes", extra.get("peak_bytes") or 0)
    amount(f"the time of {CONTROL}", extra.get("peers", {}).get(CONTROL) or 0)
    return Measurement(entry["param"], entry["group"], median, fastest, spread, extra)


def regressions(baseline: Run, run: Run, threshold: float) -> Iterator[Regression]:
    """What grew by more than the threshold and the noise together."""
    if baseline.device != run.device:
        raise BadInputError(
            f"a run on {baseline.device} cannot be compared with one on {run.device}"
        )
    for name, new in run.measurements.items():
        if (old := baseline.measurements.get(name)) is None:
            continue
        noise = max(old.spread, new.spread) + _drift(old, new)
        allowed = 1 + threshold + noise
        # A busy machine slows some rounds. A slower kernel slows even the fastest.
        if min(new.seconds / old.seconds, new.fastest_seconds / old.fastest_seconds) > allowed:
            yield Regression(name, "seconds", old.seconds, new.seconds, noise)
        before, after = (each.extra.get("peak_bytes") for each in (old, new))
        if before and after and after > (1 + threshold) * before:
            yield Regression(name, "peak_bytes", before, after, noise=0.0)


def _drift(old: Measurement, new: Measurement) -> float:
    before, after = (each.extra.get("peers", {}).get(CONTROL) for each in (old, new))
    return max(0.0, after / before - 1) if before and after else 0.0

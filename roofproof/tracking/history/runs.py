"""A run of the benchmarks, read from pytest-benchmark's JSON, and how two runs compare."""

import itertools
from collections.abc import Collection, Iterator, Mapping
from typing import Any, NamedTuple

from roofproof.spec.arguments import amount, choice
from roofproof.spec.errors import BadInputError

CONTROL = "gather+sdpa"  # it runs everywhere, so its drift between two runs is the machine's
STANDINGS = ("baseline", "regressed", "accepted")


class Measurement(NamedTuple):
    name: str
    group: str
    seconds: float  # the median
    fastest_seconds: float
    spread: float  # the interquartile range, over the median
    extra: Mapping[str, Any]
    control_seconds: float | None = None

    @property
    def fingerprint(self) -> object:
        """Of its sizes and contract. None for a step, or a built-in shape of the fused step."""
        return self.extra.get("fingerprint")

    @property
    def comparison_key(self) -> tuple[str, bool]:
        """Only times with equal keys are compared. One with no graph includes Python's time."""
        return str(self.fingerprint), bool(self.extra.get("eager"))

    def is_shape(self, name: str, fingerprint: object) -> bool:
        """A shape with a fingerprint stays the same one under a new name."""
        return fingerprint == self.fingerprint and (fingerprint is not None or name == self.name)


class Run(NamedTuple):
    machine: Mapping[str, Any]
    commit: str | None
    measurements: Mapping[str, Measurement]
    standing: str = "baseline"  # one that regressed is kept for the history alone
    doubted: Collection[str] = ()  # and so are these shapes of it
    date: str = ""
    dirty: bool = False  # the checkout had changes that were not committed
    dropped: Collection[str] = ()  # the baseline's shapes that it was accepted without

    @property
    def device(self) -> str:
        return str(self.machine["device"])

    def counterpart_of(self, other: Measurement) -> Measurement | None:
        """Its time of the same shape, taken in the same way. One of the same name comes first."""
        namesake = [self.measurements[other.name]] if other.name in self.measurements else []
        for each in itertools.chain(namesake, self.measurements.values()):
            is_comparable = each.comparison_key == other.comparison_key
            if is_comparable and each.is_shape(other.name, other.fingerprint):
                return each
        return None


class Regression(NamedTuple):
    name: str
    figure: str
    before: float
    after: float
    noise: float
    runs: int = 1  # how many of the latest show it
    doubt: str = ""  # why it is not proven


def read_run(document: Mapping[str, Any]) -> Run:
    """Raises BadInputError for a document that is not a whole run."""
    try:
        machine, commit = document["machine_info"]["roofproof"], document["commit_info"]
        tracking = document.get("tracking", {})
        return Run(
            machine={**machine, "device": machine["device"]},
            commit=commit.get("id"),
            measurements={entry["param"]: _measurement(entry) for entry in document["benchmarks"]},
            standing=choice("standing", tracking.get("standing", "baseline"), STANDINGS),
            doubted=sorted(map(str, tracking.get("doubted", ()))),
            date=str(document.get("datetime", ""))[:10],
            dirty=bool(commit.get("dirty")),
            dropped=sorted(map(str, tracking.get("dropped", ()))),
        )
    except BadInputError:
        raise
    except (KeyError, TypeError, ValueError, AttributeError) as error:
        raise BadInputError(
            f"it is not a whole run of roofproof's benchmarks ({error!r})"
        ) from None


def _measurement(entry: Mapping[str, Any]) -> Measurement:
    stats = entry["stats"]
    median = amount("median", stats["median"], positive=True)
    fastest = amount("min", stats["min"], positive=True)
    spread = amount("iqr", stats["iqr"]) / median
    extra = dict(entry["extra_info"])
    amount("peak_bytes", extra.get("peak_bytes") or 0)  # `outgrown` computes with it
    control = amount(f"the time of {CONTROL}", extra.get("peers", {}).get(CONTROL) or 0)
    name = str(entry["param"])
    return Measurement(name, entry["group"], median, fastest, spread, extra, control or None)


def outgrown(old: Measurement, new: Measurement, threshold: float) -> Iterator[Regression]:
    """What grew by more than the threshold and the noise together."""
    if is_clearly_slower(old, new, threshold):
        yield Regression(new.name, "seconds", old.seconds, new.seconds, noise_between(old, new))
    before, after = (each.extra.get("peak_bytes") for each in (old, new))
    if before and after and after > (1 + threshold) * before:
        yield Regression(new.name, "peak_bytes", before, after, noise=0.0)


def is_clearly_slower(quick: Measurement, slow: Measurement, threshold: float) -> bool:
    # A busy machine slows some rounds. A slower kernel slows even the fastest.
    slowdown = min(slow.seconds / quick.seconds, slow.fastest_seconds / quick.fastest_seconds)
    return slowdown > 1 + threshold + noise_between(quick, slow)


def noise_between(old: Measurement, new: Measurement) -> float:
    """The wider spread, plus any slowing of the machine."""
    noise = max(old.spread, new.spread)
    if old.control_seconds and new.control_seconds:
        noise += max(0.0, new.control_seconds / old.control_seconds - 1)
    return noise

"""What becomes of a timed run: its verdicts, its standing in the history, and whether it passes.

A run passes only if it has every shape of the baseline and none is slower, even in doubt. A run
that is saved is held to its own name's baseline too, so only `--accept` can make a baseline worse.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

from roofproof.tracking.history.figures import poor_baselines, run_figures
from roofproof.tracking.history.missing import missing_shapes
from roofproof.tracking.history.runs import Run, read_run
from roofproof.tracking.history.storage import SavedRun, SavedRuns
from roofproof.tracking.history.verdicts import Comparison, Thresholds, judge
from roofproof.tracking.timing.bench import Bench

_STANDINGS = {
    "baseline": ".",
    "accepted": ", and accepted: the baseline starts again from it.",
    "regressed": ", for the history alone. Only --accept makes it the baseline.",
}


class Histories(NamedTuple):
    """The runs on this device that a new one is held to, oldest first. Either may be empty."""

    compared: Sequence[SavedRun]  # those of `--compare`
    joined: Sequence[SavedRun]  # those of `--save`


class _Judgement(NamedTuple):
    verdicts: dict[str, Comparison]
    missing: dict[str, str]  # reasons, by name

    @property
    def has_regressed(self) -> bool:
        return bool(self.missing) or any(each.regressions for each in self.verdicts.values())


def _judgement(
    earlier: Sequence[SavedRun], bench: Bench, run: Run, thresholds: Thresholds
) -> _Judgement:
    history = [each.run for each in earlier]
    if not history:
        return _Judgement({}, {})
    verdicts = {name: judge(history, run, name, thresholds) for name in run.measurements}
    return _Judgement(verdicts, missing_shapes(history, bench, run))


class Conclusion:
    def __init__(self, bench: Bench, histories: Histories, thresholds: Thresholds) -> None:
        self._document = bench.as_saved()
        self._thresholds = thresholds
        self._run = read_run(self._document)
        compared, self._joined = (
            _judgement(each, bench, self._run, thresholds) for each in histories
        )
        self._missing = self._joined.missing | compared.missing
        self._verdicts = dict(compared.verdicts)
        for name, own in self._joined.verdicts.items():
            if name not in self._verdicts or (
                own.regressions and not self._verdicts[name].regressions
            ):
                self._verdicts[name] = own
        self._report = {"device": bench.device, **run_figures(self._run, self._verdicts)}
        self.failures = dict(bench.failures)
        self.notes: list[str] = self._report["notes"]
        for name, why in bench.skips.items():
            if name not in self._missing:
                self.notes.append(f"{name} was skipped: {why}.")
        if why := bench.retry.why_no_graph:
            self.notes.append(f"Timed with no graph, and so with Python's time: {why}.")
        if bench.timed_again:
            self.notes.append(f"Timed again, in more rounds: {', '.join(bench.timed_again)}.")
        self.notes += bench.warnings
        self.notes += dict.fromkeys(_compared_with(each) for each in histories if each)

    @property
    def in_doubt(self) -> list[str]:
        """The shapes that more rounds might settle. They cannot help one that has no baseline."""
        return [
            name for name, each in self._verdicts.items() if each.doubt and each.change is not None
        ]

    def save(self, saved: SavedRuns, name: str, *, accept: bool) -> bool:
        """Returns whether it was kept. One that failed is not."""
        if self.failures or not self._run.measurements:
            self.notes.append("Not saved: it failed.")
            return False
        tracking = self._standing(accept=accept)
        path = saved.save(name, self._document | {"tracking": tracking})
        self.notes.append(f"Saved as {path}{_STANDINGS[tracking['standing']]}")
        if tracking["standing"] == "baseline":
            self.notes += [f"{shape} does not join the baseline." for shape in tracking["doubted"]]
        if accept or not self._joined.verdicts:
            self._report["warnings"] += poor_baselines(self._run, self._thresholds)
        return True

    def _standing(self, *, accept: bool) -> dict[str, Any]:
        """Verdicts against another name's runs say nothing of this name's baseline."""
        own = self._joined
        if accept:
            return {"standing": "accepted", "doubted": [], "dropped": sorted(own.missing)}
        return {
            "standing": "regressed" if own.has_regressed else "baseline",
            "doubted": [shape for shape, each in own.verdicts.items() if each.may_be_slower],
        }

    def report(self, *, strict: bool, accept: bool) -> dict[str, Any]:
        """What `bench --json` prints."""
        failures, notes = dict(self.failures), list(self.notes)
        for name, why in self._missing.items():
            if accept:
                notes.append(f"{name} was not compared: {why}.")
            else:
                failures.setdefault(name, f"{why}. If you mean that, pass --accept")
        is_refused = self._report["regressions"] or (self._report["warnings"] and strict)
        return self._report | {
            "notes": notes,
            "failures": [{"name": name, "reason": why} for name, why in failures.items()],
            "green": not (failures or (is_refused and not accept)),
        }


def _compared_with(earlier: Sequence[SavedRun]) -> str:
    several = "the runs up to " if len(earlier) > 1 else ""
    return f"Compared with {several}{earlier[-1].path}."

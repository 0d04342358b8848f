"""What becomes of a timed run: its verdicts, its standing in the history, and whether it passes."""

from collections.abc import Sequence
from typing import Any

from roofproof.tracking.history.figures import poor_baselines, run_figures
from roofproof.tracking.history.runs import read_run
from roofproof.tracking.history.storage import SavedRun, SavedRuns
from roofproof.tracking.history.verdicts import Comparison, Thresholds, judge
from roofproof.tracking.timing.bench import Bench

_STANDINGS = {
    "baseline": ".",
    "accepted": ", and accepted: the baseline starts again from it.",
    "regressed": ", for the history alone. It regressed, so only --accept makes it the baseline.",
}


class Conclusion:
    def __init__(self, bench: Bench, earlier: Sequence[SavedRun], thresholds: Thresholds) -> None:
        """`earlier` are the runs to compare with, oldest first. There may be none."""
        self._document = bench.as_saved()
        self._earlier = earlier
        self._thresholds = thresholds
        self._run = read_run(self._document)
        runs = [each.run for each in earlier]
        self._verdicts: dict[str, Comparison] = {}
        if runs:
            for name in self._run.measurements:
                self._verdicts[name] = judge(runs, self._run, name, thresholds)
        self._report = {"device": bench.device, **run_figures(self._run, self._verdicts)}
        self.notes: list[str] = self._report["notes"]
        self.failures = dict(bench.failures)
        for name, why in bench.skips.items():
            if name not in bench.plan.steps and runs and name in runs[-1].measurements:
                self.failures[name] = f"it was timed before, and now {why}"
            else:
                self.notes.append(f"{name} was skipped: {why}.")
        if why := bench.retry.why_no_graph:
            self.notes.append(f"Timed with no graph, and so with Python's time: {why}.")
        self.notes += bench.warnings
        if earlier:
            several = "the runs up to " if len(earlier) > 1 else ""
            self.notes.append(f"Compared with {several}{earlier[-1].path}.")

    def save(self, saved: SavedRuns, name: str, *, accept: bool) -> bool:
        """Returns whether it was kept. One that failed is not."""
        if self.failures or not self._run.measurements:
            self.notes.append("Not saved: it failed.")
            return False
        tracking = self._standing(name, accept=accept)
        path = saved.save(name, self._document | {"tracking": tracking})
        self.notes.append(f"Saved as {path}{_STANDINGS[tracking['standing']]}")
        self.notes += [f"{shape} does not join the baseline." for shape in tracking["doubted"]]
        if not self._earlier:
            self._report["warnings"] += poor_baselines(self._run, self._thresholds)
        return True

    def _standing(self, name: str, *, accept: bool) -> dict[str, Any]:
        if accept:
            return {"standing": "accepted", "doubted": []}
        # Verdicts against another name's runs say nothing of this name's baseline.
        verdicts = self._verdicts if any(each.name == name for each in self._earlier) else {}
        has_regressed = any(each.regressions for each in verdicts.values())
        return {
            "standing": "regressed" if has_regressed else "baseline",
            "doubted": [shape for shape, each in verdicts.items() if each.may_be_slower],
        }

    def report(self, *, strict: bool, accept: bool) -> dict[str, Any]:
        """What `bench --json` prints."""
        is_refused = self._report["regressions"] or (self._report["warnings"] and strict)
        return self._report | {
            "failures": [{"name": name, "reason": why} for name, why in self.failures.items()],
            "green": not (self.failures or (is_refused and not accept)),
        }

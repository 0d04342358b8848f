"""What becomes of a timed run: its verdicts, its standing in the history, and whether it passes."""

from collections.abc import Sequence
from typing import Any

from roofproof.tracking.history.figures import measured, poor_baselines
from roofproof.tracking.history.runs import read_run
from roofproof.tracking.history.storage import Saved, SavedRuns
from roofproof.tracking.history.verdicts import Limits, judge
from roofproof.tracking.timing.bench import Bench

_STANDINGS = {
    "baseline": ".",
    "accepted": ", and accepted: the baseline starts again from it.",
    "regressed": ", for the history alone. It regressed, so only --accept makes it the baseline.",
}


class Conclusion:
    def __init__(self, bench: Bench, earlier: Sequence[Saved], limits: Limits) -> None:
        """`earlier` are the runs to compare with, oldest first. There may be none."""
        self._document, self._earlier, self._limits = bench.document(), earlier, limits
        run, runs = read_run(self._document), [each.run for each in earlier]
        self._run = run
        self._verdicts = {name: judge(runs, run, name, limits) for name in run.measurements if runs}
        self._report = {"device": bench.device, **measured(run, self._verdicts)}
        self.notes: list[str] = self._report["notes"]
        self.failures = dict(bench.failures)
        for name, why in bench.skips.items():
            if bench.is_a_shape(name) and runs and name in runs[-1].measurements:
                self.failures[name] = f"it was timed before, and now {why}"
            else:
                self.notes.append(f"{name} was skipped: {why}.")
        if why := bench.setbacks.eager:
            self.notes.append(f"Timed with no graph, and so with Python's time: {why}.")
        self.notes += bench.warnings
        if earlier:
            several = "the runs up to " if earlier[1:] else ""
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
            self._report["warnings"] += poor_baselines(self._run, self._limits)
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

"""The saved runs of one name, and the commits at which each shape changed."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any

from roofproof.tracking.history.storage import SavedRun
from roofproof.tracking.history.verdicts import Thresholds, level_changes

_GRADUAL_SHARE = 1 / 3  # a change is gradual if less than this much of it came in one run


def timeline(runs: Sequence[SavedRun], thresholds: Thresholds) -> dict[str, Any]:
    """What `bench --history --json` prints. Each device is a history of its own."""
    found = sorted(_changes(runs, thresholds), key=lambda each: each[0])
    return {"runs": [_described(each) for each in runs], "changes": [change for _, change in found]}


def _described(saved: SavedRun) -> dict[str, Any]:
    run = saved.run
    return {
        "run": saved.path.stem,
        "commit": run.commit,
        "dirty": run.dirty,
        "date": run.date,
        "device": run.device,
        "standing": run.standing,
        "doubted": run.doubted,
        "seconds": {name: each.seconds for name, each in run.measurements.items()},
    }


def _changes(
    runs: Sequence[SavedRun], thresholds: Thresholds
) -> Iterator[tuple[int, dict[str, Any]]]:
    """Each change, after the number of the run at which it shows."""
    by_shape = defaultdict[tuple[str, str, object], list[int]](list)
    for number, saved in enumerate(runs):
        for name, each in saved.run.measurements.items():
            by_shape[saved.run.device, name, each.comparison_key].append(number)
    for (device, name, _), numbers in by_shape.items():
        measurements = [runs[number].run.measurements[name] for number in numbers]
        for shift in level_changes(measurements, len(by_shape), thresholds):
            earlier = runs[numbers[shift.at - 1]]
            saved = runs[numbers[shift.at]]
            leap = measurements[shift.at].seconds / measurements[shift.at - 1].seconds - 1
            change = {
                "name": name,
                "device": device,
                "run": saved.path.stem,
                "commit": saved.run.commit,
                "previous_commit": earlier.run.commit,
                "before": shift.before,
                "after": shift.after,
                "change": shift.change,
                "gradual": shift.change != 0 and leap / shift.change < _GRADUAL_SHARE,
            }
            yield numbers[shift.at], change

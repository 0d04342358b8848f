"""The saved runs of one name, and the commits at which each shape changed."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any

from roofproof.tracking.history.storage import Saved
from roofproof.tracking.history.verdicts import Limits, changes


def history(runs: Sequence[Saved], limits: Limits) -> dict[str, Any]:
    """What `bench --history --json` prints. Each device is a history of its own."""
    found = sorted(_changes(runs, limits), key=lambda each: each[0])
    return {"runs": [*map(_described, runs)], "changes": [change for _, change in found]}


def _described(saved: Saved) -> dict[str, Any]:
    return {
        "run": saved.path.stem,
        **{
            key: getattr(saved.run, key)
            for key in ("commit", "dirty", "date", "device", "standing", "doubted")
        },
        "seconds": {name: each.seconds for name, each in saved.run.measurements.items()},
    }


def _changes(runs: Sequence[Saved], limits: Limits) -> Iterator[tuple[int, dict[str, Any]]]:
    by_shape = defaultdict[tuple[str, str, object], list[int]](list)
    for number, saved in enumerate(runs):
        for name, each in saved.run.measurements.items():
            by_shape[saved.run.device, name, each.kind].append(number)
    for (device, name, _), numbers in by_shape.items():
        measurements = [runs[number].run.measurements[name] for number in numbers]
        for shift, _ in changes(measurements, len(by_shape), limits):
            earlier, saved = (runs[number] for number in numbers[shift.at - 1 : shift.at + 1])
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
                "gradual": leap / shift.change < 1 / 3 if shift.change else False,
            }
            yield numbers[shift.at], change

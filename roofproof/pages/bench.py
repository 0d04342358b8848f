"""Each shape against its floor and its peers, and its history over saved runs."""

from collections.abc import Mapping, Sequence
from typing import Any

from markupsafe import Markup

from roofproof.gpu_tests.support.storage import Saved
from roofproof.pages import plots
from roofproof.pages.rendering import render
from roofproof.text import printable

_RUNS_SHOWN = 30


def page(report: Mapping[str, Any], saved: Sequence[Saved]) -> str:
    """`report` is what `bench --json` prints, and `saved` the runs before it."""
    earlier = [each for each in saved if each.run.device == report["device"]][-_RUNS_SHOWN:]
    entries = []
    for timed in (*report["shapes"], *report["steps"]):
        name = timed["name"]
        history = [
            (each.name, each.run.measurements[name].seconds)
            for each in earlier
            if name in each.run.measurements
        ]
        times = {"this run": timed["seconds"], "floor": timed["floor_seconds"]}
        plot = _history([*history, ("now", timed["seconds"])]) if history else None
        entries.append(timed | {"times": times | timed.get("peers", {}), "history": plot})
    return render("bench", report["device"], report["notes"], report=report, entries=entries)


def _history(runs: Sequence[tuple[str, float]]) -> Markup:
    with plots.drawing(height=1.7) as axes:
        microseconds = [1e6 * seconds for _, seconds in runs]
        axes.plot(microseconds, "o-", color=plots.COLOURS["c1"])
        labelled = range(len(runs))[:: -(1 + len(runs) // 5)]
        # matplotlib raises for a lone surrogate, before `render` could escape it.
        axes.set_xticks(labelled, [printable(runs[index][0][:12]) for index in labelled])
        axes.set(ylabel="µs", ylim=(0, 1.2 * max(microseconds)))
        plots.plain_numbers(axes.yaxis)
        return plots.as_svg(axes)

"""Each shape against its floor and its peers, and its history over saved runs."""

from collections.abc import Mapping
from typing import Any

from markupsafe import Markup

from roofproof.pages import plots
from roofproof.pages.rendering import render
from roofproof.text import printable, short_commit

Report = Mapping[str, Any]
_RUNS_SHOWN = 60


def page(report: Report, history: Report) -> str:
    """`report` is what `bench --json` prints, and `history` what `bench --history --json` does."""
    entries = []
    for timed in (*report["shapes"], *report["steps"]):
        times = {"this run": timed["seconds"], "floor": timed["floor_seconds"]}
        if "versus" in timed:
            times["--versus"] = timed["versus"]["seconds"]
        past = _past(history, report["device"], timed["name"], timed["seconds"])
        entries.append(timed | past | {"times": times | timed.get("peers", {})})
    return render("bench", report["device"], report["notes"], report=report, entries=entries)


def history_page(history: Report) -> str:
    shapes = dict.fromkeys(
        (run["device"], name) for run in history["runs"] for name in run["seconds"]
    )
    entries = [{"name": name, "device": on} | _past(history, on, name) for on, name in shapes]
    runs = [run | {"commit": short_commit(run)} for run in history["runs"]]
    return render("history", history["name"], history["notes"], runs=runs, entries=entries)


def _past(history: Report, device: str, name: str, now: float | None = None) -> dict[str, Any]:
    runs = [run for run in history["runs"] if run["device"] == device and name in run["seconds"]]
    points = {run["run"]: (_label(run), run["seconds"][name]) for run in runs[-_RUNS_SHOWN:]}
    changes = [
        each | {"commit": short_commit(each)}
        for each in history["changes"]
        if (each["device"], each["name"]) == (device, name)
    ]
    if runs and now and now != runs[-1]["seconds"][name]:  # or else this run was saved
        points["now"] = "now", now
    marked = [at for at, run in enumerate(points) if any(each["run"] == run for each in changes)]
    return {"changes": changes, "history": _plot([*points.values()], marked) if points else None}


def _label(run: Report) -> str:
    is_in_a_repository = run["commit"] not in (None, "unversioned", "unknown")
    return str(run["commit"])[:7] if is_in_a_repository else run["run"].partition("_")[2][:12]


def _plot(points: list[tuple[str, float]], marked: list[int]) -> Markup:
    with plots.drawing(height=1.7) as axes:
        axes.plot([1e6 * seconds for _, seconds in points], ".-", color=plots.COLOURS["c1"])
        for at in marked:
            axes.axvline(at - 0.5, color=plots.COLOURS["c2"], linestyle="--")
        stride = 1 + len(points) // 5
        labelled = range(len(points) - 1, -1, -stride)  # the latest always has a label
        # matplotlib raises for a lone surrogate, before `render` could escape it.
        axes.set_xticks(labelled, [printable(points[index][0]) for index in labelled])
        axes.set(ylabel="µs")
        plots.plain_numbers(axes.yaxis)
        return plots.as_svg(axes)

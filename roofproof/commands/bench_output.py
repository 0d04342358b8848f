"""A run of the benchmarks, or their history, in the terminal, as Markdown and as a page."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from roofproof.commands.output import print_document, print_json
from roofproof.document import Document, Lines, Notes, Section, Table, as_markdown
from roofproof.spec.writing import write_file
from roofproof.text import gb, short_commit

Report = Mapping[str, Any]
_RUNS_SHOWN = 30
_BARS = "▁▂▃▄▅▆▇█"
_LEAST_RANGE = 0.1  # of a trend's bars, so that noise looks flat


def show_run(report: Report, history: Report, options: Mapping[str, Any]) -> None:
    if options["html"]:
        from roofproof.pages.bench import page

        write_file(options["html"], page(report, history))
    sections: list[Section] = [_shapes_table(report), _steps_table(report)]
    sections.append(Lines(list(_findings(report))))
    if options["compare"] or options["save"]:
        sections.append(Lines(list(_changed(history))))
    sections.append(Notes(report["notes"]))
    title = f"roofproof bench: {'passed' if report['green'] else 'failed'}"
    _show(Document(title, sections), report, options)


def show_history(history: Report, options: Mapping[str, Any]) -> None:
    if options["html"]:
        from roofproof.pages.bench import history_page

        write_file(options["html"], history_page(history))
    sections: list[Section] = list(_history_tables(history))
    sections.append(Lines(list(_changed(history)) or ["No shape has settled at a new speed."]))
    sections.append(Notes(history["notes"]))
    _show(Document("roofproof bench: history", sections), history, options)


def _show(document: Document, as_json: Report, options: Mapping[str, Any]) -> None:
    if options["summary"]:
        write_file(options["summary"], as_markdown(document))
    if options["as_json"]:
        print_json(as_json)
    else:
        print_document(document)


def _shapes_table(report: Report) -> Table:
    machine, shapes = report["machine"], report["shapes"]
    title = (
        f"{report['device']}: copies {machine['copy_bandwidth'] / 1e9:,.0f} GB/s, "
        f"multiplies {machine['matmul_flops'] / 1e12:.3g} TFLOP/s"
    )
    header = ["shape", "µs", "floor", "of floor", "of copy", "over the best peer"]
    rows = [_shape_row(each) for each in shapes]
    if any("versus" in each for each in shapes):
        header.append("over --versus (95%)")
        for row, shape in zip(rows, shapes, strict=True):
            row.append(_versus(shape))
    return _with_verdicts(title, header, rows, shapes)


def _shape_row(shape: Report) -> list[str]:
    best = shape["best_peer"]
    return [
        shape["name"],
        f"{shape['seconds'] * 1e6:,.1f}",
        f"{shape['floor_seconds'] * 1e6:,.1f}",
        f"{shape['share_of_floor']:.1%}",
        f"{shape['share_of_copy_bandwidth']:.1%}",
        f"{shape['speedups'][best]:.3g}× {best}" if best else "-",
    ]


def _versus(shape: Report) -> str:
    if "versus" not in shape:
        return "-"
    low, high = shape["versus"]["interval"]
    return f"{shape['versus']['ratio']:.3f}× ({low:.3f}-{high:.3f})"


def _steps_table(report: Report) -> Table:
    header = ["step", "ms", "floor", "of floor", "peak", "estimate"]
    rows = [_step_row(each) for each in report["steps"]]
    return _with_verdicts(f"{report['device']}: whole steps", header, rows, report["steps"])


def _step_row(step: Report) -> list[str]:
    return [
        step["name"],
        f"{step['seconds'] * 1000:,.3f}",
        f"{step['floor_seconds'] * 1000:,.3f}",
        f"{step['share_of_floor']:.1%}",
        gb(step["peak_bytes"]) if "peak_bytes" in step else "-",
        gb(step["estimated_bytes"]) if "estimated_bytes" in step else "-",
    ]


def _with_verdicts(
    title: str, header: list[str], rows: list[list[str]], timed: Sequence[Report]
) -> Table:
    """Three more columns, if the run was compared with a baseline."""
    if any("verdict" in each for each in timed):
        header = [*header, "change", "noise", "verdict"]
        rows = [row + _verdict(each) for row, each in zip(rows, timed, strict=True)]
    return Table(title, header, rows)


def _verdict(timed: Report) -> list[str]:
    change = "-" if timed["change"] is None else f"{timed['change']:+.1%}"
    return [change, f"{timed['noise']:.1%}", timed["verdict"]]


def _findings(report: Report) -> Iterator[str]:
    if report["score"]:
        yield f"Score against the published SGLang table: {report['score']:.2f}"
    yield from (f"FAILED {each['name']}: {each['reason']}" for each in report["failures"])
    yield from map(_regressed, report["regressions"])
    yield from (f"Warning: {warning}" for warning in report["warnings"])


def _regressed(regression: Report) -> str:
    before, after = regression["before"], regression["after"]
    if regression["figure"] == "seconds":
        moved = f"its time went from {before * 1e6:,.1f} to {after * 1e6:,.1f} µs"
    else:
        moved = f"{regression['figure']} went from {before:,} to {after:,}"
    if regression["doubt"]:
        why = "in doubt, but over the threshold"
    elif regression["runs"] > 1:
        why = f"the latest {regression['runs']} runs are slow"
    else:
        why = f"noise {regression['noise']:.1%}"
    return f"REGRESSED {regression['name']}: {moved} ({after / before - 1:+.1%}; {why})"


def _history_tables(history: Report) -> Iterator[Table]:
    for device in dict.fromkeys(run["device"] for run in history["runs"]):
        every = [run for run in history["runs"] if run["device"] == device]
        runs = every[-_RUNS_SHOWN:]
        rows = [
            [run["run"], short_commit(run), run["date"], _standing(run), _changes_at(run, history)]
            for run in runs
        ]
        title = f"{device}: the latest {len(runs)} of {len(every)} runs"
        yield Table(title, ["run", "commit", "date", "standing", "changed"], rows, numeric=False)
        names = dict.fromkeys(name for run in runs for name in run["seconds"])
        rows = [[name, *_trend([run["seconds"].get(name) for run in runs])] for name in names]
        yield Table("", ["shape", "first, µs", "latest, µs", "change", "trend"], rows)


def _standing(run: Report) -> str:
    left_out = ", ".join(run["doubted"]) if run["standing"] == "baseline" else ""
    return f"baseline, except {left_out}" if left_out else str(run["standing"])


def _changes_at(run: Report, history: Report) -> str:
    here = (each for each in history["changes"] if each["run"] == run["run"])
    return ", ".join(f"{each['name']} {each['change']:+.1%}" for each in here)


def _trend(times: Sequence[float | None]) -> list[str]:
    known = [each for each in times if each]
    low = min(known)
    step = max(max(known) - low, _LEAST_RANGE * low) / (len(_BARS) - 1)
    bars = "".join(_BARS[round((each - low) / step)] if each else " " for each in times)
    first, latest = known[0], known[-1]
    return [f"{first * 1e6:,.1f}", f"{latest * 1e6:,.1f}", f"{latest / first - 1:+.1%}", bars]


def _changed(history: Report) -> Iterator[str]:
    for each in history["changes"]:
        where = "gradually, around" if each["gradual"] else "at"
        yield (
            f"CHANGED {each['name']} {where} commit {short_commit(each)} (run {each['run']}): from "
            f"{each['before'] * 1e6:,.1f} to {each['after'] * 1e6:,.1f} µs ({each['change']:+.1%})"
        )
        if each["commit"] and each["commit"] == each["previous_commit"] and not each["gradual"]:
            yield "  The run before had the same commit: suspect noise, or uncommitted edits."

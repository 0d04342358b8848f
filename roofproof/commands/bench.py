from typing import TYPE_CHECKING, Any

import click

from roofproof.commands.options import html_option, json_option, percentage
from roofproof.commands.output import print_json, print_lines, print_notes, print_table, write_file
from roofproof.compat.devices import prepare_device
from roofproof.text import gb

if TYPE_CHECKING:
    from roofproof.gpu_tests.support.runs import Measurement, Run


@click.command("bench", epilog="Example: roofproof bench --kernel mine.py:step --compare main")
@click.option("--kernel", metavar="REF", help="Time this kernel alone [ours, and whole steps].")
@click.option(
    "--only", type=click.Choice(["attention", "steps"]), help="The kernel, or the model's steps."
)
@click.option("--device", metavar="cuda|cpu", default="cuda", help="cpu runs small shapes [cuda].")
@click.option("--save", metavar="NAME", help="Keep this run under a name.")
@click.option("--compare", metavar="NAME", help="Exit 1 if slower than that saved run.")
@click.option(
    "--threshold", type=percentage, default="5%", help="Slowdown allowed past noise [5%]."
)
@click.option("--storage", metavar="DIR", default=".roofproof/benchmarks", show_default=True)
@html_option
@json_option
def command(
    kernel: str | None,
    only: str | None,
    device: str,
    save: str | None,
    compare: str | None,
    threshold: float,
    storage: str,
    html: str | None,
    as_json: bool,
) -> int:
    """Check a kernel, time it against its floor and its peers, and track regressions."""
    device = prepare_device(device)

    from roofproof.compat.versions import compatibility_warnings
    from roofproof.gpu_tests.support import machine, runs
    from roofproof.gpu_tests.support.fixtures import BenchmarkFixtures
    from roofproof.gpu_tests.support.session import run_benchmarks
    from roofproof.gpu_tests.support.storage import SavedRuns
    from roofproof.properties.harness.settings import Settings
    from roofproof.subjects import TRITON, subject_ref

    saved, name = SavedRuns(storage), machine.device_name(device)
    baseline = None if compare is None else saved.baseline(compare, name)
    if save is not None:
        saved.check_can_save(save)
    timed = subject_ref("kernel", kernel or TRITON, Settings(device=device))
    fixtures = BenchmarkFixtures(timed, kernel or TRITON, on_a_cpu_too=True)
    selection = only or ("attention" if kernel else "attention or steps")
    document, failures, skips = run_benchmarks(fixtures, selection)

    run = runs.read_run(document) if document["benchmarks"] else None
    report: dict[str, Any] = {"device": name, "shapes": [], "steps": [], "score": None, "notes": []}
    report |= _report(run) if run else {}
    slower = runs.regressions(baseline.run, run, threshold) if baseline and run else ()
    report["regressions"] = [regression._asdict() for regression in slower]
    report["failures"] = [{"name": shape, "reason": why} for shape, why in failures.items()]
    report["notes"] += [f"{path} is damaged, and was passed over." for path in saved.damaged]
    report["notes"] += [f"{step} was skipped: {why}." for step, why in skips.items()]
    report["notes"] += compatibility_warnings()
    if baseline:
        report["notes"].append(f"Compared with {baseline.path}.")
    if save is not None:
        kept = "Not saved: it failed." if failures else f"Saved as {saved.save(save, document)}."
        report["notes"].append(kept)
    if html:
        from roofproof.pages.bench import page

        write_file(html, page(report, saved.runs))
    if as_json:
        print_json(report)
    else:
        _print_report(report)
    return 1 if failures or report["regressions"] else 0


def _report(run: "Run") -> dict[str, Any]:
    from roofproof.gpu_tests.support.cases import score

    timed = [each for each in run.measurements.values() if each.group == "attention"]
    steps = [each for each in run.measurements.values() if each.group == "steps"]
    points = score({each.name: each.seconds for each in timed}, run.machine["replay_seconds"])
    left_out = {p: why for each in timed for p, why in each.extra["peers_left_out"].items()}
    notes = ["Peers are timed on attention alone, without the norms, RoPE, stores and gate."]
    notes = notes if timed else []
    notes += [f"The peer {peer} was left out: {why}." for peer, why in left_out.items()]
    if points and "H200" not in run.device:
        notes.append("The score is against a table timed on an H200, which this GPU is not.")
    if run.device.startswith("CPU"):
        notes.append("These are small shapes on a CPU. They say nothing of a GPU's speed.")
    return {
        "machine": run.machine,
        "commit": run.commit,
        "shapes": [_shape(each) for each in timed],
        "steps": [{**_timing(each), **each.extra} for each in steps],
        "score": points,
        "notes": notes,
    }


def _timing(timed: "Measurement") -> dict[str, Any]:
    return {
        "name": timed.name,
        "seconds": timed.seconds,
        "spread": timed.spread,
        "floor_seconds": timed.extra["floor_seconds"],
        "share_of_floor": timed.extra["floor_seconds"] / timed.seconds,
    }


def _shape(timed: "Measurement") -> dict[str, Any]:
    return {
        **_timing(timed),
        "share_of_copy_bandwidth": timed.extra["share_of_copy_bandwidth"],
        "peers": timed.extra["peers"],
        "speedups": {peer: theirs / timed.seconds for peer, theirs in timed.extra["peers"].items()},
    }


def _print_report(report: dict[str, Any]) -> None:
    peers = list(dict.fromkeys(peer for shape in report["shapes"] for peer in shape["peers"]))
    rows = [
        (
            shape["name"],
            f"{shape['seconds'] * 1e6:,.1f}",
            f"{shape['floor_seconds'] * 1e6:,.1f}",
            f"{shape['share_of_floor']:.1%}",
            f"{shape['share_of_copy_bandwidth']:.1%}",
            *(f"{shape['speedups'][p]:.3g}×" if p in shape["speedups"] else "-" for p in peers),
        )
        for shape in report["shapes"]
    ]
    if rows:
        machine = report["machine"]
        title = (
            f"{report['device']}: copies {machine['copy_bandwidth'] / 1e9:,.0f} GB/s, "
            f"multiplies {machine['matmul_flops'] / 1e12:.3g} TFLOP/s"
        )
        header = ["shape", "µs", "floor", "of floor", "of copy", *(f"over {p}" for p in peers)]
        print_table(title, header, rows)
    if report["steps"]:
        header = ["step", "ms", "floor", "of floor", "peak", "estimate"]
        print_table(f"{report['device']}: whole steps", header, map(_step_row, report["steps"]))
    if report["score"]:
        print_lines([f"Score against the published SGLang table: {report['score']:.2f}"])
    print_lines(f"FAILED {each['name']}: {each['reason']}" for each in report["failures"])
    print_lines(
        f"REGRESSED {each['name']}: {each['figure']} went from {each['before']:.4g} to "
        f"{each['after']:.4g} ({each['after'] / each['before'] - 1:+.1%}; "
        f"noise {each['noise']:.1%})"
        for each in report["regressions"]
    )
    print_notes(report["notes"])


def _step_row(step: dict[str, Any]) -> list[str]:
    times = (f"{step[key] * 1000:,.3f}" for key in ("seconds", "floor_seconds"))
    sizes = (gb(step[key]) if key in step else "-" for key in ("peak_bytes", "estimated_bytes"))
    return [step["name"], *times, f"{step['share_of_floor']:.1%}", *sizes]

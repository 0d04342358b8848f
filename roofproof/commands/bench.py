from typing import TYPE_CHECKING, Any

import click

from roofproof.commands import bench_output
from roofproof.commands.kernel_options import kernel_options, named_kernel
from roofproof.commands.options import file_option, html_option, json_option, percentage
from roofproof.compat.devices import choose_device
from roofproof.spec.errors import BadInputError

if TYPE_CHECKING:
    from roofproof.gpu_tests.support.bench import Bench, Setup
    from roofproof.gpu_tests.support.storage import Saved, SavedRuns
    from roofproof.gpu_tests.tracking.verdicts import Judged

_OF_A_TIMED_RUN = (
    *("attention", "kernel", "paged_kernel", "shapes", "versus"),
    *("only", "save", "compare", "accept", "strict"),
)


@click.command("bench", epilog="Example: roofproof bench --kernel mine.py:step --compare main")
@kernel_options
@click.option("--versus", metavar="REF", help="Time this kernel too, in alternation.")
@click.option(
    "--only",
    type=click.Choice(["attention", "steps"]),
    help="The kernel, or a model's whole steps [both, if no kernel or shapes are named].",
)
@click.option("--device", metavar="cuda|cpu", default="cuda", help="cpu runs small shapes [cuda].")
@click.option("--save", metavar="NAME", help="Keep this run under a name.")
@click.option("--compare", metavar="NAME", help="Exit 1 if slower than the runs of that name.")
@click.option("--accept", is_flag=True, help="Make this run the baseline, even if it regressed.")
@click.option(
    "--threshold", type=percentage, help="Slowdown allowed past noise [5%; 1% over several runs]."
)
@click.option("--strict", is_flag=True, help="Fail on a warning, such as an inconclusive shape.")
@click.option("--history", metavar="NAME", help="Time nothing: show the runs of that name.")
@click.option("--storage", metavar="DIR", default=".roofproof/benchmarks", show_default=True)
@file_option("--summary", help="Write a Markdown summary.")
@html_option
@json_option
def command(**options: Any) -> int:
    """Check a kernel, time it against its floor and its peers, and track regressions."""
    if options["history"] is not None:
        return _show_history(options)
    if options["accept"] and options["save"] is None and options["compare"] is None:
        raise BadInputError("--accept needs --compare NAME or --save NAME")
    setup = _setup(options)

    from roofproof.gpu_tests.support.bench import started
    from roofproof.gpu_tests.support.storage import SavedRuns

    saved = SavedRuns(options["storage"])
    if options["accept"] and options["save"] is None:
        options["save"] = saved.history(options["compare"])[-1].name  # it may name a single run
    if options["save"] is not None:
        saved.check_can_save(options["save"])
    with started(setup) as bench:
        earlier = _to_compare_with(saved, options["compare"], bench)
        try:
            bench.run(lambda line: click.echo(line, err=True))
        except KeyboardInterrupt:
            _conclude(bench, saved, earlier, options, interrupted=True)
            raise
    if not (bench.entries or bench.failures):
        why = next(iter(bench.skips.values()))
        raise BadInputError(f"nothing could be timed ({why}); give other shapes with --shapes")
    return 0 if _conclude(bench, saved, earlier, options) else 1


def _setup(options: dict[str, Any]) -> "Setup":
    kind, reference = named_kernel(options)
    is_of_a_kernel = any(options[key] is not None for key in (kind, "shapes", "versus"))
    if options["only"] == "steps" and (options["shapes"] or options["versus"]):
        raise BadInputError("--shapes and --versus are for a kernel, and not for --only steps")
    device = choose_device(options["device"])

    from roofproof.gpu_tests.support.bench import STEPS, Setup
    from roofproof.gpu_tests.support.cases import cases
    from roofproof.gpu_tests.support.shapes import read_shapes
    from roofproof.properties.harness.settings import Settings
    from roofproof.subjects import TRITON, subject_ref

    if options["versus"] == TRITON and kind != "kernel":
        raise BadInputError("the built-in kernel is a fused step, so it goes with --kernel")
    settings, only = Settings(device=device), options["only"]
    shapes = [case.shape() for case in cases(device)] if only != "steps" else []
    return Setup(
        kernel=subject_ref(kind, reference or TRITON, settings),
        reference=reference or TRITON,
        shapes=shapes if options["shapes"] is None else read_shapes(options["shapes"], kind),
        steps=STEPS if only == "steps" or not (only or is_of_a_kernel) else (),
        versus=None
        if options["versus"] is None
        else subject_ref(kind, options["versus"], settings),
    )


def _to_compare_with(saved: "SavedRuns", name: str | None, bench: "Bench") -> list["Saved"]:
    if name is None:
        return []
    earlier = saved.history(name, bench.device)
    measured = (each for run in earlier for each in run.run.measurements.values())
    if not any(
        bench.fingerprints.get(each.name, "absent") == each.fingerprint for each in measured
    ):
        raise BadInputError(
            f"{name} has no shape in common with this run: their names, sizes or contracts differ"
        )
    return earlier


def _conclude(
    bench: "Bench",
    saved: "SavedRuns",
    earlier: list["Saved"],
    options: dict[str, Any],
    *,
    interrupted: bool = False,
) -> bool:
    """Judges, saves and reports what has been timed. Returns whether the run passes."""
    from roofproof.gpu_tests.support.runs import read_run
    from roofproof.gpu_tests.support.storage import SavedRuns
    from roofproof.gpu_tests.tracking.history import history
    from roofproof.gpu_tests.tracking.report import measured, poor_baselines
    from roofproof.gpu_tests.tracking.verdicts import Limits, judge

    document, limits = bench.document(), Limits.of(options["threshold"])
    run, runs = read_run(document), [each.run for each in earlier]
    verdicts = {name: judge(runs, run, name, limits) for name in run.measurements if earlier}
    report = {"device": bench.device, **measured(run, verdicts)}
    notes, failures = report["notes"], dict(bench.failures)
    for name, why in bench.skips.items():
        if bench.is_a_shape(name) and runs and name in runs[-1].measurements:
            failures[name] = f"it was timed before, and now {why}"
        else:
            notes.append(f"{name} was skipped: {why}.")
    if bench.setbacks.eager:
        notes.append(f"Timed with no graph, and so with Python's time: {bench.setbacks.eager}.")
    notes += [*_damage(saved), *bench.warnings]
    if earlier:
        notes.append(f"Compared with {'the runs up to ' * (len(earlier) > 1)}{earlier[-1].path}.")
    shown = earlier
    if options["save"] is not None and (failures or not bench.entries):
        notes.append("Not saved: it failed.")
    elif options["save"] is not None:
        is_own_baseline = any(each.name == options["save"] for each in earlier)
        tracking = _tracking(verdicts if is_own_baseline else {}, accept=options["accept"])
        path = saved.save(options["save"], document | {"tracking": tracking})
        notes.append(f"Saved as {path}{_STANDINGS[tracking['standing']]}")
        notes += [f"{name} does not join the baseline." for name in tracking["doubted"]]
        report["warnings"] += [] if earlier else [*poor_baselines(run, limits)]
        shown = SavedRuns(options["storage"]).history(options["save"], bench.device)
    failures |= {"the run": "it was interrupted"} if interrupted else {}
    report["failures"] = [{"name": name, "reason": why} for name, why in failures.items()]
    is_refused = report["regressions"] or (report["warnings"] and options["strict"])
    report["green"] = not (failures or (is_refused and not options["accept"]))
    on_device = [each for each in saved.runs if each.run.device == bench.device]
    bench_output.show_run(report, history(shown or on_device, limits), options)
    return bool(report["green"])


_STANDINGS = {
    "baseline": ".",
    "accepted": ", and accepted: the baseline starts again from it.",
    "regressed": ", for the history alone. It regressed, so only --accept makes it the baseline.",
}


def _tracking(verdicts: dict[str, "Judged"], *, accept: bool) -> dict[str, Any]:
    if accept:
        return {"standing": "accepted", "doubted": []}
    return {
        "standing": "regressed"
        if any(each.regressions for each in verdicts.values())
        else "baseline",
        "doubted": [name for name, each in verdicts.items() if each.may_be_slower],
    }


def _show_history(options: dict[str, Any]) -> int:
    from roofproof.gpu_tests.support.storage import SavedRuns
    from roofproof.gpu_tests.tracking.history import history
    from roofproof.gpu_tests.tracking.verdicts import Limits

    for key in filter(options.get, _OF_A_TIMED_RUN):
        raise BadInputError(f"--history times nothing, so it takes no --{key.replace('_', '-')}")
    saved = SavedRuns(options["storage"])
    found = history(saved.history(options["history"]), Limits.of(options["threshold"]))
    bench_output.show_history(
        {"name": options["history"], **found, "notes": _damage(saved)}, options
    )
    return 0


def _damage(saved: "SavedRuns") -> list[str]:
    return [f"{path} is damaged, and was passed over." for path in saved.damaged]

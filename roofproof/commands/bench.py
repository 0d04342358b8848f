from typing import TYPE_CHECKING, Any

import click

from roofproof.commands import bench_output
from roofproof.commands.kernel_options import (
    BUILT_IN_KIND,
    kernel_options,
    kernel_ref,
    named_kernel,
)
from roofproof.commands.options import file_option, html_option, json_option, percentage
from roofproof.commands.references import subject_option
from roofproof.sanitizer.devices import choose_device
from roofproof.spec.errors import BadInputError
from roofproof.spec.kinds import KERNEL_KINDS

if TYPE_CHECKING:
    from roofproof.tracking.history.conclusion import Histories
    from roofproof.tracking.history.storage import SavedRuns
    from roofproof.tracking.timing.bench import Bench, BenchPlan

_OPTIONS_OF_A_TIMED_RUN = [
    *sorted(KERNEL_KINDS),
    "shapes",
    "timeout",
    "versus",
    "only",
    "save",
    "compare",
    "accept",
    "strict",
    "commit",
]


@click.command("bench", epilog="Example: roofproof bench --kernel mine.py:step --compare main")
@kernel_options
@subject_option("--versus", help="Time this kernel too, in alternation.")
@click.option(
    "--only",
    type=click.Choice(["attention", "steps"]),
    help="The kernel, or a model's whole steps [both, if no kernel or shapes are named].",
)
@click.option("--device", metavar="cuda|cpu", default="cuda", help="cpu runs small shapes [cuda].")
@click.option(
    "--save", metavar="NAME", help="Keep this run under a name, and compare with its runs."
)
@click.option("--compare", metavar="NAME", help="Exit 1 if slower than the runs of that name.")
@click.option(
    "--accept",
    is_flag=True,
    help="Make this run the baseline, even if it is slower or lacks a shape.",
)
@click.option(
    "--threshold", type=percentage, help="Slowdown allowed past noise [5%; 1% over several runs]."
)
@click.option("--strict", is_flag=True, help="Fail on a warning, such as an inconclusive shape.")
@click.option("--commit", metavar="ID", help="The commit to record, in a copy that has no .git.")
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
    plan = _plan(options)

    from roofproof.tracking.history.storage import SavedRuns
    from roofproof.tracking.timing.bench import started

    saved = SavedRuns(options["storage"])
    if options["accept"] and options["save"] is None:
        options["save"] = saved.history(options["compare"])[-1].name  # it may name a single run
    if options["save"] is not None:
        saved.check_can_save(options["save"])
    with started(plan) as bench:
        earlier = _histories(saved, bench, options)
        try:
            _time(bench, earlier, options["threshold"])
        except KeyboardInterrupt:
            _conclude(bench, saved, earlier, options, interrupted=True)
            raise
    if not (bench.entries or bench.failures):
        why = next(iter(bench.skips.values()))
        raise BadInputError(f"nothing could be timed ({why}); give other shapes with --shapes")
    return 0 if _conclude(bench, saved, earlier, options) else 1


def _plan(options: dict[str, Any]) -> "BenchPlan":
    kind, reference = named_kernel(options)
    only, shapes_file, versus = options["only"], options["shapes"], options["versus"]
    if only == "steps" and (shapes_file or versus):
        raise BadInputError("--shapes and --versus are for a kernel, and not for --only steps")
    device = choose_device(options["device"])

    from roofproof.subjects import TRITON
    from roofproof.tracking.loading import contract_of
    from roofproof.tracking.timing.bench import BenchPlan
    from roofproof.tracking.timing.benchmark import STEPS

    if versus == TRITON and kind is not BUILT_IN_KIND:
        raise BadInputError("the built-in kernel is a fused step, so it goes with --kernel")
    kernel = kernel_ref(kind, reference, device, options["timeout"])
    plan = BenchPlan(kernel, reference or TRITON, commit=options["commit"])
    if shapes_file is not None:
        plan = plan._replace(shapes=contract_of(kernel).read_shapes(shapes_file))
    elif only != "steps":
        plan = plan._replace(shapes=contract_of(kernel).shapes_to_time(device))
    is_about_a_kernel = any(each is not None for each in (reference, shapes_file, versus))
    if only == "steps" or (only is None and not is_about_a_kernel):
        plan = plan._replace(steps=STEPS)
    if versus is not None:
        plan = plan._replace(versus=kernel_ref(kind, versus, device, options["timeout"]))
    return plan


def _histories(saved: "SavedRuns", bench: "Bench", options: dict[str, Any]) -> "Histories":
    from roofproof.tracking.history.conclusion import Histories

    compare, save = options["compare"], options["save"]
    compared = [] if compare is None else saved.history(compare, bench.device)
    groups = {shape.group for each in compared for shape in each.run.measurements.values()}
    if compared and groups.isdisjoint(bench.plan.groups) and not options["accept"]:
        raise BadInputError(
            f"{compare} has no shape in common with this run: one times a kernel, and the other "
            "whole steps"
        )
    if save is None:
        return Histories(compared, [])
    joined, damaged = saved.saved_as(save, bench.device), saved.damaged_runs_of(save)
    if damaged and not joined and not options["accept"]:
        raise BadInputError(
            f"{damaged[-1]} is damaged, and {save} has no other run to compare with; "
            "restore it, or add --accept"
        )
    return Histories(compared, joined)


def _time(bench: "Bench", earlier: "Histories", threshold: float | None) -> None:
    from roofproof.tracking.history.conclusion import Conclusion
    from roofproof.tracking.history.verdicts import Thresholds

    def progress(line: str) -> None:
        click.echo(line, err=True)

    bench.run(progress)
    for name in Conclusion(bench, earlier, Thresholds.of(threshold)).in_doubt:
        progress(f"{name} is in doubt, and gets more rounds")
        bench.time_again(name, progress)


def _conclude(
    bench: "Bench",
    saved: "SavedRuns",
    earlier: "Histories",
    options: dict[str, Any],
    *,
    interrupted: bool = False,
) -> bool:
    """Judges, saves and reports what has been timed. Returns whether the run passes."""
    from roofproof.tracking.history.conclusion import Conclusion
    from roofproof.tracking.history.storage import SavedRuns
    from roofproof.tracking.history.timeline import timeline
    from roofproof.tracking.history.verdicts import Thresholds

    thresholds = Thresholds.of(options["threshold"])
    name, accept = options["save"], options["accept"]
    conclusion = Conclusion(bench, earlier, thresholds)
    shown = earlier.compared
    conclusion.notes += _damage(saved)
    if name is not None and conclusion.save(saved, name, accept=accept):
        shown = SavedRuns(options["storage"]).history(name, bench.device)
    if interrupted:  # what it had timed is sound, and so was saved
        conclusion.failures["the run"] = "it was interrupted"
    report = conclusion.report(strict=options["strict"], accept=accept)
    on_device = [each for each in saved.runs if each.run.device == bench.device]
    bench_output.show_run(report, timeline(shown or on_device, thresholds), options)
    return bool(report["green"])


def _show_history(options: dict[str, Any]) -> int:
    from roofproof.tracking.history.storage import SavedRuns
    from roofproof.tracking.history.timeline import timeline
    from roofproof.tracking.history.verdicts import Thresholds

    for key in _OPTIONS_OF_A_TIMED_RUN:
        if options[key]:
            flag = "--" + key.replace("_", "-")
            raise BadInputError(f"--history times nothing, so it takes no {flag}")
    saved = SavedRuns(options["storage"])
    found = timeline(saved.history(options["history"]), Thresholds.of(options["threshold"]))
    bench_output.show_history(
        {"name": options["history"], **found, "notes": _damage(saved)}, options
    )
    return 0


def _damage(saved: "SavedRuns") -> list[str]:
    return [f"{path} is damaged, and was passed over." for path in saved.damaged]

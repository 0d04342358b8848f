from typing import TYPE_CHECKING, Any

import click

from roofproof.commands import bench_output
from roofproof.commands.kernel_options import kernel_options, named_kernel
from roofproof.commands.options import file_option, html_option, json_option, percentage
from roofproof.commands.references import subject_option
from roofproof.sanitizer.devices import choose_device
from roofproof.spec.errors import BadInputError

if TYPE_CHECKING:
    from roofproof.tracking.history.storage import Saved, SavedRuns
    from roofproof.tracking.timing.bench import Bench, Setup

_OF_A_TIMED_RUN = (
    *("attention", "kernel", "paged_kernel", "shapes", "timeout", "versus"),
    *("only", "save", "compare", "accept", "strict"),
)


@click.command("bench", epilog="Example: roofproof bench --kernel mine.py:step --compare main")
@kernel_options
@subject_option("--versus", help="Time this kernel too, in alternation.")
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

    from roofproof.tracking.history.storage import SavedRuns
    from roofproof.tracking.timing.bench import started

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

    from roofproof.contracts.shapes import read_shapes
    from roofproof.harness.settings import Settings, checked_timeout
    from roofproof.subjects import TRITON, subject_ref
    from roofproof.tracking.cases import cases
    from roofproof.tracking.timing.bench import STEPS, Setup

    if options["versus"] == TRITON and kind != "kernel":
        raise BadInputError("the built-in kernel is a fused step, so it goes with --kernel")
    settings = Settings(device=device, timeout=checked_timeout(options["timeout"]))
    only = options["only"]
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
    from roofproof.tracking.history.conclusion import Conclusion
    from roofproof.tracking.history.storage import SavedRuns
    from roofproof.tracking.history.timeline import history
    from roofproof.tracking.history.verdicts import Limits

    limits, name, accept = Limits.of(options["threshold"]), options["save"], options["accept"]
    conclusion, shown = Conclusion(bench, earlier, limits), earlier
    conclusion.notes += _damage(saved)
    if name is not None and conclusion.save(saved, name, accept=accept):
        shown = SavedRuns(options["storage"]).history(name, bench.device)
    if interrupted:  # what it had timed is sound, and so was saved
        conclusion.failures["the run"] = "it was interrupted"
    report = conclusion.report(strict=options["strict"], accept=accept)
    on_device = [each for each in saved.runs if each.run.device == bench.device]
    bench_output.show_run(report, history(shown or on_device, limits), options)
    return bool(report["green"])


def _show_history(options: dict[str, Any]) -> int:
    from roofproof.tracking.history.storage import SavedRuns
    from roofproof.tracking.history.timeline import history
    from roofproof.tracking.history.verdicts import Limits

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

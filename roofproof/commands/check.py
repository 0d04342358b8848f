import time
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import click

from roofproof.commands.options import file_option, json_option, number, percentage
from roofproof.commands.output import print_document, print_json, print_lines
from roofproof.commands.project import project_defaults
from roofproof.commands.references import subject_option
from roofproof.harness.options import OPTIONS, CheckOptions, Option, read_seed
from roofproof.harness.settings import PROFILES
from roofproof.spec.kinds import KINDS
from roofproof.spec.writing import write_file

if TYPE_CHECKING:
    from roofproof.harness.running.gate import Gate
    from roofproof.harness.running.outcome import Outcome

_EPILOG = """REF is module, module:name, file.py or file.py:name; `course` is the course calculator.
[tool.roofproof] in pyproject.toml gives defaults for these options.

Example: roofproof check --calculator course --law cache_matches_transformers"""

_CLICK_FORMS: dict[str, dict[str, Any]] = {
    "flag": {"is_flag": True},
    "switch": {},
    "text": {},
    "gpu": {},
    "names": {"multiple": True},
    "references": {"multiple": True},
    "input file": {"metavar": "FILE"},
    "profile": {"type": click.Choice(list(PROFILES), case_sensitive=False)},
    "seed": {"type": read_seed},
    "percentage": {"type": percentage},
    "seconds": {"type": float},
    "count": {"type": number},
}


def _click_option(name: str, option: Option) -> Callable[[Any], Any]:
    flags = [option.flag]
    if option.form == "switch":
        flags = [f"{option.flag}/--no-{name}"]
    if name == "verbose":
        flags.append("-v")
    if option.form == "output file":
        return file_option(*flags, name, help=option.help)
    attributes = {"metavar": option.metavar, **_CLICK_FORMS[option.form]}
    return click.option(*flags, name, help=option.help, **attributes)


def _with_every_option(function: Callable[..., int]) -> Callable[..., int]:
    options = [subject_option(kind.flag, help=kind.help) for kind in KINDS.values()]
    options += [_click_option(name, option) for name, option in OPTIONS.items()]
    for option in reversed(options):
        function = option(function)
    return function


@click.command("check", epilog=_EPILOG)
@_with_every_option
@json_option
@click.pass_context
def command(context: click.Context, /, as_json: bool, **given: Any) -> int:
    """Run the laws on a calculator or a kernel; with none named, everything built in."""
    started = time.perf_counter()
    options = CheckOptions.from_keywords(**given | project_defaults(context))

    # These take seconds to import, which `--help` and a mistyped option should not wait for.
    from roofproof.commands.progress import showing_progress
    from roofproof.harness.reporting import report
    from roofproof.harness.reporting.files import write_known_failures
    from roofproof.harness.running.gate import Gate, judge_run
    from roofproof.harness.workers.pool import run_trials
    from roofproof.request import read_request

    request = read_request(options)
    so_far: list[Outcome] = []
    try:
        with showing_progress(len(request.trials), options.seed, so_far) as on_outcome:
            outcomes = run_trials(
                request.trials,
                jobs=options.jobs,
                fail_fast=options.fail_fast,
                on_outcome=on_outcome,
            )
    except KeyboardInterrupt:
        _write_reports(Gate(so_far, ["The run was interrupted."]), options)
        raise
    gate = judge_run(request.expectations, outcomes)
    write_known_failures(gate, request.expectations, options)
    _write_reports(gate, options)  # first, since whoever reads the output may close the pipe
    if as_json:
        print_json(report.as_json(gate, options))
    else:
        print_document(report.report(gate, options, verbose=options.verbose))
        print_lines([f"{report.totals(outcomes)} in {time.perf_counter() - started:.0f} s"])
    return 0 if gate.is_green else 1


def _write_reports(gate: "Gate", options: CheckOptions) -> None:
    from roofproof.harness.reporting.files import write_summary
    from roofproof.harness.reporting.junit import junit_xml
    from roofproof.harness.reporting.report import as_json

    if options.junit:
        write_file(options.junit, junit_xml(gate))
    write_summary(gate, options)
    if options.html:
        from roofproof.pages.check import page

        write_file(options.html, page(as_json(gate, options)))

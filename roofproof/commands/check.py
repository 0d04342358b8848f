import shlex
import time
from collections.abc import Sequence
from typing import Any

import click

from roofproof.commands.options import file_option, html_option, json_option, number, percentage
from roofproof.commands.output import print_json, print_lines, print_notes, write_file
from roofproof.properties.harness import report
from roofproof.properties.harness.outcome import Outcome
from roofproof.properties.harness.settings import PROFILES
from roofproof.spec.errors import BadInputError

_SUBJECT_KINDS = ("calculator", "kernel", "paged_kernel")
_REPLAYED = ("profile", "tolerance", "known_failures", "any_shape", "tight", "device", "timeout")
_EPILOG = """REF is module, module:name, file.py or file.py:name; `course` is the course calculator.

Example: roofproof check --calculator course --law cache_matches_transformers"""


@click.command("check", epilog=_EPILOG)
@click.option("--calculator", metavar="REF", help="A module or object with sizing functions.")
@click.option("--kernel", metavar="REF", help="A function that does the whole fused step.")
@click.option("--paged-kernel", metavar="REF", help="A function that does attention alone.")
@click.option(
    "--model", "models", multiple=True, help="Use this model, or each one in this folder."
)
@click.option("--law", "laws", multiple=True, metavar="NAME", help="Run only this law.")
@click.option("--profile", type=click.Choice(list(PROFILES), case_sensitive=False), help="[quick]")
@click.option("--seed", type=int, default=0, help="[0]")
@click.option("--fail-fast", is_flag=True, help="Stop at the first failure.")
@click.option("--tolerance", type=percentage, help="How far off a calculator may be, as in 2%.")
@click.option("--known-failures", metavar="FILE", help="TOML: a table with a reason for each law.")
@click.option("--any-shape", is_flag=True, help="Try a kernel on more than the default shapes.")
@click.option("--tight", is_flag=True, help="Hold a kernel to the accuracy of 16-bit queries.")
@click.option("--device", metavar="cpu|cuda", help="For kernels [cuda if there is one].")
@click.option("--timeout", type=float, help="Seconds per call [20; 120 for a kernel].")
@click.option("--jobs", type=number, help="Worker processes [2].")
@file_option("--junit", help="Write a JUnit XML report.")
@html_option
@json_option
def command(
    jobs: int | None,
    fail_fast: bool,
    junit: str | None,
    html: str | None,
    as_json: bool,
    **options: Any,
) -> int:
    """Attack a calculator or a kernel with the laws; with none named, everything built in."""
    started = time.perf_counter()

    from roofproof.commands.progress import showing_progress
    from roofproof.properties.harness.isolation import run_all
    from roofproof.properties.harness.plan import plan
    from roofproof.request import read_request

    trials = plan(
        read_request(**{key: value for key, value in options.items() if value is not None})
    )
    if not trials:
        raise BadInputError("none of the laws asked for applies to the subjects named")
    with showing_progress(len(trials)) as show:
        outcomes = run_all(trials, jobs=jobs, fail_fast=fail_fast, on_outcome=show)
    entries = [
        report.as_json(o) | ({"replay": _replay(o, options)} if o.status == "failed" else {})
        for o in outcomes
    ]
    document = {"laws": entries, "summary": report.tally(outcomes), "notes": report.notes(outcomes)}
    if as_json:
        print_json(document)
    else:
        _print_report(outcomes, options, time.perf_counter() - started)
    if junit:
        from roofproof.junit import junit_xml

        write_file(junit, junit_xml(outcomes))
    if html:
        from roofproof.pages.check import page

        write_file(html, page(document))
    return 0 if report.is_green(outcomes) else 1


def _print_report(outcomes: Sequence[Outcome], options: dict[str, Any], seconds: float) -> None:
    print_lines(report.explain_rest(outcomes))
    for outcome in outcomes:
        if outcome.status == "failed":
            print_lines(["", *report.explain_failure(outcome, _replay(outcome, options))])
    totals = ", ".join(f"{number} {status}" for status, number in report.tally(outcomes).items())
    print_lines(["", *report.summarize(outcomes), f"{totals} in {seconds:.0f} s"])
    print_notes(report.notes(outcomes))


def _replay(outcome: Outcome, options: dict[str, Any]) -> str:
    words = ["roofproof", "check"]
    for key in (*_SUBJECT_KINDS, *_REPLAYED):
        flag, value = f"--{key.replace('_', '-')}", options[key]
        if value is True:
            words.append(flag)
        elif value:
            words += [flag, f"{value * 100:.10g}%" if key == "tolerance" else str(value)]
    if outcome.model:
        words += ["--model", outcome.model]
    return shlex.join([*words, "--law", outcome.name, "--seed", str(options["seed"])])

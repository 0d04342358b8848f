import shlex
import time
from collections.abc import Sequence
from typing import Any

import click

from roofproof.commands.options import file_option, html_option, json_option, number, percentage
from roofproof.commands.output import print_json, print_lines, print_notes, write_file
from roofproof.configs import load_configs
from roofproof.properties.harness.settings import PROFILES, Outcome, Settings
from roofproof.spec.arguments import amount

_SUBJECT_KINDS = ("calculator", "kernel", "paged_kernel")
_REPLAYED = ("profile", "tolerance", "known_failures", "any_shape", "tight", "device", "timeout")
_EPILOG = """REF is module, module:name, file.py or file.py:name; `course` is the course calculator.

Example: roofproof check --calculator course --law cache_matches_transformers"""


@click.command("check", epilog=_EPILOG)
@click.option("--calculator", metavar="REF", help="A module or object with sizing functions.")
@click.option("--kernel", metavar="REF", help="A function that does a whole attention step.")
@click.option("--paged-kernel", metavar="REF", help="A function that does attention alone.")
@click.option(
    "--model", "models", multiple=True, help="Use this model, or this folder's, as the config."
)
@click.option("--law", "laws", multiple=True, metavar="NAME", help="Run only this law.")
@click.option("--profile", type=click.Choice(list(PROFILES), case_sensitive=False), help="[quick]")
@click.option("--seed", type=int, default=0, help="[0]")
@click.option("--fail-fast", is_flag=True, help="Stop at the first failure.")
@click.option("--tolerance", type=percentage, help="How far off a calculator may be, as in 2%.")
@click.option("--known-failures", metavar="FILE", help="TOML: a table with a reason for each law.")
@click.option("--any-shape", is_flag=True, help="Give a kernel more than Muse Spark's shapes.")
@click.option("--tight", is_flag=True, help="Hold a kernel to the accuracy of 16-bit queries.")
@click.option("--device", metavar="cpu|cuda", help="For kernels [cuda if there is one].")
@click.option("--timeout", type=float, help="Seconds for one call [20; a kernel's 120].")
@click.option("--jobs", type=number, help="Worker processes [2].")
@file_option("--junit", help="Write a JUnit XML report.")
@html_option
@json_option
def command(html: str | None, as_json: bool, **options: Any) -> int:
    """Attack a calculator or a kernel with the laws; with none named, everything built in."""
    started = time.perf_counter()
    models = {name: config for m in options["models"] for name, config in load_configs(m).items()}

    from roofproof.checking import report, session
    from roofproof.checking.request import Request, law_names

    request = Request(
        settings=_settings(options),
        references={kind: options[kind] for kind in _SUBJECT_KINDS if options[kind] is not None},
        models=models,
        laws=law_names(options["laws"]),
        known_failures=options["known_failures"],
    )
    outcomes = session.run(request, options["jobs"], options["fail_fast"], options["junit"])
    failures = [outcome for outcome in outcomes if outcome.status == "failed"]
    exercised = any(outcome.examples for outcome in outcomes)
    notes = [] if exercised or failures else ["Nothing was exercised, so the check fails."]
    entries = [
        report.as_json(o) | ({"replay": _replay(o, options)} if o.status == "failed" else {})
        for o in outcomes
    ]
    document = {"laws": entries, "summary": report.tally(outcomes), "notes": notes}
    if html:
        from roofproof.pages.check import page

        write_file(html, page(document))
    if as_json:
        print_json(document)
    else:
        _print_report(outcomes, options, time.perf_counter() - started)
        print_notes(notes)
    return 1 if failures or not exercised else 0


def _settings(options: dict[str, Any]) -> Settings:
    from roofproof.checking.request import FAILURES_FOLDER
    from roofproof.properties.harness.kernel import prepare_device

    timeout = options["timeout"]
    return Settings(
        profile=options["profile"] or "quick",
        seed=options["seed"],
        tolerance=options["tolerance"] or 0.0,
        any_shape=options["any_shape"],
        tight=options["tight"],
        device=prepare_device(options["device"]),
        timeout=None if timeout is None else amount("timeout", timeout, positive=True, maximum=1e6),
        failures_folder=FAILURES_FOLDER,
    )


def _print_report(outcomes: Sequence[Outcome], options: dict[str, Any], seconds: float) -> None:
    from roofproof.checking import report

    print_lines(report.explain_rest(outcomes))
    for outcome in outcomes:
        if outcome.status == "failed":
            print_lines(["", *report.explain_failure(outcome, _replay(outcome, options))])
    totals = ", ".join(f"{number} {status}" for status, number in report.tally(outcomes).items())
    print_lines(["", *report.summarize(outcomes), f"{totals} in {seconds:.0f} s"])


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

import functools
import shlex
import time
from typing import TYPE_CHECKING, Any

import click

from roofproof.commands.options import file_option, html_option, json_option, number, percentage
from roofproof.commands.output import print_json, print_lines
from roofproof.commands.project import SUBJECTS, project_defaults
from roofproof.commands.references import subject_option
from roofproof.harness.running.outcome import Outcome
from roofproof.harness.settings import PROFILES
from roofproof.spec.arguments import show
from roofproof.spec.errors import BadInputError
from roofproof.spec.writing import write_file

if TYPE_CHECKING:
    from roofproof.harness.running.gate import Gate

_REPLAYED = (
    *SUBJECTS,
    *("extra_laws", "families", "profile", "tolerance", "known_failures"),
    *("any_shape", "tight", "vllm", "device", "timeout"),
)
_OF_THE_COMMAND = ("jobs", "fail_fast", "junit", "summary", "html", "as_json")
_EPILOG = """REF is module, module:name, file.py or file.py:name; `course` is the course calculator.
[tool.roofproof] in pyproject.toml gives defaults for these options.

Example: roofproof check --calculator course --law cache_matches_transformers"""


def seed(text: str) -> int:
    if text.lower() == "random":
        import secrets

        return secrets.randbelow(10**9)
    try:
        return int(text)
    except ValueError:
        raise BadInputError(f"{show(text)} is neither a whole number nor `random`") from None


@click.command("check", epilog=_EPILOG)
@subject_option("--calculator", help="A module or object with sizing functions.")
@subject_option("--attention", help="A paged attention kernel, as engines call one.")
@subject_option("--kernel", help="A function that does the whole fused step.")
@subject_option("--paged-kernel", help="The attention within that step.")
@click.option(
    "--model", "models", multiple=True, help="Use this model, or each one in this folder."
)
@click.option(
    "--families", multiple=True, metavar="TYPES", help="Only these model types; `all` adds more."
)
@click.option("--law", "laws", multiple=True, metavar="NAME", help="Run only this law.")
@click.option("--extra-laws", multiple=True, metavar="REF", help="Also run your own laws.")
@click.option("--profile", type=click.Choice(list(PROFILES), case_sensitive=False), help="[quick]")
@click.option("--seed", type=seed, default="0", metavar="N|random", help="[0]")
@click.option("--fail-fast", is_flag=True, help="Stop at the first failure.")
@click.option("--tolerance", type=percentage, help="How far off a calculator may be, as in 2%.")
@click.option("--known-failures", metavar="FILE", help="TOML: the failures to excuse.")
@file_option("--write-known", help="Write scoped known failures that make this run pass.")
@click.option("--strict/--no-strict", help="Fail on any warning.")
@click.option(
    "--any-shape",
    is_flag=True,
    help="Try a kernel on more shapes, and a calculator's adapters and formats on more families.",
)
@click.option(
    "--tight",
    is_flag=True,
    help="A stricter error bound for the fused step; vLLM's recurrent state for a calculator.",
)
@click.option("--vllm", is_flag=True, help="Also ask real vLLM, on generated configs.")
@click.option("--device", metavar="cpu|cuda", help="For kernels [cuda if there is one].")
@click.option("--timeout", type=float, help="Seconds per call [20; 120 for a kernel].")
@click.option("--jobs", type=number, help="Worker processes [2].")
@file_option("--junit", help="Write a JUnit XML report.")
@file_option("--summary", help="Write a Markdown summary.")
@html_option
@json_option
@click.pass_context
def command(context: click.Context, /, **options: Any) -> int:
    """Run the laws on a calculator or a kernel; with none named, everything built in."""
    started = time.perf_counter()
    options |= project_defaults(context)

    from roofproof.commands.progress import showing_progress
    from roofproof.harness.reporting import report
    from roofproof.harness.running.gate import Gate, judge_run
    from roofproof.harness.running.plan import plan
    from roofproof.harness.workers.scheduling import run_all
    from roofproof.request import read_request

    request = read_request(**request_options(options))
    trials, outcomes = plan(request), list[Outcome]()
    try:
        with showing_progress(len(trials), options["seed"], outcomes) as on_outcome:
            how = {key: options[key] for key in ("jobs", "fail_fast")}
            finished = run_all(trials, **how, on_outcome=on_outcome)
    except KeyboardInterrupt:
        _write_reports(Gate(outcomes, ["The run was interrupted."], [], []), options)
        raise
    gate = judge_run(request, finished)
    if file := options["write_known"]:
        from roofproof.results import write_known_failures

        gate.notes.extend(write_known_failures(gate, request, options["known_failures"], file))
    _write_reports(gate, options)  # first, since whoever reads the output may close the pipe
    replay = functools.partial(replay_command, options)
    if options["as_json"]:
        print_json(report.as_json(gate, replay) | {"seed": options["seed"]})
    else:
        seconds = time.perf_counter() - started
        verdict = f"The check {'passes' if gate.is_green else 'fails'}. To replay: {replay(None)}"
        if file and gate.is_green:  # a replay would warn of each TODO
            verdict = f"Next, edit {file}, and check with --known-failures {shlex.quote(file)}."
        totals = f"{report.totals(finished)} in {seconds:.0f} s"
        print_lines([*report.explain_run(gate, replay), "", verdict, totals])
    return 0 if gate.is_green else 1


def request_options(options: dict[str, Any]) -> dict[str, Any]:
    return {k: v for k, v in options.items() if v is not None and k not in _OF_THE_COMMAND}


def _write_reports(gate: "Gate", options: dict[str, Any]) -> None:
    from roofproof.harness.reporting import report
    from roofproof.junit import junit_xml
    from roofproof.results import summary_markdown

    replay = functools.partial(replay_command, options)
    if options["junit"]:
        write_file(options["junit"], junit_xml(gate))
    if options["summary"]:
        write_file(options["summary"], summary_markdown(gate, replay))
    if options["html"]:
        from roofproof.pages.check import page

        write_file(options["html"], page(report.as_json(gate, replay)))


def replay_command(options: dict[str, Any], outcome: Outcome | None) -> str:
    """For one outcome, or with None for the whole run."""
    words = ["roofproof", "check"]
    for key in _REPLAYED:
        flag, value = f"--{key.replace('_', '-')}", options.get(key)
        value = ",".join(value or ()) if key == "families" else value
        for each in value if isinstance(value, tuple | list) else [value]:
            if each is True:
                words.append(flag)
            elif each:
                words += [flag, f"{each * 100:.10g}%" if key == "tolerance" else str(each)]
    models, laws = options.get("models", ()), options.get("laws", ())
    if outcome:
        models, laws = [outcome.model] if outcome.model else [], [outcome.name]
    words += (word for model in models for word in ("--model", model))
    words += (word for law in laws for word in ("--law", law))
    words += ["--strict"] if options.get("strict") and not outcome else []
    return shlex.join([*words, "--seed", str(options["seed"])])

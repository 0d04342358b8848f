from pathlib import Path

import click

from roofproof.commands.options import file_option, json_option, number
from roofproof.commands.output import print_document, print_json
from roofproof.document import as_markdown
from roofproof.sanitizer.budget import DEFAULT_BUDGET, checked_budget
from roofproof.sanitizer.gpu.hardware import DEFAULT_GPU, find_gpu
from roofproof.sanitizing import known
from roofproof.sanitizing.for_ci import github_annotations, junit_xml
from roofproof.sanitizing.report import report, verdict_as_json
from roofproof.sanitizing.running import run_command
from roofproof.sanitizing.verdict import Verdict
from roofproof.spec.writing import write_file

_EPILOG = """These options come first. Whatever follows `pytest` or the script is its own.

Example: roofproof sanitize pytest tests/kernels -n 4"""


class _EndingWithACommand(click.Command):
    allow_interspersed_args = False


@click.command("sanitize", cls=_EndingWithACommand, epilog=_EPILOG)
@click.argument("command_line", nargs=-1, required=True, metavar="pytest|SCRIPT.py [ARGS]...")
@click.option("--gpu", default=DEFAULT_GPU, help=f"The GPU to simulate [{DEFAULT_GPU}].")
@click.option(
    "--max-elements",
    type=number,
    metavar="N",
    help="The largest tensor that you support. An offset that wraps sooner is a finding.",
)
@click.option(
    "--budget",
    type=float,
    default=DEFAULT_BUDGET,
    metavar="SECONDS",
    help=f"The work that a test may do before it is sampled; inf for any [{DEFAULT_BUDGET:g}].",
)
@click.option("--known-failures", metavar="FILE", help="Findings and gaps to accept, in TOML.")
@file_option("--write-known", help="Add this run's findings and gaps to that file.")
@file_option("--summary", help="Write the whole report in Markdown.")
@file_option("--junit", help="Write the findings and the tests as JUnit XML.")
@click.option("--verbose", "-v", is_flag=True, help="List every kernel, test and note.")
@json_option
def command(
    command_line: tuple[str, ...],
    gpu: str,
    max_elements: int | None,
    budget: float,
    known_failures: str | None,
    write_known: str | None,
    summary: str | None,
    junit: str | None,
    verbose: bool,
    as_json: bool,
) -> int:
    """Run tests or a script on a simulated GPU, and check every Triton launch."""
    known_files = {known_failures} if known_failures else set()
    if write_known and Path(write_known).is_file():
        known_files.add(write_known)
    accepted = known.read_known(sorted(known_files))
    run = run_command(
        command_line, find_gpu(gpu).name, checked_budget(budget), stdout_is_ours=as_json
    )
    verdict = Verdict(run, accepted, max_elements)
    if write_known and not run.interruption:
        faults = [(fault.kind, each) for fault in verdict.faults for each in fault.findings]
        known.write_known(write_known, known_failures, faults, verdict.gaps)
        verdict = Verdict(run, known.read_known(sorted({*known_files, write_known})), max_elements)
        verdict.remarks.append(f"{write_known} now excuses these. Read it, and replace each TODO.")

    # The files come first, since whoever reads the output may close the pipe.
    if junit:
        write_file(junit, junit_xml(verdict))
    if summary:
        write_file(summary, as_markdown(report(verdict, verbose=True)))
    click.echo(err=as_json)  # the command's own last line may not have ended
    for annotation in github_annotations(verdict):
        click.echo(annotation, err=as_json)
    if as_json:
        print_json(verdict_as_json(verdict))
    else:
        print_document(report(verdict, verbose=verbose))
    if run.interruption:
        raise run.interruption
    return 0 if verdict.is_green else 1

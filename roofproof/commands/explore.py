import contextlib
import json
from typing import TYPE_CHECKING, Any

import click

from roofproof.commands.options import file_option, html_option, json_option, number
from roofproof.commands.output import print_json, print_lines, print_notes
from roofproof.commands.project import projects_calculator
from roofproof.commands.references import subject_option
from roofproof.configs import load_configs
from roofproof.spec.arguments import choice
from roofproof.spec.errors import BadInputError
from roofproof.spec.schema import QUESTIONS, VARIABLES
from roofproof.spec.writing import write_file

if TYPE_CHECKING:
    from roofproof.exploring.mapping import Map
    from roofproof.exploring.query import Query
    from roofproof.exploring.verdict import Verdict

_EPILOG = f"""CLAIM may use a calculator's functions, a config's fields, and these variables:
{", ".join(VARIABLES)}.

\b
Example: roofproof explore "serving_memory(chats=16).fits" --model qwen3-32b --set tp=1,2,4"""
_SECONDS_FOR_A_BUILT_IN = 120  # its first answer may have to import transformers


@click.command("explore", epilog=_EPILOG)
@click.argument("claim", required=False)
@click.option(
    "--model",
    "models",
    multiple=True,
    help="Try this model, or each in this folder, in place of generated ones. Repeatable.",
)
@click.option("--realistic", is_flag=True, help="Only production-sized models and workloads.")
@click.option(
    "--set",
    "settings",
    multiple=True,
    metavar="NAME=VALUE",
    help="Fix a name (tp=2), try each of a list (tp=2,4,8), or search a range (tokens=1k..128k).",
)
@click.option("--maximize", metavar="EXPR", help="Find its largest value where the claim holds.")
@click.option("--minimize", metavar="EXPR", help="Find its smallest value where the claim holds.")
@click.option("--worst", metavar="FUNCTION", help="In place of a claim: find its largest error.")
@subject_option("--calculator", help="Whose functions [exact].")
@click.option("--examples", type=number, help="How many to try per case [up to 400].")
@click.option("--seed", type=int, default=0, help="[0]")
@click.option("--timeout", type=float, metavar="SECONDS", help="Per call of your calculator [20].")
@file_option("--save", help="Write the config.json of the counterexample, or of the extreme.")
@html_option
@json_option
def command(save: str | None, html: str | None, as_json: bool, **options: Any) -> int:
    """Find where a claim about models and workloads is false, or where a figure is largest."""
    from roofproof.commands.explore_output import as_document, lines
    from roofproof.exploring.notes import notes

    query, asked = _read_query(options), options["calculator"]
    drawn, verdict = _search(query, asked or "exact", options["timeout"], with_a_map=bool(html))
    if not (verdict.total.examples or verdict.refuted):
        raise BadInputError(f"no example could be judged: {verdict.total.why_passed_over}")
    remarks, found = [*notes(verdict)], verdict.shown and verdict.shown.finding
    if not asked and (own := projects_calculator()):
        remarks.insert(
            0, f"This asked the built-in calculator. For yours, give --calculator {own}."
        )
    if save and found and found.example:
        write_file(save, json.dumps(found.example["config"], indent=2) + "\n")
        remarks.append(f"The config is saved as {save}.")
    elif save:
        remarks.append("Nothing was saved.")
    if html and drawn:
        from roofproof.pages.explore import page

        write_file(html, page([*lines(verdict)], drawn, remarks))
    if as_json:
        print_json(as_document(verdict) | {"notes": remarks})
    else:
        print_lines(lines(verdict))
        print_notes(remarks)
    return 0 if verdict.holds else 1


def _read_query(options: dict[str, Any]) -> "Query":
    from roofproof.commands.explore_settings import read_settings
    from roofproof.exploring.query import Query
    from roofproof.harness.claims.claim import Claim

    claim, worst = options["claim"], options["worst"]
    objectives = [options[name] for name in ("maximize", "minimize") if options[name] is not None]
    if len(objectives) > 1:
        raise BadInputError("give either --maximize or --minimize")
    if (claim is None and not objectives) == (worst is None):
        raise BadInputError(
            "give either a claim, such as 'parameters > 0', or --maximize or --minimize with or "
            "without one, or --worst FUNCTION alone"
        )
    return Query(
        claim=None if claim is None else Claim(claim),
        objective=Claim(objectives[0]) if objectives else None,
        sign=1 if options["minimize"] is None else -1,
        worst=None if worst is None else choice("function", worst, QUESTIONS),
        models={k: v for each in options["models"] for k, v in load_configs(each).items()},
        settings=read_settings(options["settings"]),
        **{name: options[name] for name in ("realistic", "examples", "seed")},
    )


def _search(
    query: "Query", calculator: str, timeout: float | None, *, with_a_map: bool
) -> tuple["Map | None", "Verdict"]:
    from roofproof.commands.progress import showing_a_search
    from roofproof.exploring.mapping import axes_of, draw
    from roofproof.exploring.searching import search
    from roofproof.exploring.workers import Workers
    from roofproof.harness.settings import Settings, checked_timeout
    from roofproof.subjects import BUILT_IN, subject_ref

    if with_a_map:
        axes_of(query)  # so that it refuses before a long search
    usual = _SECONDS_FOR_A_BUILT_IN if calculator in BUILT_IN else None
    timeout = checked_timeout(timeout) or usual
    # Under the quick profile, a law would not trace a model of a real depth.
    settings = Settings(seed=query.seed, timeout=timeout, profile="ci")
    subject = subject_ref("calculator", calculator, settings)
    with contextlib.closing(Workers(subject)) as workers, showing_a_search(workers.status):
        verdict = search(query, workers)
        return draw(verdict, workers) if with_a_map and verdict.total.examples else (None, verdict)

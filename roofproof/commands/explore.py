"""`roofproof explore`. The search is imported only when it runs, so that `--help` stays fast."""

import contextlib
import json
from typing import TYPE_CHECKING, Any

import click

from roofproof.commands.options import file_option, html_option, json_option, number
from roofproof.commands.output import print_document, print_json
from roofproof.commands.project import projects_calculator
from roofproof.commands.references import subject_option
from roofproof.configs import load_configs
from roofproof.spec.arguments import choice
from roofproof.spec.errors import BadInputError
from roofproof.spec.schema import QUESTIONS, VARIABLES
from roofproof.spec.writing import write_file

if TYPE_CHECKING:
    from roofproof.exploring.conclusion import Conclusion
    from roofproof.exploring.mapping import ClaimMap
    from roofproof.exploring.query import Query

_EPILOG = f"""CLAIM may use a calculator's functions, a config's fields, and these variables:
{", ".join(VARIABLES)}.

\b
Example: roofproof explore "serving_memory(chats=16).fits" --model qwen3-32b --set tp=1,2,4"""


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
    from roofproof.commands.explore_output import details, headline, json_answer, report
    from roofproof.exploring.notes import notes_on

    query = _read_query(options)
    calculator = options["calculator"] or "exact"
    conclusion, claim_map = _search(query, calculator, options["timeout"], with_a_map=bool(html))
    has_a_gap = bool(conclusion.gaps) and conclusion.total.has_a_valid_input
    if not (conclusion.total.examples or conclusion.refuted or has_a_gap):
        raise BadInputError(f"no example could be judged: {conclusion.total.why_unanswered}")

    notes = []
    if not options["calculator"] and (own := projects_calculator()):
        notes.append(f"This asked the built-in calculator. For yours, give --calculator {own}.")
    notes += notes_on(conclusion)
    if save and conclusion.shown and conclusion.shown.example:
        write_file(save, json.dumps(conclusion.shown.example["config"], indent=2) + "\n")
        notes.append(f"The config is saved as {save}.")
    elif save:
        notes.append("Nothing was saved.")

    if html and claim_map:
        from roofproof.pages.explore import page

        write_file(html, page(headline(conclusion), details(conclusion), claim_map, notes))
    if as_json:
        print_json(json_answer(conclusion, notes))
    else:
        print_document(report(conclusion, notes))
    return 0 if conclusion.holds else 1


def _read_query(options: dict[str, Any]) -> "Query":
    from roofproof.commands.explore_set import read_overrides
    from roofproof.exploring.query import Query
    from roofproof.harness.claims.claim import Claim

    claim, worst = options["claim"], options["worst"]
    maximize, minimize = options["maximize"], options["minimize"]
    if maximize is not None and minimize is not None:
        raise BadInputError("give either --maximize or --minimize")
    objective = minimize if maximize is None else maximize
    has_an_expression = claim is not None or objective is not None
    if has_an_expression == (worst is not None):
        raise BadInputError(
            "give either a claim, such as 'parameters > 0', or --maximize or --minimize with or "
            "without one, or --worst FUNCTION alone"
        )
    return Query(
        claim=None if claim is None else Claim(claim),
        objective=None if objective is None else Claim(objective),
        sign=1 if minimize is None else -1,
        worst=None if worst is None else choice("function", worst, QUESTIONS),
        models={k: v for each in options["models"] for k, v in load_configs(each).items()},
        overrides=read_overrides(options["settings"]),
        realistic=options["realistic"],
        examples=options["examples"],
        seed=options["seed"],
    )


def _search(
    query: "Query", calculator: str, timeout: float | None, *, with_a_map: bool
) -> tuple["Conclusion", "ClaimMap | None"]:
    from roofproof.commands.progress import showing_a_search
    from roofproof.exploring.asking import BUILT_IN_TIMEOUT
    from roofproof.exploring.mapping import axes_of, map_claim
    from roofproof.exploring.searching import search
    from roofproof.exploring.workers import Workers
    from roofproof.harness.settings import Settings, checked_timeout
    from roofproof.subjects import BUILT_IN, subject_ref

    if with_a_map:
        axes_of(query)  # refuses a query that cannot be mapped, before the search and not after
    timeout = checked_timeout(timeout)
    if not timeout and calculator in BUILT_IN:
        timeout = BUILT_IN_TIMEOUT
    # Under the quick profile, the law behind --worst would not trace a model of a real depth.
    settings = Settings(seed=query.seed, timeout=timeout, profile="ci")
    subject = subject_ref("calculator", calculator, settings)
    with contextlib.closing(Workers(subject)) as workers, showing_a_search(workers.status):
        conclusion = search(query, workers)
        if with_a_map and conclusion.total.examples:
            return map_claim(conclusion, workers)
        return conclusion, None

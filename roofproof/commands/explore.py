import contextlib
import json
import traceback
from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING, Any

import click

from roofproof.commands.options import file_option, json_option, number
from roofproof.commands.output import print_json, print_lines, print_notes, write_file
from roofproof.configs import load_config
from roofproof.spec.arguments import bit_width, count, show, suggestion
from roofproof.spec.errors import BadInputError
from roofproof.spec.questions import Config
from roofproof.spec.schema import VARIABLES

if TYPE_CHECKING:
    from roofproof.exploring.finding import Finding
    from roofproof.properties.harness.plan import SubjectRef

_EPILOG = f"""CLAIM may use a calculator's functions, a config's fields, and these variables:
{", ".join(VARIABLES)}.

Example: roofproof explore "ulysses_bytes <= ring_bytes" --set degree=8"""
_EXAMPLES, _EXAMPLES_WITH_AN_ORACLE = 400, 60
_MOST_HEADS = 2**16  # drawing the KV heads tries every divisor


@click.command("explore", epilog=_EPILOG)
@click.argument("claim", required=False)
@click.option("--worst", metavar="FUNCTION", help="In place of a claim: find its largest error.")
@click.option("--model", help="Fix the config, so that only the workload varies.")
@click.option("--calculator", metavar="REF", default="exact", help="Whose functions [exact].")
@click.option("--set", "settings", multiple=True, metavar="NAME=VALUE", help="Fix one name.")
@click.option("--examples", type=number, help="How many to draw [400; 60 with --worst].")
@click.option("--seed", type=int, default=0, help="[0]")
@file_option("--save", help="Write the counterexample's config.json.")
@json_option
def command(claim: str | None, save: str | None, as_json: bool, **options: Any) -> int:
    """Find the smallest config or workload for which a claim is false."""
    if (claim is None) == (options["worst"] is None):
        raise BadInputError("give either a claim, such as 'parameters > 0', or --worst FUNCTION")
    model = None if options["model"] is None else load_config(options["model"])
    found = _search_apart(claim, model, options)
    if not found.examples:
        raise BadInputError(f"no example could be judged: {found.why_passed_over}")
    notes = [f"--set {name} changes nothing: the claim does not use it." for name in found.unused]
    if found.passed_over:
        notes.append(
            f"{found.passed_over:,} more had no answer, such as where {found.why_passed_over}."
        )
    if not found.counterexample:
        notes.append("A search is no proof." + " Nothing was saved." * bool(save))
    elif save:
        write_file(save, json.dumps(found.counterexample["config"], indent=2) + "\n")
        notes.append(f"The config is saved as {save}.")
    if as_json:
        keys = ("examples", "passed_over", "counterexample", "values", "reason", "boundary")
        report = {"holds": not found.counterexample, **{k: getattr(found, k) for k in keys}}
        print_json(report | {"notes": notes})
    else:
        print_lines(_explain(claim or f"{options['worst']} agrees with its oracle", found, model))
        print_notes(notes)
    return 1 if found.counterexample else 0


def _search_apart(text: str | None, model: Config | None, options: dict[str, Any]) -> "Finding":
    from roofproof.exploring.finding import Finding
    from roofproof.properties.harness.isolation import Runner
    from roofproof.properties.harness.settings import Settings
    from roofproof.properties.harness.worker import WorkerDiedError
    from roofproof.subjects import subject_ref

    subject = subject_ref("calculator", options["calculator"], Settings(seed=options["seed"]))
    with contextlib.closing(Runner(subject.settings.device)) as runner:
        try:
            return runner.call(subject, _search, subject, text, model, options)
        except WorkerDiedError as death:
            if not death.call:
                raise
            return Finding(examples=1, counterexample=death.call.example, reason=str(death))


def _search(
    subject: "SubjectRef", text: str | None, model: Config | None, options: dict[str, Any]
) -> "Finding":
    """This runs in the worker."""
    from roofproof.exploring.refuting import refute
    from roofproof.exploring.worst import worst
    from roofproof.properties.harness.claims import Claim
    from roofproof.properties.harness.loading import load_calculator

    claim = None if text is None else Claim(text)
    fixed = dict(map(_setting, options["settings"]))
    if model is not None:
        fields = {name: fixed.pop(name) for name in fixed.keys() - VARIABLES}
        nested = model.get("text_config")
        model = {
            **model,
            **({"text_config": nested | fields} if isinstance(nested, dict) else fields),
        }
    calculator = load_calculator(subject)
    examples = options["examples"] or (_EXAMPLES_WITH_AN_ORACLE if claim is None else _EXAMPLES)
    with _drawing_configs_with({k: v for k, v in fixed.items() if k not in VARIABLES}):
        if claim is None:
            return worst(options["worst"], calculator, fixed, model, examples)
        return refute(claim, calculator, fixed, model, examples)


@contextlib.contextmanager
def _drawing_configs_with(fields: dict[str, Any]) -> Iterator[None]:
    """The strategies derive other keys from these fields, and raise for a senseless value."""
    from roofproof.properties import strategies

    count("--set num_attention_heads", fields.get("num_attention_heads", 1), maximum=_MOST_HEADS)
    try:
        yield
    except BadInputError:
        raise
    except Exception as error:
        frames = (frame for frame, _ in traceback.walk_tb(error.__traceback__))
        if not fields or all(f.f_globals.get("__package__") != strategies.__name__ for f in frames):
            raise
        given = ", ".join(f"{name}={show(value)}" for name, value in fields.items())
        raise BadInputError(
            f"--set: no config can be drawn with {given}; change that, or give --model"
        ) from None


def _setting(text: str) -> tuple[str, Any]:
    from roofproof.exploring.space import FIELDS, USUAL_FIELDS

    name, equals, value = (part.strip() for part in text.partition("="))
    if not equals or not value:
        raise BadInputError(f"--set takes NAME=VALUE, such as degree=8, not {show(text)}")
    if name not in (*VARIABLES, *FIELDS):
        hint = suggestion(name, (*VARIABLES, *USUAL_FIELDS))
        raise BadInputError(f"--set: unknown name {show(name)}; {hint}")
    if name not in VARIABLES:
        with contextlib.suppress(ValueError, RecursionError):
            return name, json.loads(value)
        if not value[0].isdigit():
            return name, value
    allowed = VARIABLES[name].values if name in VARIABLES else None
    try:
        given = number(value)
        return name, bit_width("it", given, allowed) if isinstance(allowed, tuple) else given
    except BadInputError as error:
        raise BadInputError(f"--set {name}: {error}") from None


def _explain(claim: str, found: "Finding", model: Config | None) -> Iterator[str]:
    def listed(values: Iterable[tuple[str, Any]]) -> str:
        shown = (f"{k}={v:,}" if type(v) is int else f"{k}={show(v)}" for k, v in values)
        return ", ".join(shown)

    if not found.counterexample:
        yield f"HOLDS on {found.examples:,} example{'s' * (found.examples != 1)}: {claim}"
        return
    workload = dict(found.counterexample)
    config = workload.pop("config")
    yield f"REFUTED: {claim}"
    lines = [listed(workload.items()), found.reason or listed(found.values.items())]
    lines += [f"it holds at {listed([each])}" for each in found.boundary.items()]
    lines += [] if model else [f"config={json.dumps(config)}"]
    yield from (f"  {line}" for line in lines if line)

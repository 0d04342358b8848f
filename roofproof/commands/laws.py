import click

from roofproof.commands.options import json_option
from roofproof.commands.output import print_json, print_table


@click.command("laws", epilog="Example: roofproof laws --json")
@json_option
def command(as_json: bool) -> None:
    """List the laws, with the authority of each and what it needs of a subject."""
    from roofproof.request import all_laws
    from roofproof.spec.kinds import KINDS, noun_for

    laws = all_laws().values()
    kinds = [*KINDS, None]
    if as_json:
        keys = ("name", "statement", "needs", "authority", "own_oracle")
        entries = [
            {key: getattr(law, key) for key in keys}
            | {"subject": law.kind, "applies_to": list(filter(law.applies_to, kinds))}
            for law in laws
        ]
        print_json({"laws": entries, "notes": []})
        return
    for kind in kinds:
        rows = [
            (law.name, law.statement, law.authority or "", ", ".join(law.needs))
            for law in (form for each in laws for form in each.forms)
            if law.kind == kind
        ]
        title = f"Laws of {noun_for(kind)}"
        print_table(title, ["law", "statement", "authority", "needs"], rows, numeric=False)

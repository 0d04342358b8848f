import click

from roofproof.commands.options import json_option
from roofproof.commands.output import print_json, print_table


@click.command("laws", epilog="Example: roofproof laws --json")
@json_option
def command(as_json: bool) -> None:
    """List the laws, with the authority of each and what it needs of a subject."""
    from roofproof.harness.declaring.needs import KIND_NAMES, SUBJECT_KINDS
    from roofproof.request import all_laws

    laws = all_laws().values()
    if as_json:
        keys = ("name", "statement", "needs", "authority", "own_oracle")
        entries = [
            {key: getattr(law, key) for key in keys}
            | {"subject": law.kind, "applies_to": [*filter(law.applies_to, SUBJECT_KINDS)]}
            for law in laws
        ]
        print_json({"laws": entries, "notes": []})
        return
    for kind, name in KIND_NAMES.items():
        rows = [
            (law.name, law.statement, law.authority or "", ", ".join(law.needs))
            for law in (form for each in laws for form in each.forms)
            if law.kind == kind
        ]
        title = f"Laws of {name}"
        print_table(title, ["law", "statement", "authority", "needs"], rows, numeric=False)

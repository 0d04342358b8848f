import click

from roofproof.commands.options import json_option
from roofproof.commands.output import print_json, print_table


@click.command("laws", epilog="Example: roofproof laws --json")
@json_option
def command(as_json: bool) -> None:
    """List the laws, with the authority of each and what it needs of a subject."""
    from roofproof.request import all_laws

    laws = all_laws().values()
    if as_json:
        keys = ("name", "statement", "needs", "authority", "own_oracle")
        entries = [{key: getattr(law, key) for key in keys} | {"subject": law.kind} for law in laws]
        print_json({"laws": entries, "notes": []})
        return
    for kind in dict.fromkeys(law.kind for law in laws):
        rows = [
            (law.name, law.statement, law.authority or "", ", ".join(law.needs))
            for law in laws
            if law.kind == kind
        ]
        title = f"Laws of a {kind.replace('_', ' ')}" if kind else "Laws of the built-in parts"
        print_table(title, ["law", "statement", "authority", "needs"], rows, numeric=False)

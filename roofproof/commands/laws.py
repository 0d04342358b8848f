import click

from roofproof.commands.options import json_option
from roofproof.commands.output import print_json, print_table


@click.command("laws", epilog="Example: roofproof laws --json")
@json_option
def command(as_json: bool) -> None:
    """List the laws, and what each needs of a subject."""
    from roofproof.checking.request import all_laws

    laws = all_laws().values()
    if as_json:
        entries = [
            {"name": law.name, "statement": law.statement, "needs": law.needs, "subject": law.kind}
            for law in laws
        ]
        print_json({"laws": entries, "notes": []})
        return
    for kind in dict.fromkeys(law.kind for law in laws):
        rows = [(law.name, law.statement, ", ".join(law.needs)) for law in laws if law.kind == kind]
        title = f"Laws of a {kind.replace('_', ' ')}" if kind else "Laws of the built-in parts"
        print_table(title, ["law", "statement", "needs"], rows, numeric=False)

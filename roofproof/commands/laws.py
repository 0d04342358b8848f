from typing import TYPE_CHECKING, Any

import click

from roofproof.commands.options import json_option
from roofproof.commands.output import print_json, print_table

if TYPE_CHECKING:
    from roofproof.harness.declaring.law import Law


@click.command("laws", epilog="Example: roofproof laws --json")
@json_option
def command(as_json: bool) -> None:
    """List the laws, with the authority of each and what it needs of a subject."""
    from roofproof.request import all_laws
    from roofproof.spec.kinds import KINDS, noun_for

    laws = all_laws().values()
    kinds = [*KINDS, None]
    if as_json:
        entries = [
            {
                "name": law.name,
                **_described(law),
                "applies_to": list(filter(law.applies_to, kinds)),
                "other_forms": [_described(form) for form in law.other_forms],
            }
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


def _described(form: "Law") -> dict[str, Any]:
    """A law may be stated differently for each kind of subject."""
    keys = ("statement", "needs", "authority", "own_oracle")
    return {key: getattr(form, key) for key in keys} | {"subject": form.kind}

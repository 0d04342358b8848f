"""`make docs`: writes the parts of the manual that come from the code and from measurements.

Each template in tools/templates fills the place between its two markers, in any page.
"""

import functools
import re
import statistics
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import jinja2

from roofproof.golden.data import document
from roofproof.golden.published import estimates, kernel_timings, rows, startups, training_ranges
from roofproof.harness.declaring.law import AUTHORITIES
from roofproof.request import all_laws
from roofproof.spec.schema import QUESTIONS, Answer, Field
from roofproof.spec.writing import write_file
from tools import measured

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
_GENERATED = re.compile(r"(<!-- `make docs` writes this: (\w+) -->\n).*?(<!-- end -->)", re.DOTALL)


def current(page: Path) -> str:
    """The page as it should be."""
    text = page.read_text(encoding="utf-8")
    return _GENERATED.sub(lambda found: found[1] + _rendered(found[2]) + found[3], text)


def _rendered(template: str) -> str:
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(ROOT / "tools/templates"),
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )
    environment.filters |= {
        "code": lambda names: ", ".join(f"`{name}`" for name in names),
        "count": "{:,}".format,
        "percent": "{:.1%}".format,
        "signed": lambda share: f"{share:+.2%}".replace("-", "−"),
        "answer_keys": _answer_keys,
    }
    laws = list(all_laws().values())
    return environment.get_template(f"{template}.md").render(
        questions=QUESTIONS.values(),
        laws=laws,
        forms=[form for law in laws for form in law.forms],
        judged={need.partition("(")[0] for law in laws for need in law.needs},
        authorities=AUTHORITIES,
        laws_by_authority=Counter(law.authority for law in laws),
        measured=measured.load(),
        kernel_timings=kernel_timings.summary,
        golden=_golden_figures,
    )


def _answer_keys(answer: Answer) -> Iterator[str]:
    for key, inner in () if isinstance(answer, Field) else answer.items():
        nested = "" if isinstance(inner, Field) else f" ({', '.join(_answer_keys(inner))})"
        yield f"`{key}`{nested}"


def _budget_figures(budgets: list[estimates.Budget]) -> dict[str, Any]:
    """For one half of the start-up logs."""
    apart = [budget.with_logged_weights() for budget in budgets]
    return {
        "logs": len(budgets),
        "publishers": len({startups.publisher(budget.log) for budget in budgets}),
        "in_range": sum(budget.holds for budget in apart),
        "end_to_end": sum(budget.holds for budget in budgets),
        "median_error": statistics.median(abs(budget.error) for budget in apart),
        "median_width": statistics.median(budget.width for budget in budgets),
        "widest": max(budget.width for budget in budgets),
    }


@functools.cache
def _golden_figures() -> dict[str, Any]:
    """These take only seconds, so they are worked out afresh and cannot go stale."""
    published = rows.PUBLISHED
    runs = [
        row
        | {
            "error": estimates.estimated_peak(row) / row["peak_allocated_bytes"] - 1,
            "used_in_development": section == "training",
        }
        for section in ("training", "training_held_out")
        for row in published[section]
    ]
    floors = [max(estimates.shares_of_the_floor(row).values()) for row in published["latency"]]
    floors += map(estimates.floor_over_throughput, document("published/throughputs.json")["runs"])
    return {
        "held_out": _budget_figures(estimates.estimated_budgets(held_out=True)),
        "development": _budget_figures(estimates.estimated_budgets(held_out=False)),
        "checkpoints": len(published["checkpoints"]),
        "exact_checkpoints": sum(
            estimates.estimated_checkpoint(row) == row["bytes"] for row in published["checkpoints"]
        ),
        "timings": len(floors),
        "timings_above_their_floor": sum(share <= 1 for share in floors),
        "runs": runs,
        "ranges": training_ranges.summary(),
    }


if __name__ == "__main__":
    for each in PAGES:
        write_file(each, current(each))

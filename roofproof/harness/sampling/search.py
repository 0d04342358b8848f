"""Hypothesis, seeded and quiet, whatever profile the user's own tests have loaded."""

from collections.abc import Callable, Sequence

import hypothesis
from hypothesis import Phase
from hypothesis import strategies as st

from roofproof.harness.settings import Example


def search(
    attack: Callable[[Example], None],
    examples: st.SearchStrategy[Example],
    count: int,
    seed: int,
    phases: Sequence[Phase] = (Phase.generate, Phase.shrink),
) -> None:
    """Raises what `attack` raised on the smallest example."""
    settings = hypothesis.settings(
        hypothesis.settings.get_profile("default"),
        max_examples=count,
        deadline=None,
        database=None,
        report_multiple_bugs=False,
        phases=phases,
        suppress_health_check=list(hypothesis.HealthCheck),
        verbosity=hypothesis.Verbosity.quiet,
    )
    hypothesis.seed(seed)(settings(hypothesis.given(examples)(attack)))()

"""`cost`'s rule and its lower bounds, against published timings. docs/cost.md has the figures."""

from roofproof.golden.published.kernel_timings import Share, lower_bound_over_time, summary, timings
from tools import measured


def test_no_lower_bound_exceeds_a_time_from_a_cold_cache():
    rows = timings(cold_cache=True)
    assert len(rows) == 24 * 5
    assert [row["source"] for row in rows if lower_bound_over_time(row) > 1] == []


def test_the_rule_meets_its_goals_on_the_kernels_that_it_was_fitted_to():
    slower, alike, _ = summary()["development"]
    assert slower.failed >= 0.9 * slower.compared > 0
    assert alike.failed <= 0.2 * alike.compared


def test_the_rule_catches_as_many_of_the_other_kernels_as_at_its_first_try():
    now, then = summary()["held_out"].slower, Share(*measured.load()["counts_first_try"]["slower"])
    assert now.compared == then.compared
    assert now.failed >= then.failed

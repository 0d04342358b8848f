"""Which sizes are drawn, and what a failure shrinks to."""

import itertools

import pytest
import torch

from roofproof.properties.strategies.operator_sizes import _cases_of
from tests.faults.operators import GRIDS, VALUES, operator
from tests.faults.trying import outcomes


def judged(sizes, is_wrong=lambda **_: False, **settings):
    calls = []

    def op(x, given):
        calls.append(given)
        return x + is_wrong(**given)

    def inputs(**given):
        return {"x": torch.randn(3), "given": given}

    op.supports = {"inputs": inputs, "sizes": sizes, "reference": lambda x, given: x}
    (outcome,) = outcomes("op", op, laws=[VALUES], **settings)
    return outcome, calls


@pytest.mark.parametrize("values", [range(1, 2), range(5), range(8, 4097, 8), range(1000, 1100)])
def test_the_cases_of_a_range_are_the_range(values):
    assert list(itertools.chain(*_cases_of(values))) == list(values)


@pytest.mark.parametrize("seed", range(3))
def test_a_search_meets_the_ends_the_tiles_and_every_choice(seed):
    sizes = {"n": range(1, 301), "even": range(2, 10**6 + 1, 2), "mode": list("abcdefg")}
    _, calls = judged(sizes, seed=seed)
    assert {each["n"] for each in calls} >= {1, 31, 32, 33, 63, 64, 65, 127, 128, 129, 257, 300}
    assert {each["even"] for each in calls} >= {2, 18, 66, 10**6}
    assert {each["mode"] for each in calls} == set("abcdefg")
    assert any(each["n"] > 64 and each["even"] > 64 for each in calls)


def test_a_failure_shrinks_to_where_it_begins_in_each_size():
    sizes = {"rows": range(1, 5000), "cols": range(1, 5000), "dtype": [torch.float16, None]}

    def is_wrong(rows, cols, dtype):
        return rows >= 37 and cols >= 100 and dtype is None

    outcome, _ = judged(sizes, is_wrong, shrink=True)
    assert outcome.counterexample["sizes"] == {"rows": 37, "cols": 100, "dtype": "None"}


def test_a_grid_shrinks_to_its_limit():
    edits = "program_id(0)", "program_id(1)", "[(heads,)]", "[(1, heads)]", "2**17 + 1", "65540"
    (outcome,) = outcomes("op", operator("linear", *edits), laws=[GRIDS], shrink=True)
    assert outcome.counterexample["sizes"] == {
        "heads": 65536,
        "tokens": 1,
        "size": 16,
        "dtype": "bfloat16",
    }


@pytest.mark.parametrize("parity", [0, 1])
def test_whole_tiles_meet_in_every_size_and_under_each_autotune_config(parity):
    """An example's seed numbers its config, and `torch.initial_seed` is that seed in a builder."""
    whole = []

    def inputs(m, n, k):
        if m % 64 == n % 64 == k % 64 == 0:
            whole.append(torch.initial_seed() % 2)
        return {"x": torch.randn(3)}

    def op(x):
        return x + 0

    sizes = dict.fromkeys("mnk", range(1, 2**14 + 1))
    op.supports = {"inputs": inputs, "sizes": sizes, "reference": lambda x: x}
    list(outcomes("op", op, laws=[VALUES]))
    assert parity in whole


@pytest.mark.parametrize("seed", range(6))
def test_the_top_of_each_range_is_met_in_16_bits(seed):
    types = [torch.float32, torch.float64, torch.bfloat16]
    sizes = {"rows": range(1, 10**6 + 1), "cols": range(1, 10**6 + 1), "dtype": types}
    _, calls = judged(sizes, seed=seed)
    for name in ("rows", "cols"):
        assert torch.bfloat16 in {each["dtype"] for each in calls if each[name] == 10**6}

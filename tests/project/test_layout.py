"""`impl` keeps its parts in folders."""

from pathlib import Path

ROOT = Path(__file__).parents[2]


def test_impl_has_at_most_four_loose_files():
    assert len([path for path in ROOT.glob("impl/*") if path.is_file()]) <= 4

"""`impl` is only the first subject, and stays small."""

from pathlib import Path

ROOT = Path(__file__).parents[1]


def lines_in(folder):
    return sum(len(path.read_bytes().splitlines()) for path in ROOT.glob(f"{folder}/**/*.py"))


def test_impl_is_under_its_ceiling_and_smaller_than_its_judge():
    assert lines_in("impl") < min(7100, lines_in("properties"))


def test_impl_has_at_most_four_loose_files():
    assert len([path for path in ROOT.glob("impl/*") if path.is_file()]) <= 4

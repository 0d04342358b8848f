"""The golden files keep outside truth apart from our own conventions."""

import pytest

from roofproof.golden.data import FOLDER, document
from roofproof.request import all_laws

FILES = sorted(
    str(p.relative_to(FOLDER)) for kind in ("json", "toml") for p in FOLDER.glob(f"*/*.{kind}")
)


@pytest.mark.parametrize("file", FILES)
def test_every_row_has_a_source(file):
    for name, section in document(file).items():
        rows = section.values() if isinstance(section, dict) else section
        assert all(row.get("source") for row in rows), name


def test_every_vector_is_listed():
    listed = {row["id"] for row in document("attention/vectors.json")["vectors"]}
    assert listed == {path.stem for path in FOLDER.glob("attention/*.safetensors")}


def test_pins_of_our_own_conventions_are_kept_apart():
    for law in all_laws().values():
        if ".golden." in law.declared_as:
            assert (law.authority == "convention") == (".conventions." in law.declared_as), law.name

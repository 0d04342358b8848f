"""Every patch is in one place, mends what its probe finds, and can be undone."""

import importlib
import pkgutil
import re
import sys
from pathlib import Path
from unittest import mock

import pytest

from roofproof import compat
from roofproof.compat import versions
from roofproof.compat.patch import PATCHES, Patch, applied

for module in pkgutil.iter_modules(compat.__path__):
    importlib.import_module(f"roofproof.compat.{module.name}")

ROOT = Path(__file__).parents[1]


@pytest.mark.parametrize("patch", PATCHES, ids=lambda patch: patch.name)
def test_a_patch_mends_its_problem_until_it_is_undone(patch):
    if not patch.problem_is_present():
        pytest.skip(f"{patch.name}: this version of {patch.library} does not need it")
    prerequisites = [p for p in PATCHES[: PATCHES.index(patch)] if p.library == patch.library]
    with applied(*prerequisites):
        assert patch.problem_is_present()
        with pytest.raises(ZeroDivisionError), patch.applied():  # noqa: PT012
            with patch.applied():
                pass
            assert not patch.problem_is_present()
            raise ZeroDivisionError
        assert patch.problem_is_present()


def test_nothing_else_patches_a_library():
    patching = re.compile(
        r"mock\.patch(?!\.dict\(os\.environ)|setattr\(|sys\.modules\[|set_verbosity"
    )
    shipped = (
        p
        for f in ("spec", "impl", "properties", "golden", "gpu_tests")
        for p in ROOT.glob(f"{f}/**/*.py")
    )
    found = {path.name for path in shipped if patching.search(path.read_text(encoding="utf-8"))}
    # These change only a model or a module that they made themselves.
    assert found == {"models.py", "muse_spark.py", "references.py", "training_step.py"}


def test_a_patch_that_no_longer_fits_is_left_out_and_reported(monkeypatch):
    def outdated():
        yield mock.patch.object(sys, "ps1", "patched", create=True)
        yield mock.patch.object(sys, "a_private_name", None)

    patch = Patch("triton", lambda: True, outdated)
    monkeypatch.setattr(versions, "PATCHES", [patch])
    with patch.applied():
        assert getattr(sys, "ps1", None) != "patched"
    assert "outdated does not fit this version of triton" in versions.compatibility_warnings()[-1]


def test_an_untested_version_gets_a_warning_and_still_runs(shell, tmp_path):
    (tmp_path / "triton-9.1.0.dist-info").mkdir()
    (tmp_path / "triton-9.1.0.dist-info/METADATA").write_text("Name: triton\nVersion: 9.1.0\n")
    result = shell("check", "--calculator", "exact", "--law", "weight_bytes_rise_with_bits")
    assert result.status == 0
    assert "Warning: triton 9.1 is outside the tested range, 3.6 to" in result.out

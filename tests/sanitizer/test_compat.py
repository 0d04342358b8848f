"""Every patch is in one place, fixes what its probe finds, and can be undone."""

import importlib
import pkgutil
import re
import sys
from pathlib import Path
from unittest import mock

import numpy as np
import pytest
import torch
import triton.language as tl
from triton.runtime import interpreter

from roofproof import compat, sanitizer
from roofproof.compat import fitting, torch_autocast, versions
from roofproof.compat.patch import PATCHES, Patch, applied
from roofproof.sanitizer.devices import interpreter_is_on
from roofproof.sanitizer.fitting import try_the_patches
from roofproof.sanitizer.interpreter.access import watched_accesses
from roofproof.sanitizer.watcher import Watcher, watched_by
from tests.faults.trying import outcomes

for package in (compat, sanitizer):
    for module in pkgutil.walk_packages(package.__path__, f"{package.__name__}."):
        importlib.import_module(module.name)

ROOT = Path(__file__).parents[2]


@pytest.mark.parametrize("patch", [p for p in PATCHES if p.probe], ids=lambda patch: patch.name)
def test_a_patch_fixes_its_problem_until_it_is_undone(patch):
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
        r"mock\.patch(?!\.dict\(os\.environ)|setattr\(|sys\.modules\[.*\] =|set_verbosity"
    )
    shipped = (
        p
        for f in ("spec", "impl", "properties", "golden", "gpu_tests")
        for p in ROOT.glob(f"{f}/**/*.py")
    )
    found = {path.name for path in shipped if patching.search(path.read_text(encoding="utf-8"))}
    # These change only a model or a module that they made themselves.
    assert found == {"models.py", "muse_spark.py", "training_step.py"}


def test_a_patch_that_no_longer_fits_is_undone_and_ends_the_run():
    def outdated():
        yield mock.patch.object(sys, "ps1", "patched", create=True)
        yield mock.patch.object(sys, "a_private_name", None)

    patch = Patch("triton", lambda: True, outdated)
    with pytest.raises(versions.MisfitError, match="the patch outdated failed"), patch.applied():
        pass
    assert getattr(sys, "ps1", None) != "patched"


def test_a_load_is_watched_whatever_hints_triton_gives_it():
    def create_masked_load(builder, ptrs, mask, other, a_new_hint, is_volatile, another=None):
        return a_new_hint, another

    class Listener(Watcher):
        def access(self, access):
            polls.append(access.may_poll)
            return super().access(access)

    polls, builder = [], interpreter.InterpreterBuilder
    pointer = interpreter.TensorHandle(np.zeros(1, np.uint64), tl.pointer_type(tl.int32))
    operands = pointer, interpreter.TensorHandle(np.ones(1, bool), tl.int1), None
    with (
        mock.patch.object(builder, "create_masked_load", create_masked_load),
        watched_accesses.applied(),
        watched_by(Listener()),
    ):
        load = builder().create_masked_load
        assert load(*operands, "hint", True, "more") == ("hint", "more")
        assert load(*operands, is_volatile=False, a_new_hint="hint") == ("hint", None)
    assert polls == [True, False]


BREAK_TRITON_IN_A_WORKER = """
import os
if "ROOFPROOF_WORKER" in os.environ:
    from triton.runtime import interpreter
    del interpreter._patch_lang_tensor, interpreter.ASTTransformer
"""


def test_a_triton_that_no_longer_fits_gives_one_error_at_the_start(shell, tmp_path):
    (tmp_path / "sitecustomize.py").write_text(BREAK_TRITON_IN_A_WORKER)
    result = shell("check", "--device=cpu", "--jobs=1", PYTHONPATH=str(tmp_path))
    result.assert_refused("patches do not fit this triton", "pip install 'triton>=3.6,<")


@pytest.mark.skipif(not interpreter_is_on(), reason="Triton compiles for a GPU here")
@pytest.mark.parametrize(
    ("method", "changed"),
    [
        ("create_atomic_cas", lambda self, pointer, old, new, order, scope: old),
        ("create_store", lambda self, *_: None),
    ],
    ids=["an option is renamed", "a store is not seen"],
)
def test_the_trial_kernel_notices_a_change_to_triton(monkeypatch, method, changed):
    try_the_patches.__wrapped__()
    monkeypatch.setattr(interpreter.InterpreterBuilder, method, changed)
    with pytest.raises(versions.MisfitError, match=r"do not fit this triton.*'triton>=3\.6,<"):
        try_the_patches.__wrapped__()


def pretend_installed(monkeypatch, library, version):
    usual = versions.installed
    monkeypatch.setattr(
        versions, "installed", lambda name: version if name == library else usual(name)
    )


def test_a_torch_that_no_longer_fits_is_refused_before_any_law(monkeypatch):
    pretend_installed(monkeypatch, "torch", (9, 1))
    monkeypatch.delattr(torch._C, "_dispatch_get_registrations_for_dispatch_key")
    torch_autocast._differences.cache_clear()
    fitting.require_frameworks_to_fit.cache_clear()
    with pytest.raises(versions.MisfitError, match=r"this torch 9\.1.*autocast_as_on_cuda"):
        next(outcomes("calculator", "never_imported", laws=["weight_bytes_rise_with_bits"]))


def test_every_patch_to_a_framework_passes_its_trial(monkeypatch):
    monkeypatch.setattr(fitting, "is_tested", lambda library: False)
    usual = Patch.require_to_work
    with mock.patch.object(Patch, "require_to_work", autospec=True, side_effect=usual) as tried:
        fitting.require_frameworks_to_fit.__wrapped__()
    assert {call.args[0].library for call in tried.call_args_list} == {"torch", "transformers"}


def test_an_untested_version_gets_a_warning_and_still_runs(shell, tmp_path):
    (tmp_path / "triton-9.1.0.dist-info").mkdir()
    (tmp_path / "triton-9.1.0.dist-info/METADATA").write_text("Name: triton\nVersion: 9.1.0\n")
    result = shell("check", "--calculator", "exact", "--law", "weight_bytes_rise_with_bits")
    assert result.status == 0
    assert "Warning: triton 9.1 is outside the tested range, 3.6 to" in result.out

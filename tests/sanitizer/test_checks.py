"""Checks compose on one tracer, and each finding says where it is."""

from pathlib import Path

import pytest
import torch
import triton
import triton.language as tl

from roofproof.sanitizer.checks.bounds import AccessesOutsideViews, WildAccesses
from roofproof.sanitizer.checks.counts import Counts, Sample
from roofproof.sanitizer.checks.offsets import WrappedOffsets
from roofproof.sanitizer.checks.races import Races
from roofproof.sanitizer.checks.scratch import UnwrittenReads
from roofproof.sanitizer.devices import faithful_to_a_gpu, interpreter_is_on
from roofproof.sanitizer.schedules import Backward
from roofproof.sanitizer.tracer import checking

pytestmark = pytest.mark.skipif(not interpreter_is_on(), reason="Triton compiles for a GPU here")


@pytest.fixture(autouse=True)
def patched():
    with faithful_to_a_gpu("cpu"):
        yield


@triton.jit
def faulty(view, scratch, shared):
    program = tl.program_id(0)
    tl.load(view + 4 + program)  # outside the view
    tl.load(view - 3)  # wild read
    tl.store(view + 8, 1.0)  # wild write
    tl.load(scratch + 2)  # unwritten read
    seen = tl.load(shared + 1)  # race
    tl.store(shared + 1, seen + 1)
    offset = (program + 2**16) * 2**16 - program * 2**16  # wrapped offset
    tl.load(view + offset)


def launch_faulty():
    faulty[(2,)](torch.zeros(8)[:4], torch.empty(4), torch.zeros(2))


def every_check():
    return [WildAccesses(), AccessesOutsideViews(), UnwrittenReads(), Races(), WrappedOffsets()]


def findings(checks):
    return [finding for check in checks for finding in check.findings]


def test_one_launch_gives_each_finding_once_with_its_place():
    checks = every_check()
    with checking(*checks):
        launch_faulty()
    found = findings(checks)
    assert [(each.kind, each.tensor, each.element, each.program) for each in found] == [
        ("wild read", "view", -3, (0, 0, 0)),
        ("wild write", "view", 8, (0, 0, 0)),
        ("outside the view", "view", 4, (0, 0, 0)),
        ("unwritten read", "scratch", 2, (0, 0, 0)),
        ("race", "shared", 1, (1, 0, 0)),
        ("wrapped offset", "view", None, (0, 0, 0)),
    ]
    lines = Path(__file__).read_text(encoding="utf-8").splitlines()
    for each in found:
        assert (each.kernel, each.file) == ("faulty", __file__)
        assert lines[each.line - 1].endswith(f"# {each.kind}")
        assert str(each) == f"test_checks.py:{each.line}: {each.message}"


@pytest.mark.parametrize("outer", range(1, 5))
def test_nested_checks_find_what_each_finds_alone(outer):
    alone, nested = every_check(), every_check()
    for check in alone:
        with checking(check):
            launch_faulty()
    with checking(*nested[:outer]), checking(*nested[outer:]):
        launch_faulty()
    assert findings(nested) == findings(alone) != []


def test_an_inner_check_stops_with_its_block_and_keeps_the_outer_schedule():
    outer, inner = Counts(Sample([], [])), AccessesOutsideViews()
    with checking(outer, schedule=Backward()):
        with checking(inner, outer):
            launch_faulty()
        faulty[(1,)](torch.zeros(8)[:1], torch.zeros(4), torch.zeros(2))
    assert [each.program for each in inner.findings] == [(1, 0, 0)]
    # Five of a program's accesses, of four bytes each, stay in their allocations.
    assert [(each.programs, each.bytes) for each in outer.triton] == [(2, 40), (1, 20)]


@triton.jit
def store_pointer(table, target):
    tl.store(table, target.to(tl.int64))


@triton.jit
def store_through(table, index):
    tl.store(tl.load(table).to(tl.pointer_type(tl.float32)) + index, 1.0)


def test_a_pointer_that_went_through_memory_is_still_held_to_its_tensor():
    table, target, wild = torch.zeros(1, dtype=torch.int64), torch.zeros(2), WildAccesses()
    with checking():
        store_pointer[(1,)](table, target)
        with checking(wild):
            store_through[(1,)](table, 1)
            store_through[(1,)](table, 2)
    assert target.tolist() == [0, 1]
    assert [(each.kernel, each.tensor, each.element) for each in wild.findings] == [
        ("store_through", "target", 2)
    ]

"""A small launch tells the size at which an offset wraps, and a large one bears it out."""

import pytest
import torch
import triton
import triton.language as tl

from tests.sanitizing.conftest import faults


@triton.jit
def copy_rows(x, rows, columns, how: tl.constexpr):
    program, column = tl.program_id(0), tl.arange(0, 64)
    if how == "narrow":
        start = program * columns
    elif how == "widened too late":
        start = (program * columns).to(tl.int64)
    elif how == "wide":
        start = program.to(tl.int64) * columns
    elif how == "narrowed again":
        start = (program.to(tl.int64) * columns).to(tl.int32)
    elif how == "pairs":
        start = (program * (columns // 2)).to(tl.int64) * 2
    elif how == "loaded":
        start = tl.load(rows + program) * columns
    elif how == "column tiles":
        start = program.to(tl.int64) * columns + tl.program_id(1) * 16
        column = tl.where(column < 8, column, 0)
    tl.load(x + start + column, mask=column < columns)


def limits(observed):
    return [each.wraps_past for each in observed.findings.values() if each.wraps_past]


@pytest.mark.parametrize(
    ("how", "limit"),
    [
        ("narrow", 2**31),
        ("widened too late", 2**31),
        ("narrowed again", 2**31),
        ("loaded", 2**31),
        ("pairs", 2**32),
        ("wide", None),
        ("column tiles", None),
    ],
)
def test_the_limit_is_where_a_large_launch_starts_to_wrap(observe, how, limit):
    def launch(rows, columns):
        x = torch.empty(rows, columns, device="cuda", dtype=torch.int8)
        copy_rows[(rows, 2)](x, torch.arange(rows, device="cuda").int(), columns, how)

    assert limits(observe(launch, 6, 40)) == ([limit] if limit else [])
    rows = (limit or 2**33) // 2**20
    assert not faults(observe(lambda: launch(rows, 2**20), budget=0.01))
    wraps = faults(observe(lambda: launch(rows + 1, 2**20), budget=0.01))
    assert wraps == ({("wrapped offset", "x")} if limit else set())


@triton.jit
def copy_elements(x, scales, n, columns: tl.constexpr, how: tl.constexpr):
    program = tl.program_id(0).to(tl.int64) if how == "wide" else tl.program_id(0)
    at = program * 4096 + tl.arange(0, 4096)
    row = at >> (columns.bit_length() - 1) if how == "shifted" else at // columns
    tl.load(x + row.to(tl.int64) * columns + at % columns, mask=at < n)
    tl.load(scales + row, mask=at < n)


@pytest.mark.parametrize("how", ["divided", "shifted", "wide"])
def test_a_flat_index_has_a_limit_though_its_row_is_widened(observe, how):
    def launch(rows, columns):
        x = torch.empty(rows, columns, device="cuda", dtype=torch.int8)
        grid = (triton.cdiv(x.numel(), 4096),)
        copy_elements[grid](x, torch.zeros(rows, device="cuda"), x.numel(), columns, how)

    assert limits(observe(launch, 6, 32)) == ([] if how == "wide" else [2**31])
    assert not faults(observe(launch, 2**11, 2**20, budget=0.01))
    assert bool(faults(observe(launch, 2**11 + 1, 2**20, budget=0.01))) == (how != "wide")


@triton.jit
def copy_tiles(x, rows, columns, how: tl.constexpr):
    row, column = tl.arange(0, 8)[:, None], tl.arange(0, 64)[None, :]
    first = tl.program_id(0) * 8
    mask = (first + row < rows) & (column < columns)
    if how == "narrow":
        tl.load(x + (first + row) * columns + column, mask=mask)
    elif how == "wide start":
        tl.load(x + first.to(tl.int64) * columns + row * columns + column, mask=mask)
    else:
        tl.load(x + (first + row).to(tl.int64) * columns + column, mask=mask)


@pytest.mark.parametrize("rows", [6, 20])
@pytest.mark.parametrize("how", ["narrow", "wide start", "wide"])
def test_a_tile_of_rows_has_a_limit_only_if_its_place_is_narrow(observe, how, rows):
    def launch():
        copy_tiles[(triton.cdiv(rows, 8),)](torch.zeros(rows, 40, device="cuda"), rows, 40, how)

    assert limits(observe(launch)) == ([2**31] if how == "narrow" else [])


@triton.jit
def walk_rows(x, rows, columns, how: tl.constexpr):
    column = tl.arange(0, 64)
    at = column.to(tl.int64) if how == "wide" else column
    for row in range(rows):
        if how == "within a row":
            tl.load(x + row.to(tl.int64) * columns + at, mask=at < columns)
        else:
            tl.load(x + at, mask=column < columns)
        at += 1 if how == "within a row" else columns


@pytest.mark.parametrize("how", ["narrow", "wide", "within a row"])
def test_an_offset_that_a_loop_adds_to_has_a_limit(observe, how):
    def launch(rows, columns):
        x = torch.empty(rows, columns, device="cuda", dtype=torch.int8)
        walk_rows[(1,)](x, rows, columns, how)

    assert limits(observe(launch, 6, 40)) == ([2**31] if how == "narrow" else [])
    assert not faults(observe(launch, 4, 2**29))
    wraps = faults(observe(launch, 5, 2**29))
    assert wraps == ({("wrapped offset", "x")} if how == "narrow" else set())


@triton.jit
def copy_a_matrix(x):
    row = tl.program_id(1) * 8 + tl.arange(0, 8)[:, None]
    tl.load(x + tl.program_id(0).to(tl.int64) * 64 + row * 8 + tl.arange(0, 8)[None, :])


@pytest.mark.parametrize("batch", [1, 3])
def test_an_offset_within_one_matrix_of_a_batch_has_no_limit(observe, batch):
    observed = observe(lambda: copy_a_matrix[(batch, 1)](torch.zeros(batch, 8, 8, device="cuda")))
    assert (observed.launches.total(), limits(observed)) == (1, [])


@triton.jit
def read_tiles(x, row_stride, column_stride):
    rows, columns = tl.program_id(0) * 2 + tl.arange(0, 2), tl.arange(0, 4)
    tl.load(x + rows[:, None] * row_stride + columns[None, :] * column_stride)


def test_a_columns_term_does_not_hide_the_rows_on_its_line(observe):
    def launch():
        x = torch.zeros(6, 4, device="cuda", dtype=torch.int8)
        read_tiles[(3,)](x, *x.stride())

    assert limits(observe(launch)) == [2**31]

"""Copies tiles of the cache to shared memory, `STAGES` of them ahead.

Each tile's copy also brings the page numbers of the tile `STAGES` later, so that no thread ever
waits for a load of its own.
"""

from typing import Any, NamedTuple

from triton.experimental import gluon
from triton.experimental.gluon import language as gl
from triton.experimental.gluon.language.nvidia.ampere import async_copy

from roofproof.impl.attention.hopper.layouts import COPIED, LINE, PAGES, SIZE, TOKENS


class Source(NamedTuple):
    k: Any
    v: Any
    table: Any  # the request's row of the page table
    stop: Any  # the position at which the split ends


class Buffers(NamedTuple):
    k: Any
    v: Any
    pages: Any


@gluon.jit
def load_pages(source: "Source", first: gl.tensor, V: gl.constexpr) -> gl.tensor:
    position = first + gl.arange(0, SIZE, TOKENS)
    listed = source.table + position.to(gl.uint32) // V.page_size
    return gl.load(listed, position < source.stop, 0, volatile=True)  # so that none is put off


@gluon.jit
def copy_tile(
    buffers: "Buffers",
    stage: gl.tensor,
    source: "Source",
    first: gl.tensor,
    pages: gl.tensor,
    V: gl.constexpr,
) -> None:
    """Tokens past the end become zeros."""
    position = first + gl.arange(0, SIZE, TOKENS)
    entry = pages.to(gl.int64) * V.page_size + position.to(gl.uint32) % V.page_size
    in_line = gl.arange(0, LINE, gl.SliceLayout(0, COPIED))
    at = entry[:, None] * (V.kv_heads * SIZE) + in_line[None, :]
    exists = (position < source.stop)[:, None]
    async_copy.async_copy_global_to_shared(buffers.k.index(stage), source.k + at, exists)
    async_copy.async_copy_global_to_shared(buffers.v.index(stage), source.v + at, exists)

    later = first + buffers.k.shape[0] * SIZE + gl.arange(0, SIZE, PAGES)
    listed = source.table + later.to(gl.uint32) // V.page_size
    async_copy.async_copy_global_to_shared(buffers.pages.index(stage), listed, later < source.stop)
    async_copy.commit_group()

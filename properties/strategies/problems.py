"""A workload's tensors: first each request's own, which a law may edit, and then in pages."""

import math
from typing import Literal, NamedTuple

import torch
from torch import Tensor

from roofproof.properties.strategies.ragged import Workload
from roofproof.sanitizer.torch_memory import untouched
from roofproof.spec.attention.problem import FORMATS, Problem, as_bits, copy_problem, rounded_to
from roofproof.spec.attention.supports import EIGHT_BIT

TABLE_TOKENS = 256
"""A page table has room for a multiple of this. Engines round theirs up too, and their kernels
rely on it to look up a whole tile with no mask."""
PRODUCTION_POOL = 2**32  # elements
_ELEMENTS_AT_ONCE = 2**26

Unused = Literal["anything", "zero", "nan"]


class Dense(NamedTuple):
    """One request in fp32, by position. The keys and values are as they are after scaling."""

    q: Tensor
    keys: Tensor
    values: Tensor


class Contents(NamedTuple):
    workload: Workload  # the requests' own sizes count, and not its `q_lens` and `lengths`
    requests: list[Dense]
    alibi_slopes: Tensor | None
    sinks: Tensor | None
    random: torch.Generator

    def normal(self, *sizes: int) -> Tensor:
        return torch.randn(sizes, generator=self.random)


def random_contents(workload: Workload) -> Contents:
    """ALiBi's slopes run from steep to barely felt, and a sink takes about half of the weight."""
    w, random = workload, torch.Generator().manual_seed(workload.seed)
    contents = Contents(w, [], None, None, random)
    for new, length in zip(w.q_lens, w.lengths, strict=True):
        q = contents.normal(new, w.heads, w.key_size) * (w.spread / w.sm_factor)
        entries = (contents.normal(length, w.kv_heads, n) for n in (w.key_size, w.value_size))
        contents.requests.append(Dense(q, *entries))
    slopes = torch.logspace(math.log2(2 / max(w.span, 4)), -1, w.heads, base=2)
    slopes = slopes[torch.randperm(w.heads, generator=random)]
    spread = min(w.spread, w.softcap or w.spread)
    felt = (1 / slopes).clamp(max=w.span) if w.alibi else torch.tensor(w.span)
    usual_lse = felt.log() + (spread * (2 * felt.log()).sqrt() / 2).clamp(max=spread**2 / 2)
    sinks = usual_lse + contents.normal(w.heads)
    return contents._replace(
        alibi_slopes=slopes if w.alibi else None, sinks=sinks if w.sinks else None
    )


def with_common_prefix(contents: Contents) -> Contents:
    """Copies the first tokens of the request with the most cached into the others."""
    donor = max(contents.requests, key=_cached)
    for request in contents.requests if contents.workload.shared_prefix else ():
        common = min(contents.workload.shared_prefix, _cached(request))
        request.keys[:common], request.values[:common] = donor.keys[:common], donor.values[:common]
    return contents


def _cached(request: Dense) -> int:
    return max(0, len(request.keys) - len(request.q))


def paged(
    contents: Contents,
    unused: Unused,
    *,
    device: str = "cpu",
    frees_the_past: bool = False,
    unused_key: Tensor | None = None,
) -> Problem:
    """The pages are shuffled. An entry of the table that no request needs names a spare page.

    With `frees_the_past`, a row behind every query's window counts as unused too. With
    `unused_key`, every unused row of the keys holds that.
    """
    w, requests = contents.workload, contents.requests
    random = torch.Generator().manual_seed(w.seed)
    table, spare, pages = _page_table(contents, random)
    is_used = torch.zeros(pages, w.page_size, dtype=torch.bool)
    pools = [
        torch.randn(pages, w.page_size, w.kv_heads, size, generator=random)
        for size in (w.key_size, w.value_size)
    ]
    for row, request in zip(table, requests, strict=True):
        first = max(0, _cached(request) - w.window + 1) if frees_the_past and w.window else 0
        positions = torch.arange(first, len(request.keys))
        places = row[positions // w.page_size], positions % w.page_size
        pools[0][places], pools[1][places] = request.keys[first:], request.values[first:]
        is_used[places], row[: first // w.page_size] = True, spare
    if unused_key is not None:
        pools[0][~is_used] = unused_key
    if w.layout == "latent":
        pools[0][..., : w.value_size] = pools[1]
    for pool in pools if unused != "anything" else ():
        pool[~is_used] = torch.nan if unused == "nan" else 0
    scaled = zip(pools, (w.k_scale, w.v_scale), strict=True)
    caches = [rounded_to(pool / scale, FORMATS[w.cache]) for pool, scale in scaled]
    q = torch.cat([each.q for each in requests]).to(_query_dtype(w))
    sizes = [len(each.q) for each in requests], [len(each.keys) for each in requests]
    return copy_problem(_problem(contents, q, caches, table.int(), *sizes), device)


def _page_table(contents: Contents, random: torch.Generator) -> tuple[Tensor, int, int]:
    """The table, the spare page, and the number of pages in the pool."""
    w, lengths = contents.workload, [len(each.keys) for each in contents.requests]
    counts = [-(-length // w.page_size) for length in lengths]
    order = torch.randperm(sum(counts) + 1, generator=random)
    # A full page of the longest request ends the pool, so that a read past a row leaves the pool.
    longest = lengths.index(max(lengths))
    full = sum(counts[:longest]) + max(0, max(lengths) // w.page_size - 1)
    order[order.argmax()], order[full] = int(order[full]), sum(counts)
    *own_pages, spare = order.split([*counts, 1])
    tokens = -(-(max(lengths) + w.room) // TABLE_TOKENS) * TABLE_TOKENS
    table = spare.repeat(len(counts), -(-tokens // w.page_size))
    donor = max(range(len(counts)), key=lambda n: _cached(contents.requests[n]))
    for row, own, request in zip(table, own_pages, contents.requests, strict=True):
        row[: len(own)] = own
        shared = min(w.shared_prefix, _cached(request)) // w.page_size
        theirs, tokens = contents.requests[donor], shared * w.page_size
        if shared and all(request[n][:tokens].equal(theirs[n][:tokens]) for n in (1, 2)):
            row[:shared] = own_pages[donor][:shared]
    return table, int(spare), len(order)


def _query_dtype(workload: Workload) -> torch.dtype:
    return torch.float16 if workload.cache == "fp16" else torch.bfloat16


def _problem(
    contents: Contents,
    q: Tensor,
    caches: list[Tensor],
    table: Tensor,
    q_lens: list[int],
    lengths: list[int],
) -> Problem:
    w, is_scaled = contents.workload, contents.workload.cache in EIGHT_BIT
    return Problem(
        q,
        caches[0],
        caches[1],
        table,
        torch.tensor(lengths, dtype=torch.int32),
        torch.tensor([0, *q_lens]).cumsum(0).int(),
        sm_scale=w.sm_scale,
        k_scale=torch.tensor(w.k_scale) if is_scaled else None,
        v_scale=torch.tensor(w.v_scale) if is_scaled else None,
        window=w.window,
        softcap=w.softcap,
        alibi_slopes=contents.alibi_slopes,
        sinks=contents.sinks,
        layout=w.layout,
    )


def _untouched_caches(w: Workload, pages: int, device: str = "cpu") -> list[Tensor]:
    entry, dtype = (pages, w.page_size, w.kv_heads), FORMATS[w.cache]
    keys = untouched((*entry, w.key_size), dtype, device)
    if w.layout == "latent":
        return [keys, keys[..., : w.value_size]]
    return [keys, untouched((*entry, w.value_size), dtype, device)]


def with_far_pages(problem: Problem, workload: Workload, elements: int) -> Problem:
    """The same problem, with its pages past that many elements of contiguous pools."""
    smallest = (
        problem.k_cache if workload.layout == "latent" else min(problem[1:3], key=torch.numel)
    )
    first = -(-elements // smallest[0].numel())
    keys, values = _untouched_caches(workload, first + len(smallest), smallest.device.type)
    as_bits(keys)[first:] = as_bits(problem.k_cache)
    as_bits(values)[first:] = as_bits(problem.v_cache)
    return problem._replace(k_cache=keys, v_cache=values, page_table=problem.page_table + first)


def production_problem(workload: Workload) -> Problem:
    """Its indices are real, and its pages end a pool of production size. All else is zero."""
    w, (length,) = workload, {*workload.lengths}
    each, width = -(-length // w.page_size), -(-(length + w.room) // w.page_size)
    page = w.page_size * w.kv_heads * min(w.key_size, w.value_size)
    pages = max(-(-PRODUCTION_POOL // page), each * len(w.lengths))
    table = untouched((len(w.lengths), width), torch.int32)
    table[:, :each] = torch.arange(pages - each * len(w.lengths), pages).view(-1, each)
    q = untouched((sum(w.q_lens), w.heads, w.key_size), _query_dtype(w))
    options = random_contents(w._replace(q_lens=[1], lengths=[1]))
    return _problem(options, q, _untouched_caches(w, pages), table, w.q_lens, w.lengths)


def large_problem(workload: Workload, device: str) -> Problem:
    """For a benchmark: entries made on the device, in shuffled pages. Page 0 is the spare."""
    w, random = workload, torch.Generator(device).manual_seed(workload.seed)
    counts = torch.tensor([-(-length // w.page_size) for length in w.lengths])
    tokens = -(-(max(w.lengths) + w.room) // TABLE_TOKENS) * TABLE_TOKENS
    table = torch.zeros(len(counts), -(-tokens // w.page_size), dtype=torch.int32)
    pages = 1 + torch.randperm(int(counts.sum()), generator=torch.Generator().manual_seed(w.seed))
    table[torch.arange(table.shape[1]) < counts[:, None]] = pages.int()
    caches = []
    for size in (w.key_size, w.value_size):
        entry, dtype = (w.page_size, w.kv_heads, size), FORMATS[w.cache]
        cache = torch.empty(1 + len(pages), *entry, dtype=dtype, device=device)
        for part in cache.split(-(-_ELEMENTS_AT_ONCE // math.prod(entry))):
            part.copy_(torch.randn(part.shape, generator=random, device=device))
        as_bits(cache)[0] = 0
        for row, length in zip(table, w.lengths, strict=True):
            last, used = divmod(length - 1, w.page_size)
            as_bits(cache)[int(row[last]), used + 1 :] = 0
        caches.append(cache)
    q = torch.randn(sum(w.q_lens), w.heads, w.key_size, generator=random, device=device)
    options = random_contents(w._replace(q_lens=[1], lengths=[1]))
    problem = _problem(options, q.to(_query_dtype(w)), caches, table, w.q_lens, w.lengths)
    return copy_problem(problem, device)

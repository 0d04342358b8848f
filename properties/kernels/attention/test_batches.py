"""How requests, chunks, padding and successive calls bear on one another."""

import torch

from roofproof.contracts.attention_judging import (
    assert_same,
    between_two_runs,
    contents_for,
    only_rows,
    problem_for,
    where,
)
from roofproof.harness.declaring.law import law
from roofproof.harness.errors import require
from roofproof.harness.sampling.cases import cases
from roofproof.properties.kernels import relations
from roofproof.properties.kernels.attention.variations import ProblemVariations
from roofproof.properties.strategies.problems import Dense
from roofproof.properties.strategies.regimes import (
    SHORT,
    decode,
    drafts,
    mixed,
    ungrouped,
    workloads_of,
)
from roofproof.spec.attention.problem import Attended

MATHEMATICS = {"authority": "mathematics", "effort": "few examples"}
CUTS = cases([n / 10 for n in range(1, 10)])


@law(**MATHEMATICS, workload=workloads_of(mixed, decode, never=["shared_pages"]), examples=4)
def test_requests_are_independent(attention, workload):
    """A request's output does not depend on the other requests in its batch."""
    relations.assert_requests_are_independent(ProblemVariations(attention, workload))


@law(
    **MATHEMATICS,
    needs="empty_requests",
    workload=workloads_of(*SHORT, ungrouped, never=["empty_requests"]),
    examples=6,
)
def test_padding_is_harmless(attention, workload):
    """A request of length 0, with one query or none, has a finite output and changes no other."""
    contents = contents_for(attention, workload)
    q, keys, values = contents.requests[0]
    fewest = attention.supports.min_q_len
    one, none = (Dense(q[:count], keys[:0], values[:0]) for count in (1, fewest))
    requests = [none, *contents.requests[:1], one, none, *contents.requests[1:], one, one, none]
    problem = problem_for(attention, contents)
    padded = problem_for(attention, contents._replace(requests=requests))
    before, got, live = attention(problem), attention(padded), padded.live_rows()
    how, bound = "with empty requests added", between_two_runs(attention, problem)
    assert_same(problem, only_rows(got, live), before, how, bound)
    not_finite = (~got.out.isfinite().all(-1)).nonzero()
    assert not len(not_finite), (
        f"with kv_lens={padded.kv_lens.tolist()}, the output of an empty request is not finite, "
        f"at {where(padded, *not_finite[0].tolist())}"
    )


@law(
    **MATHEMATICS,
    needs="prefill",
    workload=workloads_of(mixed, drafts, never=["empty_requests"]),
    cut=CUTS,
    examples=4,
)
def test_a_prefill_in_chunks_equals_it_whole(attention, workload, cut):
    """A request's new tokens give the same output in two calls as in one."""
    require(max(workload["q_lens"]) > 1, "no request has several new tokens")
    contents, earlier, later, is_earlier = contents_for(attention, workload), [], [], []
    for q, keys, values in contents.requests:
        first = min(len(q) - 1, max(1, int(cut * len(q))))
        length = len(keys) - len(q) + first
        if first:
            earlier.append(Dense(q[:first], keys[:length], values[:length]))
        later.append(Dense(q[first:], keys, values))
        is_earlier += [row < first for row in range(len(q))]
    whole = problem_for(attention, contents)
    before = attention(whole)
    chunks = (problem_for(attention, contents._replace(requests=r)) for r in (earlier, later))
    order = torch.tensor(is_earlier).argsort(descending=True, stable=True).argsort()
    joined = (
        None if first is None else torch.cat([first, second])[order]
        for first, second in zip(*map(attention, chunks), strict=True)
    )
    bound = between_two_runs(attention, whole)
    assert_same(whole, Attended(*joined), before, "in two chunks", bound)


@law(
    **MATHEMATICS,
    needs="lse",
    workload=workloads_of(decode, ungrouped, never=["empty_requests", "shared_pages"]),
    cut=CUTS,
    examples=4,
)
def test_halves_merge_by_their_lse(attention, workload, cut):
    """Attending to two parts of the keys, and merging the results by their log-sum-exps, equals
    attending to all the keys."""
    lengths, window = [n + 1 for n in workload["lengths"]], workload["window"]
    changes = {"q_lens": [1] * len(lengths), "lengths": lengths, "window": window and window + 1}
    contents, older, newer = contents_for(attention, workload | changes), [], []
    for q, keys, values in contents.requests:
        span = min(len(keys), contents.workload.span)
        last = max(1, int(cut * span))
        older.append(Dense(q, keys[-span:-last], values[-span:-last]))
        newer.append(Dense(q, keys[-last:], values[-last:]))
    whole = problem_for(attention, contents)
    before = attention(whole)
    old = attention(problem_for(attention, contents._replace(requests=older, sinks=None)))
    new = attention(problem_for(attention, contents._replace(requests=newer)))
    old_lse = old.lse
    if whole.alibi_slopes is not None:  # the older keys are further from the query than they seemed
        further = whole.alibi_slopes.new_tensor([len(each.keys) for each in newer])
        old_lse = old_lse - further[:, None] * whole.alibi_slopes
    lse = old_lse.logaddexp(new.lse)
    out = (old_lse - lse).exp()[..., None] * old.out + (new.lse - lse).exp()[..., None] * new.out
    bound = between_two_runs(attention, whole)
    assert_same(whole, Attended(out, lse), before, "merged from two parts", bound)


@law(**MATHEMATICS, workload=workloads_of(mixed, decode, never=["shared_pages"]), examples=3)
def test_no_state_is_kept_between_calls(attention, workload):
    """Refilling the same tensors gives the same output as new ones with those contents, and
    restoring them gives the first output again."""
    relations.assert_no_state_is_kept(ProblemVariations(attention, workload))

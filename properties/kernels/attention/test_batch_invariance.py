"""For a kernel that declares it: a request's bits do not depend on its batch."""

import torch

from roofproof.contracts.attention_judging import contents_for, only_rows, problem_for
from roofproof.harness.declaring.law import law
from roofproof.harness.sampling.cases import ranked
from roofproof.properties.strategies.problems import random_contents
from roofproof.properties.strategies.published import long_plain_decode
from roofproof.properties.strategies.regimes import lone_decode, lone_prefill, workloads_of
from roofproof.sanitizer.devices import sums_in_any_order
from roofproof.spec.attention.problem import as_bits

# Kernels plan their splits and tiles by the batch's size, its longest request and its queries.
# Each neighbour is its new tokens and its length.
COMPANY = {
    "a prefill": [(70, 90)],
    "a few decodes": [(1, 33), (1, 300), (1, 5)],
    "a longer request": [(1, 4500)],
    "a dozen decodes": [(1, 9)] * 12,
    "sixty decodes": [(1, 3)] * 60,
    "many decodes": [(1, 1 + n % 7) for n in range(300)],
    "drafts": [(4, 100), (4, 20)],
    "a very long request": [(1, 2**15 + 333)],
}
QUICK_COMPANY = list(COMPANY)[:-1]
LOUD = 64.0


def _a_plain_decode_in_each_company(attention):
    """A window or a long prefill keeps a kernel from splitting, and so from varying its splits."""
    long = long_plain_decode(attention.supports, attention.settings.seed)
    usual = long._replace(lengths=[2100], group=4)
    pairs = [(usual, name) for name in COMPANY] + [(long, "many decodes")]
    for group in (1, 32):  # each may have a path of its own
        pairs.append((usual._replace(group=group), "sixty decodes"))
    return [{"workload": decode._asdict(), "company": name} for decode, name in pairs]


@law(
    authority="convention",
    effort="few examples",
    needs="batch_invariant",
    workload=workloads_of(lone_decode, lone_prefill, never=["empty_requests", "shared_pages"]),
    company=ranked(*([name] for name in QUICK_COMPANY)),
    examples=14,
    for_the_subject=_a_plain_decode_in_each_company,
)
def test_batch_invariance_holds(attention, workload, company):
    """A request's output and log-sum-exp have the same bits alone and in any batch."""
    contents = contents_for(attention, workload)
    _make_the_values_cancel(contents)
    most = attention.supports.max_q_len
    q_lens = [min(new, most or new) for new, _ in COMPANY[company]]
    lengths = [length for _, length in COMPANY[company]]
    w = contents.workload
    others = random_contents(w._replace(q_lens=q_lens, lengths=lengths, seed=w.seed + 1)).requests
    for each in others:
        each.q.mul_(3)  # a kernel may scale its FP8 queries by the whole batch's
    place = (len(others) + 1) // 2
    batch = contents._replace(requests=[*others[:place], *contents.requests, *others[place:]])

    with sums_in_any_order(attention.settings.device):
        alone = attention(problem_for(attention, contents))
        together = attention(problem_for(attention, batch))
    first = sum(q_lens[:place])
    together = only_rows(together, torch.arange(first, first + sum(w.q_lens)))
    for name, want, got in zip(("outputs", "log-sum-exps"), alone, together, strict=True):
        changed = 0 if want is None else int((as_bits(want) != as_bits(got)).sum())
        assert not changed, (
            f"{changed:,} of the request's {want.numel():,} {name} change when {company} "
            f"{'joins' if len(others) == 1 else 'join'} its batch"
        )


def _make_the_values_cancel(contents):
    """Rounding to 16 bits hides nearly every change in the order of an fp32 sum. So each attended
    key gets a twin with the opposite value, and what is left in the output is that rounding."""
    w = contents.workload
    if w.layout == "latent":  # whose values are its keys
        return
    for q, keys, values in contents.requests:
        first, end = max(0, len(keys) - (w.window or len(keys))), len(keys) - len(q)
        pairs = max(0, end - first) // 2
        order = first + torch.randperm(2 * pairs, generator=contents.random)
        ones, twins = order[:pairs], order[pairs:]
        loud = LOUD * w.v_scale * values[ones]
        values.mul_(2**-20)
        keys[twins], values[ones], values[twins] = keys[ones], loud, -loud

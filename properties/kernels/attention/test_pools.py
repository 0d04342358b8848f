"""Where attention finds its keys and values, and what else it may find there."""

import torch

from roofproof.contracts.attention_judging import (
    assert_same,
    between_two_runs,
    contents_for,
    problem_for,
)
from roofproof.harness.declaring.law import law
from roofproof.harness.errors import LimitError, ViolationError, require
from roofproof.harness.sampling.cases import ranked
from roofproof.properties.strategies.problems import PRODUCTION_POOL, paged, with_far_pages
from roofproof.properties.strategies.regimes import (
    SHORT,
    decode,
    mixed,
    ungrouped,
    whole_tiles,
    workloads_of,
)
from roofproof.sanitizer.torch_memory import allocating_at_most
from roofproof.spec.attention.problem import STRIDED, as_bits, copy_problem

MATHEMATICS = {"authority": "mathematics", "effort": "few examples"}


@law(
    **MATHEMATICS,
    needs="poison",
    workload=workloads_of(*SHORT, ungrouped, whole_tiles),
    examples=10,
)
def test_poison_in_unused_rows_changes_nothing(attention, workload):
    """NaN in every unused row of the pool does not change the output."""
    contents = contents_for(attention, workload)
    clean = problem_for(attention, contents)
    poisoned = paged(contents, "nan", device=attention.settings.device)
    before = attention(clean)
    assert_same(clean, attention(poisoned), before, "with NaN in unused rows")


@law(
    **MATHEMATICS,
    needs=["poison", "window"],
    workload=workloads_of(*SHORT, ungrouped, always=["window"]),
    examples=8,
)
def test_poison_behind_the_window_changes_nothing(attention, workload):
    """NaN in the rows behind every query's window, which an engine may free, does not change the
    output."""
    contents, device = contents_for(attention, workload), attention.settings.device
    kept = paged(contents, "nan", device=device)
    freed = paged(contents, "nan", device=device, frees_the_past=True)
    before = attention(kept)
    assert_same(kept, attention(freed), before, "with NaN behind the window")


@law(**MATHEMATICS, workload=workloads_of(mixed, decode), examples=4)
def test_paging_changes_nothing(attention, workload):
    """Shuffling the pages within the pool does not change the output."""
    contents = contents_for(attention, workload)
    problem = problem_for(attention, contents)
    moved = problem_for(attention, _changed(contents, seed=workload["seed"] + 1))
    before = attention(problem)
    assert_same(problem, attention(moved), before, "with the pages moved")


@law(**MATHEMATICS, workload=workloads_of(mixed, decode, ungrouped, never=["strided"]), examples=3)
def test_paging_reaches_past_int32(attention, workload):
    """Moving the pages past element 2³² of the pool (2³¹ on a GPU) does not change the output."""
    contents, on_a_cpu = contents_for(attention, workload), attention.settings.device == "cpu"
    problem = problem_for(attention, contents)
    before = attention(problem)
    far = with_far_pages(problem, contents.workload, PRODUCTION_POOL // (1 if on_a_cpu else 2))
    try:
        with allocating_at_most(2**30 if on_a_cpu else 2**50):
            got = attention.in_place(far)
    except ViolationError as error:
        if "allocate" in str(error) or "MemoryError" in str(error):
            raise LimitError(
                f"{attention.name} copies the pool, so no large one is tried"
            ) from None
        raise
    assert_same(problem, got, before, "with the pages at the end of a large pool")


@law(
    **MATHEMATICS,
    needs="strided",
    workload=workloads_of(mixed, decode, ungrouped, mixed, never=["strided", "latent"]),
    layout=ranked(*([each] for each in STRIDED)),
    examples=6,
)
def test_strides_change_nothing(attention, workload, layout):
    """Caches with heads before tokens, or with keys and values interleaved, give the same output
    as contiguous ones."""
    require(workload["layout"] == "contiguous", "a latent cache has one layout")
    if layout == "heads_first":  # which is no different with pages of one token
        workload = workload | {"page_size": max(attention.supports.page_sizes)}
    contents = contents_for(attention, workload)
    problem = problem_for(attention, contents)
    before = attention(problem)
    got = attention(problem_for(attention, _changed(contents, layout=layout)))
    how = f"laid out as {layout}, in pages of {workload['page_size']}"
    assert_same(problem, got, before, how, between_two_runs(attention, problem))


@law(
    **MATHEMATICS,
    needs="shared_pages",
    workload=workloads_of(mixed, decode, always=["shared_pages"]),
    examples=4,
)
def test_shared_pages_equal_copies(attention, workload):
    """Requests that share the pages of a prefix get the same output as with copies of them."""
    pages = -(-workload["shared_prefix"] // workload["page_size"]) * workload["page_size"]
    lengths = [length and length + pages for length in workload["lengths"]]
    contents = contents_for(attention, workload | {"lengths": lengths, "shared_prefix": pages})
    copies = problem_for(attention, _changed(contents, shared_prefix=0))
    before, bound = attention(copies), between_two_runs(attention, copies)
    got = attention(problem_for(attention, contents))
    assert_same(copies, got, before, f"with {pages} more tokens in front, in shared pages", bound)


@law(
    authority="convention", effort="few examples", workload=workloads_of(mixed, decode), examples=4
)
def test_inputs_are_untouched(attention, workload):
    """The kernel changes none of its arguments."""
    problem = problem_for(attention, contents_for(attention, workload))
    before = copy_problem(problem)
    attention.in_place(problem)
    for name, given, old in zip(problem._fields, problem, before, strict=True):
        if isinstance(given, torch.Tensor):
            assert as_bits(given).equal(as_bits(old)), f"the kernel wrote to {name}"


def _changed(contents, **changes):
    return contents._replace(workload=contents.workload._replace(**changes))

"""Where attention finds its keys and values, and what else it may find there."""

from roofproof.contracts.attention_judging import (
    assert_same,
    between_two_runs,
    contents_for,
    problem_for,
)
from roofproof.harness.declaring.law import law
from roofproof.harness.errors import require
from roofproof.harness.sampling.cases import ranked
from roofproof.properties.kernels import relations
from roofproof.properties.kernels.attention.listed import layouts_of_equal_heads
from roofproof.properties.kernels.attention.variations import ProblemVariations
from roofproof.properties.strategies.problems import paged
from roofproof.properties.strategies.regimes import (
    SHORT,
    decode,
    mixed,
    split_decodes,
    split_drafts,
    ungrouped,
    whole_tiles,
    window_across_tiles,
    workloads_of,
)
from roofproof.spec.attention.problem import STRIDED

MATHEMATICS = {"authority": "mathematics", "effort": "few examples"}


@law(
    **MATHEMATICS,
    needs="poison",
    workload=workloads_of(*SHORT, ungrouped, whole_tiles, only_plain=[split_decodes, split_drafts]),
    examples=12,
)
def test_poison_in_unused_rows_changes_nothing(attention, workload):
    """NaN in every unused row of the pool does not change the output."""
    relations.assert_poison_changes_nothing(ProblemVariations(attention, workload))


@law(
    **MATHEMATICS,
    needs=["poison", "window"],
    workload=workloads_of(
        *SHORT, ungrouped, only_plain=[window_across_tiles, split_decodes], always=["window"]
    ),
    examples=10,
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
    relations.assert_paging_changes_nothing(ProblemVariations(attention, workload))


@law(**MATHEMATICS, workload=workloads_of(mixed, decode, ungrouped, never=["strided"]), examples=3)
def test_paging_reaches_past_int32(attention, workload):
    """Moving the pages past element 2³² of the pool (2³¹ on a GPU) does not change the output."""
    relations.assert_paging_reaches_past_int32(ProblemVariations(attention, workload))


@law(
    **MATHEMATICS,
    needs="strided",
    workload=workloads_of(mixed, decode, ungrouped, never=["strided", "latent"]),
    layout=ranked(*([each] for each in STRIDED)),
    examples=8,
    for_the_subject=layouts_of_equal_heads,
)
def test_strides_change_nothing(attention, workload, layout):
    """Caches with heads before tokens, with keys and values interleaved, or with strides of their
    own, give the same output as contiguous ones."""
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
    relations.assert_inputs_are_untouched(ProblemVariations(attention, workload))


def _changed(contents, **changes):
    return contents._replace(workload=contents.workload._replace(**changes))

"""What an operator does to memory, and whether a GPU would take its launches."""

from roofproof.contracts.operators.watching import observe
from roofproof.harness.declaring.law import law
from roofproof.harness.errors import RaisedError
from roofproof.properties.kernels import safety
from roofproof.properties.kernels.operators.findings import (
    FOR_A_SAMPLE,
    STRAYS,
    assert_none,
    foretold_wraps,
    largest_call,
    of_kinds,
    plain_call,
    watched_call,
)
from roofproof.properties.strategies.operator_sizes import (
    Depth,
    at_the_corners,
    ones_and_tops,
    searched,
    seeds,
    tops,
    upstreams,
)
from roofproof.sanitizer.gpu.hardware import find_gpu

_MAY_BE_HARMLESS = ("conflicting stores", "missing barrier")
# Work, as `sanitizer/budget.py` counts it. A fault that needs another order shows in few programs.
_FOR_BOTH_ORDERS = 0.25
# These laws draw the same examples, so that a process makes each call once for all of them.
SEARCHED = {
    **safety.WATCHED,
    "sizes": searched(Depth(for_a_call=1.2, in_all=5, fewest=12)),
    "seed": seeds,
    "upstream": upstreams,
    "examples": 100,
    "for_the_subject": lambda op: op.given_examples(),
    "draws_like": "accesses_stay_in_bounds",
}
AT_THE_TOP = {
    **safety.WATCHED,
    "sizes": at_the_corners(tops),
    "seed": seeds,
    "examples": 100,
    "draws_like": "offsets_do_not_wrap",
}


def given_and_largest(op):
    ranges, choices = op.declaration.ranges, op.declaration.choices
    last = {name: ranges[name][-1] for name in ranges} | {
        name: [*choices[name]][-1] for name in choices
    }
    sizes = {name: last[name] for name in op.declaration.names}
    return [*op.given_examples(), {"sizes": sizes, "seed": 0, "upstream": "dense"}]


@law(**SEARCHED | {"for_the_subject": given_and_largest})
def test_accesses_stay_in_bounds(op, sizes, seed, upstream):
    """Every load, store and atomic is to an element of the tensor that its pointer came from."""
    seen, where = watched_call(op, sizes, seed, upstream), ""
    if seen.excess:
        seen, where = largest_call(op, sizes, seed)
    assert_none(op, seen, [each + where for each in of_kinds(seen, *STRAYS)])


@law(**SEARCHED)
def test_scratch_is_written_before_it_is_read(op, sizes, seed, upstream):
    """Nothing uses a value from `torch.empty` that nothing has written."""
    seen = watched_call(op, sizes, seed, upstream)
    assert_none(op, seen, of_kinds(seen, "unwritten read", "unwritten output"))


@law(**SEARCHED)
def test_programs_do_not_race(op, sizes, seed, upstream):
    """If a program writes what another in its launch reads or writes, a release and an acquire
    order the two."""
    seen = watched_call(op, sizes, seed, upstream)
    assert_none(op, seen, of_kinds(seen, "race"))
    # Only a whole call, in both orders, can show that two stores to one element do no harm.
    doubts = [each for each in seen.findings if each.kind in _MAY_BE_HARMLESS]
    if seen.is_sampled:
        new = [each for each in doubts if (each.file, each.line) not in op.harmless_lines]
        assert_none(op, seen, map(str, new))
    elif doubts or (seen.depends_on_order and seen.work < _FOR_BOTH_ORDERS):
        safety.assert_no_race(op, plain_call(op, sizes, seed, upstream))
        op.harmless_lines.update((each.file, each.line) for each in doubts)


@law(**SEARCHED)
def test_every_returned_element_is_written(op, sizes, seed, upstream):
    """No output or gradient holds what `torch.empty` left in it."""
    seen = watched_call(op, sizes, seed, upstream)
    assert_none(op, seen, seen.unwritten, needs_triton=False)


@law(**SEARCHED)
def test_only_declared_arguments_change(op, sizes, seed, upstream):
    """Neither pass changes an argument that `writes` does not name."""
    seen = watched_call(op, sizes, seed, upstream)
    assert_none(op, seen, seen.changed, needs_triton=False)


@law(**AT_THE_TOP)
def test_offsets_do_not_wrap(op, sizes, seed):
    """No 32-bit offset overflows at the largest declared sizes that fit the GPU's memory."""
    seen, where = largest_call(op, sizes, seed)
    wraps = of_kinds(seen, "wrapped offset") or foretold_wraps(op, sizes, seed, seen)
    assert_none(op, seen, [each + where for each in wraps])


@law(**AT_THE_TOP)
def test_grids_stay_within_their_limits(op, sizes, seed):
    """At the largest declared sizes, a grid has at most 2³¹ − 1 programs on its first axis, and
    65,535 on each other."""
    seen, where = largest_call(op, sizes, seed)
    assert_none(op, seen, [each + where for each in of_kinds(seen, "oversized grid")])


@law(**safety.WATCHED, sizes=at_the_corners(ones_and_tops), seed=seeds, examples=100)
def test_launches_compile_and_fit(op, sizes, seed):
    """Each launch compiles for the simulated GPU and fits its shared memory, from sizes of 1 to
    the largest."""
    from roofproof.sanitizer.checks.compiling import compiler_for  # it imports Triton

    compiler = compiler_for(find_gpu(op.settings.gpu))

    def watch(fitting):
        return observe(op, fitting, seed, "dense", FOR_A_SAMPLE, checks=[compiler])

    seen, where = largest_call(op, sizes, seed, watch)
    is_raised = isinstance(seen.error, RaisedError)
    refusal = compiler.explanation_of(seen.error.__cause__) if is_raised else None
    assert_none(op, seen, [refusal + where] if refusal else [])

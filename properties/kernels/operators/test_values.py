"""An operator's results, against its user's reference."""

import math

from roofproof.contracts.operators.building import ScaledDraws, floats_of
from roofproof.contracts.operators.judging import Comparison, OverflowsError
from roofproof.harness.declaring.law import law
from roofproof.harness.errors import NotApplicableError, OutOfReachError, ViolationError, require
from roofproof.harness.sampling.cases import cases, singly
from roofproof.properties.strategies.operator_sizes import Depth, searched, seeds, upstreams
from roofproof.spec.operators.declaration import DeclarationError

AGAINST_THE_REFERENCE = {
    "authority": "mathematics",
    "needs": "reference",
    "oracle": "the operator's reference",
    "effort": "few examples",
    "seed": seeds,
    "upstream": upstreams,
}
# The square of 2⁸ overflows fp16, and its exponential fp32. The square of 2⁻¹⁰ is a usual epsilon.
FACTORS = {f"2**{power}": 2.0**power for power in (4, 8, 16, -10, -14, -20)} | {"0": 0.0}
SIGNS = {"both": 0, "positive": 1, "negative": -1}


@law(
    sizes=searched(Depth(for_a_call=4, in_all=13, fewest=12, tries_long_sums=True)),
    **AGAINST_THE_REFERENCE,
    examples=120,
    for_the_subject=lambda op: op.given_examples(),
    is_the_plainest=True,
)
def test_results_match_the_reference(op, sizes, seed, upstream):
    """The outputs, the written arguments and the gradients are the reference's, within a bound
    that is derived for each input."""
    with op.metered(sizes) as host:
        with host:
            arguments = op.inputs(sizes, seed)
        Comparison(op, sizes, arguments, host).of_a_call(upstream, seed)


@law(
    sizes=searched(Depth(for_a_call=1, in_all=3, fewest=24, highest=65)),
    **AGAINST_THE_REFERENCE,
    values=cases(*singly(FACTORS)),
    signs=cases(["both"], ["positive"], ["negative"]),
    changed=cases(["first"], ["all"], ["one"]),
    examples=84,
)
def test_large_and_tiny_values_match_the_reference(
    op, sizes, seed, upstream, values, signs, changed
):
    """The same holds with the random inputs scaled up or down, or all of one sign, wherever the
    reference stays finite. With zeros, the results stay finite."""
    with op.metered(sizes) as host:
        with host, ScaledDraws() as draws:
            usual = floats_of(op.inputs(sizes, seed))
        if not (every := draws.scalable):
            raise OutOfReachError("`inputs` draws no random floats from torch")
        chosen = {"first": every[:1], "all": every, "one": [every[seed % len(every)]]}[changed]
        for factor in _down_from(FACTORS[values]):
            try:
                with host, ScaledDraws(chosen, factor, SIGNS[signs]):
                    arguments = op.inputs(sizes, seed)
                names = _changed_among(floats_of(arguments), usual, may_be_zero=not factor)
                Comparison(op, sizes, arguments, host, factor).of_a_call(upstream, seed)
            except OverflowsError:
                continue
            except DeclarationError as error:  # the plain law reports one that it always raises
                raise NotApplicableError(f"such values are refused: {error}") from None
            except ViolationError as error:
                error.args = (f"with {_described(factor, signs)} in {names}, {error}",)
                raise
            return
        raise NotApplicableError("the reference itself does not stay finite")


def _down_from(factor):
    """Large values are halved until nothing overflows, so that fp16 gets the largest it can."""
    yield factor
    while factor > 2:
        factor /= 2 if factor <= 2**8 else 4
        yield factor


def _changed_among(tensors, usual, *, may_be_zero):
    names = []
    for name, tensor in tensors.items():
        new, old = tensor.detach().double(), usual.get(name, tensor).detach().double()
        if new.isfinite().sum() < old.isfinite().sum():
            raise OverflowsError("an input overflows")
        require(may_be_zero or new.count_nonzero() >= old.count_nonzero(), "an input underflows")
        if new.shape != old.shape or not new.nan_to_num().equal(old.nan_to_num()):
            names.append(name)
    return " and ".join(names) or "the inputs"


def _described(factor, signs):
    if not factor:
        return "zeros"
    kind = "values" if signs == "both" else f"only {signs} values"
    return f"{kind} near 2**{math.log2(factor):.0f}"

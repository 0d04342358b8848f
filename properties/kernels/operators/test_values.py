"""An operator's results, against its user's reference."""

from roofproof.contracts.operators.building import ScaledDraws, floats_of
from roofproof.contracts.operators.judging import Comparison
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
EXPONENTS = [8, -10, 4, -14, 16, -20]


@law(
    sizes=searched(Depth(for_a_call=4, in_all=10, fewest=12)),
    **AGAINST_THE_REFERENCE,
    examples=120,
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
    sizes=searched(Depth(for_a_call=1, in_all=2.5, fewest=18, highest=65)),
    **AGAINST_THE_REFERENCE,
    exponent=cases(*singly(EXPONENTS)),
    scaled=cases(["first"], ["all"], ["one"]),
    examples=72,
)
def test_large_and_tiny_values_match_the_reference(op, sizes, seed, upstream, exponent, scaled):
    """The same holds with the random inputs scaled up or down, wherever the reference stays
    finite."""
    with op.metered(sizes) as host:
        with host, ScaledDraws() as draws:
            usual = floats_of(op.inputs(sizes, seed))
        if not (every := draws.scalable):
            raise OutOfReachError("`inputs` draws no random floats from torch")
        chosen = {"first": every[:1], "all": every, "one": [every[seed % len(every)]]}[scaled]
        try:
            with host, ScaledDraws(2.0**exponent, chosen):
                arguments = op.inputs(sizes, seed)
            names = _scaled_among(floats_of(arguments), usual)
            Comparison(op, sizes, arguments, host).of_a_call(upstream, seed, is_extreme=True)
        except DeclarationError as error:  # the plain law reports one that it always raises
            raise NotApplicableError(f"such values are refused: {error}") from None
        except ViolationError as error:
            error.args = (f"with {names} drawn {_times(exponent)}, {error}",)
            raise


def _scaled_among(tensors, usual):
    names = []
    for name, tensor in tensors.items():
        new, old = tensor.detach().double(), usual.get(name, tensor).detach().double()
        require(new.isfinite().sum() >= old.isfinite().sum(), "an input overflows")
        if new.shape != old.shape or not new.nan_to_num().equal(old.nan_to_num()):
            names.append(name)
    return " and ".join(names) or "the inputs"


def _times(exponent):
    return f"{2 ** abs(exponent):,} times {'as large' if exponent > 0 else 'smaller'}"

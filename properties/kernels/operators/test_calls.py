"""What must not change an operator's results: earlier calls, and the strides of its inputs."""

import torch

from roofproof.contracts.operators.building import copied, floats_of, padded
from roofproof.contracts.operators.calls import copy_of, upstream_for
from roofproof.harness.declaring.law import law
from roofproof.harness.errors import OutOfReachError, ViolationError
from roofproof.properties.kernels import safety
from roofproof.properties.kernels.operators.findings import require_the_interpreter
from roofproof.properties.strategies.operator_sizes import Depth, searched, seeds
from roofproof.sanitizer.checks.bounds import AccessesOutsideViews, WildAccesses
from roofproof.spec.operators.bound import Bound

# They run in the interpreter, since on a GPU two calls may differ by the order of their atomics.
SMALL_SIZES = searched(Depth(for_a_call=0.3, in_all=1, fewest=5, highest=17))


@law(**safety.WATCHED, sizes=SMALL_SIZES, seed=seeds, examples=24)
def test_a_call_leaves_no_state_behind(op, sizes, seed):
    """A call gives the same results whatever ran before it or between its two passes, and no later
    call changes them."""
    require_the_interpreter(op, seed)
    ranges = op.declaration.ranges
    neighbours = {name: _next_in(values, sizes.get(name)) for name, values in ranges.items()}
    with op.metered(sizes, calls=5) as host, host:
        arguments, others = op.inputs(sizes, seed), op.inputs(sizes, seed + 1)
        settings = _torchs_settings()
        op.results(op.inputs(sizes | neighbours, seed + 2), "dense", seed)
        assert settings == _torchs_settings(), "a call leaves torch's global settings changed"

        first = op.forward(copied(arguments))
        alone = copy_of(first.outputs | first.written)
        gradients = op.backward(first, upstream_for(first.differentiable, "dense", seed))
        alone |= copy_of(gradients)
        held = first.outputs | gradients
        before = copy_of(held)

        op.results(others, "dense", seed + 1)
        _assert_the_same(copy_of(held), before, "a later call changes what an earlier one returned")

        second = op.forward(_in_the_memory_of(others, copied(arguments)))
        again = copy_of(second.outputs | second.written)
        if second.differentiable:
            op.forward(op.inputs(sizes, seed + 3))
        again |= op.backward(second, upstream_for(second.differentiable, "dense", seed))
        _assert_the_same(again, alone, "the same call differs after one on other values")


@law(
    **safety.WATCHED | {"needs": ["strided", "interpreter"]},
    sizes=SMALL_SIZES,
    seed=seeds,
    examples=24,
)
def test_strides_change_nothing(op, sizes, seed):
    """Views whose rows are padded give the same results as contiguous tensors."""
    require_the_interpreter(op, seed)
    with op.metered(sizes, calls=2) as host, host:
        arguments = op.inputs(sizes, seed)
        views = padded(copied(arguments))
        contiguous = op.results(arguments, "dense", seed)
        checks = WildAccesses(), AccessesOutsideViews()
        with op.watched(*checks):
            call = op.forward(views)
            results = copy_of(call.outputs | call.written)
            results |= op.backward(call, padded(upstream_for(call.differentiable, "dense", seed)))
        strays = [finding for check in checks for finding in check.findings]
        writes = [each for each in strays if each.writes]
        assert not writes, f"{writes[0]}, with padded rows"
        try:
            _assert_the_same(results, contiguous, "padded rows change the results")
        except ViolationError as error:
            raise ViolationError(f"{strays[0]}, and {error}" if strays else str(error)) from None
        gaps = [each for each in strays if each.kind == "outside the view"]
        assert not gaps, f"{gaps[0]}, with padded rows"


def _next_in(values, value):
    if value not in values:
        raise OutOfReachError("it no longer declares these sizes")
    return values[min(values.index(value) + 1, len(values) - 1)]


def _torchs_settings():
    return (
        torch.get_default_dtype(),
        torch.is_grad_enabled(),
        torch.get_float32_matmul_precision(),
        torch.are_deterministic_algorithms_enabled(),
    )


def _in_the_memory_of(used, arguments):
    """As after an optimizer's step: the same tensors, with new values."""
    old, new = floats_of(used), floats_of(arguments)
    for key, value in arguments.items():
        name = f"`{key}`"
        if name in old and name in new and old[name].shape == value.shape:
            is_its_own = old[name].is_contiguous() and old[name]._base is None
            if is_its_own and sum(each is old[name] for each in old.values()) == 1:
                old[name].detach().copy_(value.detach())
                arguments[key] = old[name]
    return arguments


def _assert_the_same(results, earlier, what):
    """To within a few roundings, since another path through the code may add in another order."""
    for name, want in earlier.items():
        got = results.get(name)
        if got is None or got.shape != want.shape:
            raise ViolationError(f"{what}: {name} has another shape")
        if mismatch := Bound(want.dtype, want, want).mismatch(got.detach()):
            raise ViolationError(f"{what}: {name} {mismatch.message}")

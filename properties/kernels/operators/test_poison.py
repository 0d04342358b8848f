"""What NaN and infinity in an input may do."""

import functools

import torch

from roofproof.contracts.operators.building import floats_of
from roofproof.contracts.operators.watching import observe
from roofproof.harness.declaring.law import law
from roofproof.harness.errors import OutOfReachError, RaisedError, ViolationError, require
from roofproof.harness.sampling.cases import cases
from roofproof.properties.kernels import safety
from roofproof.properties.kernels.operators.findings import (
    STRAYS,
    assert_none,
    of_kinds,
    require_the_interpreter,
)
from roofproof.properties.strategies.operator_sizes import Depth, searched, seeds

POISONS = {"nan": torch.nan, "-inf": -torch.inf, "inf": torch.inf}
NO_INDEX = -1  # as routers mark a token that has no expert


@law(
    **safety.WATCHED,
    sizes=searched(Depth(for_a_call=0.6, in_all=1.5, fewest=12, highest=65)),
    seed=seeds,
    poison=cases(
        *([f"{value} in {part}"] for part in ("a row", "an element") for value in POISONS)
    ),
    examples=48,
)
def test_nan_and_infinity_spoil_no_address(op, sizes, seed, poison):
    """NaN or infinity in an input may spoil the values, but sends no access out of bounds, and no
    returned index past its axis."""
    require_the_interpreter(op, seed)
    watch = functools.partial(observe, op, sizes, seed, "dense", op.allowance_for(sizes))
    widths = {}

    def prepare(arguments):
        if not (floats := floats_of(arguments)):
            raise OutOfReachError("no input has floats")
        widths.update({name: tensor.shape[-1] for name, tensor in floats.items() if tensor.dim()})
        for tensor in floats.values():
            _poison(tensor.detach(), *poison.split(" in "), seed)

    seen = watch(prepare=prepare)
    if widths or seen.launches:
        op.record(sizes, seen.work, ran_in_full=not seen.is_sampled)
    if strays := of_kinds(seen, *STRAYS):
        require(not of_kinds(watch(), *STRAYS), "it strays on clean inputs too")
        raise ViolationError(f"with {poison} of each float input, {strays[0]}")
    if isinstance(seen.error, RaisedError) and not watch().error:
        return  # it may refuse such an input
    assert_none(op, seen, [])
    for output, indices in seen.integers.items():
        for name, width in widths.items():
            outside = indices[(indices >= width) | (indices < NO_INDEX)]
            assert not (outside.numel() and _indexes_the_last_axis(watch, output, name, width)), (
                f"with {poison} of each float input, {output} has {int(outside[0]):,}. It is an "
                f"index into the last axis of {name}, which has {width:,} elements"
            )


def _poison(tensor, value, part, seed):
    rows = tensor.reshape(1) if tensor.dim() == 0 else tensor
    *row, column = (seed % length for length in rows.shape)
    place = (*row, slice(None) if part == "a row" else slice(column, column + 1))
    if all(rows.stride()):
        rows[place].copy_(torch.tensor(POISONS[value], device=rows.device))


def _indexes_the_last_axis(watch, output, name, width):
    """It does if it stays within that axis, and follows a dominant value to each of its ends. A
    count or a quantized value may stay within it too, but does not follow."""

    def with_a_dominant(column, sign):
        def prepare(arguments):
            floats_of(arguments)[name].detach()[..., column] = sign * 64

        indices = watch(prepare=prepare).integers.get(output)
        is_within = indices is not None and ((indices >= NO_INDEX) & (indices < width)).all()
        return is_within and (indices == column).any()

    clean = watch().integers.get(output)
    if clean is None or (clean >= width).any() or (clean < NO_INDEX).any():
        return False
    return any(with_a_dominant(width - 1, sign) and with_a_dominant(0, sign) for sign in (1, -1))

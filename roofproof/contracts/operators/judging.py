"""Compares an operator's results with its reference's. `spec/operators/bound.py` has the bound."""

import contextlib
import math
from collections.abc import Collection
from numbers import Number
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from roofproof.contracts.operators.building import blaming_the_user, copied, floats_of, seeded
from roofproof.contracts.operators.calls import Call, copy_of, upstream_for
from roofproof.contracts.operators.nesting import Arguments, Tensors, tensors_of
from roofproof.contracts.operators.subject import Operator
from roofproof.harness.errors import InexactError, NotApplicableError, ViolationError, require
from roofproof.sanitizer.metering import Meter, MeteredHost, TooMuchWork
from roofproof.sanitizer.products import noting_products
from roofproof.spec.operators.bound import Bound, Mismatch, rounding_of
from roofproof.spec.operators.declaration import DeclarationError, Sizes
from roofproof.spec.operators.noise import RoundingNoise
from roofproof.spec.operators.widening import in_float64

_HALVES = (torch.bfloat16, torch.float16)  # the coarser first
_TF32 = 2.0**-10  # tensor cores cut the last bits off, and do not round
_FP16_UNDERFLOW = 2.0**-25
_MOST_ELEMENTS = 2**24
_PER_COMPARED_ELEMENT = 6e-8  # work, as `sanitizer/budget.py` counts it
_MOST_NOISY_RUNS = 32
# A fault that spoils this share of a large result is no rare flip of a comparison.
_FEWEST_NOISY_RUNS, _WIDESPREAD, _WORK_FOR_ALL_RUNS = 6, 0.05, 0.2
_WIDENING_SLOWS_IT, _NOISE_SLOWS_IT = 4, 2  # times
_NEAR_AN_OVERFLOW = 16  # the operands of a sound kernel's products may be this times its results


class OverflowsError(NotApplicableError):
    """Smaller values might be judged."""


class _Noise(NamedTuple):
    rounding: float  # of an accumulator
    coarse: float = 0.0
    underflow: float = 0.0
    in_every_input: bool = False  # or else only in those of 16 bits or fewer

    def louder(self) -> "_Noise":
        """So that each comparison which a kernel may get either way is seen both ways."""
        return self._replace(rounding=3 * self.rounding, coarse=3 * self.coarse)


class Comparison:
    """The reference gets copies of `arguments`, so they must not change until it is done."""

    def __init__(
        self, op: Operator, sizes: Sizes, arguments: Arguments, host: MeteredHost, factor: float = 1
    ) -> None:
        """`factor` is what the builder's draws were scaled by. At zero every tie and every kink is
        met, and sound kernels differ there, so results need only be finite."""
        self._factor = factor
        self._op, self._sizes, self._arguments, self._host = op, sizes, arguments, host
        self._types = {each.dtype for each in floats_of(arguments).values()}
        self._half = next((each for each in _HALVES if each in self._types), torch.bfloat16)
        self._upstream: Tensors = {}
        self._products: Collection[str] = ()

    def of_a_call(self, upstream: str, seed: int) -> None:
        """Calls the operator, forward and backward."""
        op = self._op
        self._pay_for(tensors_of(self._arguments))
        with self._host:
            before = self._host.meter.spent
            reference = self._forward(widened=False)
            self._host.meter.spend(_WIDENING_SLOWS_IT * (self._host.meter.spent - before))
            self._pay_for(reference.outputs | reference.written | reference.leaves)
            self._host.product_types.clear()
        with self._host, noting_products() as products:
            call = op.forward(copied(self._arguments))
            got = copy_of(call.outputs | call.written) | _numbers_of(call)
            self._assert_the_same_outputs(call, reference)
            both = {k: x for k, x in call.differentiable.items() if k in reference.differentiable}
            self._upstream = upstream_for(both, upstream, seed)
            # Of its own, since a backward pass may write to it.
            got |= op.backward(call, upstream_for(both, upstream, seed))
        if any(each.itemsize <= 2 for each in self._host.product_types):
            products.add("narrow")
        self._products = products
        with self._host:
            as_it_is = self._results_of(reference)
        if self._factor > 1 and products:  # elsewhere, an overflow spoils only its own element
            _require_room(as_it_is)
        self._judge(got, as_it_is)

    def of_a_forward_pass(self, call: Call, products: Collection[str]) -> None:
        """For a call that has been made."""
        self._products = products
        with self._host:
            reference = self._forward(widened=False)
        self._assert_the_same_outputs(call, reference)
        got = copy_of(call.outputs | call.written) | _numbers_of(call)
        self._judge(got, self._results_of(reference))

    def _pay_for(self, tensors: Tensors) -> None:
        """A comparison keeps a dozen copies of each in float64."""
        elements = sum(
            each.untyped_storage().nbytes() // each.itemsize for each in tensors.values()
        )
        if elements > _MOST_ELEMENTS:
            raise TooMuchWork
        self._host.meter.spend(elements * _PER_COMPARED_ELEMENT)

    def _forward(self, *, widened: bool, arguments: Arguments | None = None) -> Call:
        declaration = self._op.declaration
        assert declaration.reference
        call = Call(arguments or copied(self._arguments, widened=widened), declaration.writes)
        part = "with its floats widened to float64, the reference" if widened else "the reference"
        widening = in_float64(self._half) if widened else contextlib.nullcontext()
        with blaming_the_user(part, self._sizes), seeded(0), widening:
            call.forward(declaration.reference)
        return call

    def _results_of(self, call: Call) -> Tensors:
        results = copy_of(call.outputs | call.written) | _numbers_of(call)
        upstream = {
            name: gradient.to(call.outputs[name].dtype, copy=True)
            for name, gradient in self._upstream.items()
        }
        with blaming_the_user("the reference's backward pass", self._sizes):
            return results | call.backward(upstream)

    def _assert_the_same_outputs(self, call: Call, reference: Call) -> None:
        """The reference may give None for an output that is not to be judged."""
        name = self._op.name
        wanted = {key: x for key, x in reference.returned.items() if x is not None}
        for key, value in wanted.items():
            if not isinstance(value, Tensor | Number):
                raise DeclarationError(f"{key} of the reference is no tensor, but {type(value)}")
        if not (wanted or reference.written):
            raise DeclarationError("the reference returns no tensor, and `writes` names no tensor")
        if wanted and call.returned.keys() != reference.returned.keys():
            counts = f"{len(call.outputs)}, and its reference returns {len(wanted)}"
            raise ViolationError(f"the number of tensors that {name} returns is {counts}")
        for key, value in wanted.items():
            if call.returned[key] is None:
                raise ViolationError(f"{key} of {name} is None, and the reference gives one")
            got, want = (list(getattr(each, "shape", ())) for each in (call.returned[key], value))
            if got != want:
                raise ViolationError(f"{key} has the shape {got}, and the reference's has {want}")
        if reference.differentiable and not call.differentiable:
            raise ViolationError(f"an input requires a gradient, and no output of {name} has one")

    def _judge(self, got: Tensors, as_it_is: Tensors) -> None:
        with MeteredHost(Meter(math.inf)):  # the operator has run, so it is too late to give up
            wide = self._results_of(self._forward(widened=True))
        bounds = {}
        for name, want in as_it_is.items():
            if name not in wide or wide[name].shape != want.shape:
                raise DeclarationError(f"{name} of the reference has another shape in float64")
            self._assert_a_fitting_type(name, got[name], want)
            bounds[name] = Bound(got[name].dtype, wide[name], want)
        for name, bound in bounds.items():
            if mismatch := self._beyond_the_noise(name, got[name], bound):
                error = InexactError(f"{name} {mismatch.message}", mismatch.relative_error)
                raise (
                    error if math.isfinite(mismatch.relative_error) else ViolationError(str(error))
                )
        says_little = all(each.says_little for each in bounds.values())
        require(not says_little, "the reference is not finite here, or too imprecise to judge by")
        self._op.has_compared = True

    def _assert_a_fitting_type(self, name: str, got: Tensor, want: Tensor) -> None:
        """A reference often gives fp32 or int64 where a kernel keeps its inputs' type."""
        if got.dtype == want.dtype:
            return
        types = f"{name} is {got.dtype}, and the reference's is {want.dtype}".replace("torch.", "")
        if got.is_floating_point() != want.is_floating_point():
            raise ViolationError(types)
        if got.is_floating_point():
            coarsest = max(map(rounding_of, [want.dtype, *self._types]))
            if rounding_of(got.dtype) > coarsest:
                raise ViolationError(f"{types}, and no input is that coarse")
        self._op.note(f"In {self._op.name}, {types}. Only their values were compared.")

    def _beyond_the_noise(self, name: str, got: Tensor, bound: Bound) -> Mismatch | None:
        """Noise only widens a bound, so it is drawn only while the result lies outside."""
        mismatch = bound.mismatch(got)
        if mismatch is None or mismatch.is_beyond_any_bound:
            return mismatch
        if not self._factor:
            return None
        fine = _Noise(rounding_of(torch.float64 if got.dtype == torch.float64 else torch.float32))
        coarse = fine._replace(coarse=rounding_of(self._half))
        if not any(each.itemsize <= 2 for each in self._types):
            coarse = fine
        # To underflow on tiny inputs is the very fault that they are tried for.
        elif self._half == torch.float16 and self._factor >= 1:
            coarse = coarse._replace(underflow=_FP16_UNDERFLOW)
        if "tf32" in self._products:
            coarse = _Noise(fine.rounding, max(coarse.coarse, _TF32), in_every_input=True)
        if bound.is_discrete:
            return self._after_noisy_runs(name, got, bound, coarse.louder())
        if got.itemsize <= 2 or self._products:
            return self._after_any_noise(name, got, bound, coarse)
        left = self._after_any_noise(name, got, bound, fine)
        if left and coarse != fine and bound.difference > bound.noise:
            return self._after_any_noise(name, got, bound, coarse)  # the reference rounds so too
        return left

    def _after_any_noise(
        self, name: str, got: Tensor, bound: Bound, noise: _Noise
    ) -> Mismatch | None:
        left = self._after_noisy_runs(name, got, bound, noise)
        if left and left.has_a_jump:
            return self._after_noisy_runs(name, got, bound, noise.louder(), finds_jumps=True)
        return left

    def _after_noisy_runs(
        self, name: str, got: Tensor, bound: Bound, noise: _Noise, *, finds_jumps: bool = False
    ) -> Mismatch | None:
        add = bound.add_a_loud_answer if finds_jumps else bound.add_a_noisy_answer
        meter, mismatch = Meter(math.inf), None
        for run in range(_MOST_NOISY_RUNS):
            if (answer := self._noisy_results(noise, run, meter).get(name)) is not None:
                add(answer)
            if not (mismatch := bound.mismatch(got)):
                break
            is_slow = meter.spent > _WORK_FOR_ALL_RUNS
            if run + 1 >= _FEWEST_NOISY_RUNS and is_slow and mismatch.share > _WIDESPREAD:
                break
        self._host.meter.spent += _NOISE_SLOWS_IT * meter.spent
        return mismatch

    def _noisy_results(self, noise: _Noise, seed: int, meter: Meter) -> Tensors:
        arguments = copied(self._arguments, widened=True)
        own, wide = floats_of(self._arguments), floats_of(arguments)
        coarse = [wide[name] for name in own if noise.in_every_input or own[name].itemsize <= 2]
        if seed % 2 and noise.rounding >= rounding_of(torch.float32):
            # Triton passes a float in 32 bits, which moves `1 - 0.999` by much more than that.
            arguments |= {k: float(np.float32(x)) for k, x in arguments.items() if type(x) is float}
        try:
            with MeteredHost(meter), RoundingNoise(*noise[:3], coarse, seed):
                return self._results_of(self._forward(widened=True, arguments=arguments))
        except (DeclarationError, NotApplicableError):  # it may check its own values
            return {}


def _numbers_of(call: Call) -> Tensors:
    """An output may be a plain number, such as a count of tokens."""
    return {
        name: torch.tensor(value, dtype=torch.float32 if isinstance(value, float) else torch.int64)
        for name, value in call.returned.items()
        if isinstance(value, int | float)
    }


def _require_room(results: Tensors) -> None:
    for result in results.values():
        if result.is_floating_point() and result.itemsize > 1:
            most = torch.finfo(result.dtype).max / _NEAR_AN_OVERFLOW
            # An infinity below zero is how a mask is written.
            fits = (result.abs() <= most) | (result <= torch.finfo(result.dtype).min / 2) & (
                result.dtype != torch.float16
            )
            if not fits.all():
                raise OverflowsError("the reference itself does not stay finite")

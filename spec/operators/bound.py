"""How far one of an operator's results may be from its reference's.

The truth is the reference in float64. A result may be off by the largest of:

- twice what the reference itself is off by, in the inputs' own types;
- three roundings of the result's type;
- the most that the reference moves under `noise.py`.

That holds for the whole tensor, by its norm. Each element is held to a wider bound of its own, so
that one wrong element in a million shows. An element that noise can make jump, such as a ReLU's
gradient near 0, may jump as far.

An 8-bit code has no small errors: it must lie among the values that the reference gives there, with
and without noise. A wider integer is taken for an index. It must be exact, unless noise changes it,
as at a tie, where any of the tied may win.
"""

from typing import NamedTuple

import torch
from torch import Tensor

from roofproof.spec.operators.noise import ROUNDINGS_IN_A_STEP

_TIMES_THE_DIFFERENCE = 2  # as in FlashAttention's tests
_ROUNDINGS = 3
_FOR_AN_ELEMENT = 4
_A_JUMP = 8  # times an element's floor, as where a comparison goes the other way
_BEYOND_A_JUMP = 1.1  # times, since a jump is rounded too
_SUBNORMAL_STEPS = 16  # that may be lost to an underflow on the way
_USUAL_SIZE = 0.75  # the quantile that stands for a tensor's, so that a few large elements do not


class Mismatch(NamedTuple):
    message: str  # it follows the result's name
    relative_error: float  # infinite, where it has no size
    share: float  # of the elements, that are outside their own bounds
    has_a_jump: bool = False
    is_beyond_any_bound: bool = False  # it is about a value that is not finite


def rounding_of(dtype: torch.dtype) -> float:
    """The largest relative error of one."""
    return torch.finfo(dtype).eps / 2


def step_error_of(dtype: torch.dtype) -> float:
    """The relative error of one step of a kernel that gives this type."""
    return rounding_of(dtype) * (ROUNDINGS_IN_A_STEP if dtype.itemsize >= 4 else 1)


def is_discrete(dtype: torch.dtype) -> bool:
    return dtype.itemsize == 1 or not dtype.is_floating_point


class Bound:
    """Where the reference is NaN or overflows, nothing is asked of the result."""

    def __init__(self, dtype: torch.dtype, wide: Tensor, as_it_is: Tensor) -> None:
        """`dtype` is the result's, and the tensors are the reference's two answers."""
        self.is_discrete = is_discrete(wide.dtype) or not dtype.is_floating_point
        self._is_an_index = not wide.is_floating_point() and wide.itemsize > 1
        self._exactly = wide if not wide.is_floating_point() else None  # float64 lacks some int64s
        wide, as_it_is = wide.double(), as_it_is.double()
        self._is_judged = wide.isfinite() & as_it_is.isfinite()
        if dtype.is_floating_point:
            # Just under the largest float, a sound kernel may round up to infinity.
            self._is_judged &= wide.abs() <= torch.finfo(dtype).max / (1 if self.is_discrete else 2)
        self._infinities = wide.where(wide.isinf() & (wide == as_it_is), 0)
        self._want = wide.where(self._is_judged, 0)
        self._lowest = self._highest = self._want
        self.difference = self._take_in(as_it_is)
        self.noise, self._jumps = 0.0, torch.zeros_like(wide)
        self._whole_floor, self._floors = 0.0, torch.zeros_like(wide)
        if not self.is_discrete and wide.numel():
            self._set_the_floors(dtype)

    def _set_the_floors(self, dtype: torch.dtype) -> None:
        sizes, info = self._want.abs(), torch.finfo(dtype)
        step = _ROUNDINGS * step_error_of(dtype)
        underflow = info.tiny  # a GPU may flush what is smaller
        if dtype.itemsize == 1 or dtype == torch.float16:
            underflow *= info.eps * (_SUBNORMAL_STEPS if dtype == torch.float16 else 1)
        usual = sizes.flatten().kthvalue(max(1, round(_USUAL_SIZE * sizes.numel()))).values
        root_of_count = sizes.numel() ** 0.5
        in_fp32 = min(step, _ROUNDINGS * step_error_of(torch.float32))
        self._whole_floor = step * self.size + underflow * root_of_count
        self._floors = step * (sizes + usual) + in_fp32 * self.size / root_of_count + underflow

    @property
    def size(self) -> float:
        return float(self._want.norm())

    @property
    def whole(self) -> float:
        return max(_TIMES_THE_DIFFERENCE * self.difference, self._whole_floor, self.noise)

    @property
    def says_little(self) -> bool:
        """An answer of zeros would pass, or nothing at all is judged."""
        if not (self._is_judged.any() or self._infinities.any()):
            return True
        return not self.is_discrete and 0 < self.size < self.whole

    def add_a_noisy_answer(self, answer: Tensor) -> None:
        if answer.shape == self._want.shape:
            self.noise = max(self.noise, self._take_in(answer.double()))

    def add_a_loud_answer(self, answer: Tensor) -> None:
        """From a run with several times the noise. It only shows which elements can jump."""
        if answer.shape == self._want.shape:
            moves = self._errors_of(answer.double())
            self._jumps = self._jumps.maximum(moves.where(moves > _A_JUMP * self._floors, 0))

    def _errors_of(self, answer: Tensor) -> Tensor:
        return (answer - self._want).where(self._is_judged & answer.isfinite(), 0).abs()

    def _take_in(self, answer: Tensor) -> float:
        """Gives its distance from the truth."""
        answer = answer.where(self._is_judged & answer.isfinite(), self._want)
        self._lowest, self._highest = self._lowest.minimum(answer), self._highest.maximum(answer)
        return float((answer - self._want).norm())

    def mismatch(self, result: Tensor) -> Mismatch | None:
        got = result.double()
        is_lost = self._is_judged & ~got.isfinite()
        is_lost |= self._infinities.isinf() & (got != self._infinities)
        if is_lost.any():
            message = self._at_the_worst(got, is_lost.double(), is_lost)
            return Mismatch(message, torch.inf, _share_of(is_lost), is_beyond_any_bound=True)

        errors = self._errors_of(got)
        errors = errors.where(
            (errors <= _A_JUMP * self._floors) | (errors > _BEYOND_A_JUMP * self._jumps), 0
        )
        error = float(errors.norm())
        relative = error / self.size if self.size else torch.inf
        if self.is_discrete:
            is_outside = self._is_judged & ((got < self._lowest) | (got > self._highest))
            if self._exactly is not None and not result.is_floating_point():
                is_outside |= (self._lowest == self._highest) & (
                    result.long() != self._exactly.long()
                )
            if self._is_an_index:
                is_outside &= self._lowest == self._highest
            excess = is_outside.double()
        else:
            spread = (self._highest - self._want).maximum(self._want - self._lowest)
            excess = errors / (_FOR_AN_ELEMENT * spread + self._floors)
            is_outside = excess > 1
        has_a_jump = bool((errors > _A_JUMP * self._floors).any())
        if not self.is_discrete and error > self.whole and self.size:
            shares = (f"{100 * each:.3g}%" for each in (relative, self.whole / self.size))
            message = "is off by {} of its norm, and the bound is {}; it ".format(*shares)
            worst = self._at_the_worst(got, excess, is_outside)
            return Mismatch(message + worst, relative, _share_of(is_outside), has_a_jump)
        if is_outside.any():
            message = self._at_the_worst(got, excess, is_outside)
            return Mismatch(message, relative, _share_of(is_outside), has_a_jump)
        return None

    def _at_the_worst(self, got: Tensor, excess: Tensor, is_outside: Tensor) -> str:
        index = tuple(int(each) for each in torch.unravel_index(excess.argmax(), got.shape))
        want = self._infinities[index] if self._infinities[index] else self._want[index]
        place = f" at {list(index)}" if index else ""
        message = f"has {float(got[index]):.7g}{place}, where {float(want) + 0.0:.7g} is right"
        if (count := int(is_outside.sum())) > 1:
            message += f" ({count:,} of {got.numel():,} elements are wrong)"
        return message


def _share_of(flags: Tensor) -> float:
    return float(flags.double().mean())

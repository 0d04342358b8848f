"""An operator's inputs: from the user's builder, and changed for a law."""

import contextlib
import io
import random
from collections.abc import Collection, Iterator, Mapping
from typing import Any

import numpy as np
import torch
from hypothesis.errors import UnsatisfiedAssumption
from torch import Tensor
from torch.overrides import TorchFunctionMode

from roofproof.contracts.operators.nesting import Arguments, tensors_of, with_each_tensor
from roofproof.harness.errors import NotApplicableError, UnsupportedError, describe
from roofproof.sanitizer.limits import limit_behind
from roofproof.spec.arguments import show, suggestion
from roofproof.spec.operators.declaration import Declaration, DeclarationError, Sizes, described
from roofproof.spec.operators.widening import WIDENED

_NORMAL = ("randn", "randn_like", "normal", "normal_")
_UNIFORM = ("rand", "rand_like", "uniform_")
_PADDING = 16  # elements, so that each row stays aligned as a descriptor needs


@contextlib.contextmanager
def blaming_the_user(part: str, sizes: Sizes) -> Iterator[None]:
    """Around the builder or the reference. Either may rule out some sizes with `require`."""
    try:
        with contextlib.redirect_stdout(io.StringIO()):
            yield
    except NotApplicableError:
        raise
    except UnsatisfiedAssumption:
        raise NotApplicableError(f"{part} rules out these sizes") from None
    except (Exception, SystemExit) as error:
        if limit := limit_behind(error):
            message = f"{part} cannot be run on a CPU: {limit.message}"
            raise UnsupportedError(limit.feature, message) from None
        at = f" at {described(sizes)}" if sizes else ""
        raise DeclarationError(f"{part} raised {describe(error)}{at}") from error


@contextlib.contextmanager
def seeded(seed: int) -> Iterator[None]:
    """Each generator that a builder may use. Afterwards they are as they were."""
    states = random.getstate(), np.random.get_state(), torch.get_rng_state()
    random.seed(seed)
    np.random.seed(seed)
    torch.manual_seed(seed)
    try:
        yield
    finally:
        random.setstate(states[0])
        np.random.set_state(states[1])
        torch.set_rng_state(states[2])


def built(declaration: Declaration, sizes: Sizes, seed: int) -> Arguments:
    with blaming_the_user("`inputs`", sizes), seeded(seed):
        arguments = declaration.inputs(**declaration.values_of(sizes))
    if not (isinstance(arguments, Mapping) and all(isinstance(name, str) for name in arguments)):
        raise DeclarationError(
            f"`inputs` must return a dict of keyword arguments, not {show(type(arguments))}"
        )
    for name in set(declaration.writes) - arguments.keys():
        hint = suggestion(name, list(arguments))
        raise DeclarationError(f"`writes` names {show(name)}, which `inputs` does not give; {hint}")
    return dict(arguments)


class ScaledDraws(TorchFunctionMode):
    """Scales a builder's random draws, and not its results. So a softmax of them still sums to 1,
    and a scale that it derives from them still fits."""

    def __init__(
        self, chosen: Collection[tuple[str, int]] = (), factor: float = 1.0, sign: int = 0
    ) -> None:
        """With a `sign`, the normal draws among those that are chosen all take it."""
        super().__init__()
        self._chosen, self._factor, self._sign = chosen, factor, sign
        self._draws: list[tuple[str, int]] = []

    @property
    def scalable(self) -> list[tuple[str, int]]:
        """Beside normal draws, a uniform one is likely to be a probability or a position."""
        return [each for each in self._draws if each[0] in _NORMAL] or self._draws

    def __torch_function__(
        self, function: Any, types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        result, name = function(*args, **(kwargs or {})), getattr(function, "__name__", "")
        if name in _NORMAL + _UNIFORM:
            self._draws.append((name, len(self._draws)))
            if self._draws[-1] in self._chosen:
                drawn = result.detach().mul_(self._factor)
                if self._sign and name in _NORMAL:
                    drawn.abs_().mul_(self._sign)
        return result


def copied(arguments: Arguments, *, widened: bool = False) -> Arguments:
    """Each view keeps its strides, and views of one tensor stay so."""
    storages: dict[tuple[int, torch.dtype], Tensor] = {}
    copies: dict[int, Tensor] = {}

    def copy(tensor: Tensor) -> Tensor:
        storage = tensor.untyped_storage()
        key = storage.data_ptr(), tensor.dtype
        if key not in storages:
            whole = tensor.detach().as_strided([storage.nbytes() // tensor.element_size()], [1], 0)
            storages[key] = whole.double() if widened and whole.dtype in WIDENED else whole.clone()
        view = storages[key].as_strided(tensor.shape, tensor.stride(), tensor.storage_offset())
        return copies.setdefault(id(tensor), view.detach().requires_grad_(tensor.requires_grad))

    return with_each_tensor(copy, arguments)


def padded(arguments: Arguments) -> Arguments:
    """The rows of each tensor are padded by another amount, so no stride can stand for another."""
    count = 0

    def pad(tensor: Tensor) -> Tensor:
        nonlocal count
        if tensor.dim() < 2 or not tensor.is_contiguous():
            return tensor
        count += 1
        *outer, columns = tensor.shape
        room = tensor.detach().new_empty(*outer, columns + count * _PADDING)
        room.view(torch.uint8).fill_(0xFF if tensor.is_floating_point() else 0x01)  # NaN
        return room[..., :columns].copy_(tensor.detach()).requires_grad_(tensor.requires_grad)

    return with_each_tensor(pad, arguments)


def floats_of(arguments: Arguments) -> dict[str, Tensor]:
    tensors = tensors_of(arguments)
    return {name: x for name, x in tensors.items() if x.is_floating_point() and x.numel()}

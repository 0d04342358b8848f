"""Notices a test taking a tensor's values or its memory, where no operation would show it."""

import contextlib
import functools
from collections.abc import Iterator
from typing import Any
from unittest import mock

import torch

from roofproof.sanitizer.empties import EmptyAllocations
from roofproof.sanitizer.gpu.placement import is_on_the_gpu
from roofproof.sanitizer.sampling import Sampling
from roofproof.sanitizer.void_answers import holds_integers, note_a_void_read
from roofproof.sanitizer.void_comparisons import VoidFloat
from roofproof.sanitizer.void_storages import VoidStorages


@contextlib.contextmanager
def noticed_conversions(
    sampling: Sampling, void: VoidStorages, empties: EmptyAllocations
) -> Iterator[None]:
    usual_item, usual_int = torch.Tensor.item, torch.Tensor.__int__
    usual_tolist, usual_numpy = torch.Tensor.tolist, torch.Tensor.numpy
    usual_data_ptr, usual_reduce = torch.Tensor.data_ptr, torch.Tensor.__reduce_ex__
    usual_frombuffer = torch.frombuffer
    note_a_void_integer = functools.partial(note_a_void_read, sampling, is_an_integer=True)

    def is_void(tensor: torch.Tensor) -> bool:
        with torch._C.DisableTorchFunction():
            return void.has_any_in(tensor)

    def item(tensor: torch.Tensor) -> Any:
        number = usual_item(tensor)
        is_a_void_float = type(number) is float and is_void(tensor)
        return VoidFloat(number, note_a_void_integer) if is_a_void_float else number

    def as_an_integer(tensor: torch.Tensor) -> int:
        if is_void(tensor):
            note_a_void_integer()
        return usual_int(tensor)

    def note_an_array(tensor: torch.Tensor) -> None:
        if is_void(tensor):
            note_a_void_read(sampling, is_an_integer=holds_integers(tensor))
            sampling.has_given_void_arrays = sampling.has_misled_the_host

    def tolist(tensor: torch.Tensor) -> Any:
        note_an_array(tensor)
        return usual_tolist(tensor)

    def numpy(tensor: torch.Tensor, **options: Any) -> Any:
        note_an_array(tensor)
        with torch._C.DisableTorchFunction():
            empties.forget(tensor)  # numpy may write it, unseen
        return usual_numpy(tensor, **options)

    def pickled(tensor: torch.Tensor, protocol: int) -> Any:
        note_an_array(tensor)
        reduced: Any = usual_reduce(tensor, protocol)  # type: ignore[no-untyped-call]
        return reduced

    def data_ptr(tensor: torch.Tensor) -> int:
        if torch._C._is_torch_function_enabled():  # so it is the test that asks, and not a launch
            with torch._C.DisableTorchFunction():
                # Native code may read or write it, as safetensors does.
                if not is_on_the_gpu(tensor):
                    note_an_array(tensor)
                    empties.forget(tensor)
        return usual_data_ptr(tensor)

    def frombuffer(*arguments: Any, **options: Any) -> torch.Tensor:
        tensor = usual_frombuffer(*arguments, **options)
        if sampling.has_given_void_arrays:
            void.add(tensor.untyped_storage())
        return tensor

    methods = mock.patch.multiple(
        torch.Tensor,
        data_ptr=data_ptr,
        item=item,
        __int__=as_an_integer,
        __reduce_ex__=pickled,
        tolist=tolist,
        numpy=numpy,
    )
    with methods, mock.patch.object(torch, "frombuffer", frombuffer):
        yield

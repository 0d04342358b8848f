"""The tensors among an operator's arguments, at any depth: in a list, a dataclass or a module."""

import copy
from collections.abc import Callable, Mapping
from types import ModuleType
from typing import Any

from torch import Tensor, nn

Arguments = dict[str, Any]
Tensors = dict[str, Tensor]  # by the name that a message gives each
_Change = Callable[[str, Tensor], Tensor]

_PARTS_OF_A_MODULE = ("_parameters", "_buffers", "_modules")


def tensors_of(arguments: Mapping[str, Any]) -> Tensors:
    """Named as in "`weights[0]`" or "`layer.bias`"."""
    found = {}

    def note(path: str, tensor: Tensor) -> Tensor:
        found[f"`{path}`"] = tensor
        return tensor

    for name, value in arguments.items():
        _changed(value, name, note, ())
    return found


def with_each_tensor(change: Callable[[Tensor], Tensor], arguments: Mapping[str, Any]) -> Arguments:
    """Whatever holds a tensor that changes is copied, and the rest is shared."""
    return {
        name: _changed(value, name, lambda _, tensor: change(tensor), ())
        for name, value in arguments.items()
    }


def _changed(value: Any, path: str, change: _Change, holders: tuple[int, ...]) -> Any:
    if isinstance(value, Tensor):
        return change(path, value)
    if id(value) in holders:  # it refers back to what holds it
        return value
    old = _parts_of(value)
    new = {
        key: _changed(part, _path_to(key, value, path), change, (*holders, id(value)))
        for key, part in old.items()
    }
    if all(new[key] is old[key] for key in old):
        return value
    if isinstance(value, list | tuple):
        kind: Any = type(value)
        return kind(*new.values()) if hasattr(value, "_fields") else kind(new.values())
    twin = copy.copy(value)
    (twin if isinstance(value, dict) else vars(twin)).update(new)
    return twin


def _parts_of(value: Any) -> Mapping[Any, Any]:
    if isinstance(value, list | tuple):
        return dict(enumerate(value))
    if isinstance(value, dict):
        return value
    is_code = isinstance(value, ModuleType) or (
        callable(value) and not isinstance(value, nn.Module)
    )
    return {} if is_code else getattr(value, "__dict__", {})


def _path_to(key: Any, holder: Any, path: str) -> str:
    if isinstance(holder, nn.Module) and key in _PARTS_OF_A_MODULE:
        return f"{path}."
    if path.endswith("."):
        return f"{path}{key}"
    return f"{path}[{key!r}]" if isinstance(holder, list | tuple | dict) else f"{path}.{key}"

"""Hands a command's options to the calculator that the user chose."""

import contextlib
import importlib
import inspect
from collections.abc import Callable
from typing import Any

from roofproof.spec.errors import BadInputError
from roofproof.spec.questions import Config
from roofproof.spec.recipe import Recipe
from roofproof.text import label

_CALCULATORS = {"exact": "roofproof.impl", "course": "roofproof.impl.course"}


def function_of(accounting: str, name: str) -> Callable[..., Any]:
    calculator = importlib.import_module(_CALCULATORS[accounting])
    function: Callable[..., Any] = getattr(calculator, name)
    return function


def given_options(accounting: str, name: str, options: dict[str, Any]) -> dict[str, Any]:
    """The options that the user set. The defaults are the function's own."""
    given = {key: value for key, value in options.items() if value is not None}
    parameters = inspect.signature(function_of(accounting, name)).parameters
    for key in given.keys() - parameters.keys():
        other = "course" if accounting == "exact" else "exact"
        raise BadInputError(
            f"{accounting} accounting has no --{key.replace('_', '-')}; "
            f"leave it out, or pass --accounting {other}"
        )
    return given


def with_defaults(accounting: str, name: str, given: dict[str, Any]) -> dict[str, Any]:
    return {**(function_of(accounting, name).__kwdefaults__ or {}), **given}


def both_estimates(
    config: Config, recipe: Recipe, overhead: float | None
) -> dict[str, dict[str, float]]:
    """A step's buckets under each accounting that has an answer for it."""
    options = recipe._asdict() | ({} if overhead is None else {"overhead": overhead})
    exact, course = (function_of(name, "training_memory") for name in ("exact", "course"))
    of_the_course = {key: options[key] for key in options.keys() & (course.__kwdefaults__ or {})}
    of_the_course |= {"optimizer": recipe.optimizer.removesuffix("_foreach"), "exact_params": True}
    found = {}
    with contextlib.suppress(BadInputError):  # a family, or targets, that it does not cover
        found["exact"] = exact(config, **options)["bytes"]
    with contextlib.suppress(BadInputError):
        if recipe.gpus == 1:
            found["course"] = course(config, **of_the_course)["bytes"]
    return found


def other_options(given: dict[str, Any], *shown: str) -> str:
    """For the end of a title: the options that it does not show already."""
    others = [
        label(key) + ("" if value is True else f" {value}")
        for key, value in given.items()
        if key not in shown
    ]
    return f" ({', '.join(others)})" if others else ""

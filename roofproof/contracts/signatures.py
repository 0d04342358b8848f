"""Reads the names of a calculator's functions and of their parameters."""

import difflib
import inspect
from collections.abc import Callable
from typing import Any

from roofproof.spec.schema import QUESTIONS

_A_NEAR_NAME, _A_TYPO = 0.75, 0.88  # how alike two names are, by difflib


def keywords_of(function: Callable[..., Any]) -> set[str] | None:
    """None if it takes any."""
    try:
        parameters = inspect.signature(function).parameters
    except ValueError:  # a compiled function may have no signature
        return None
    return None if any(p.kind is p.VAR_KEYWORD for p in parameters.values()) else {*parameters}


def near_name(target: object, question: str, cutoff: float = _A_NEAR_NAME) -> str | None:
    """A function of the target that may be meant to answer this question."""
    names = (name for name in dir(target) if not name.startswith("_"))
    for name in difflib.get_close_matches(question, {*names} - {*QUESTIONS}, cutoff=cutoff):
        within = [each for each in QUESTIONS if each in name]  # as in count_parameters
        is_nearest = difflib.get_close_matches(name, within or QUESTIONS, 1) == [question]
        if is_nearest and callable(getattr(target, name, None)):
            return name
    return None


def is_misspelled(target: object, question: str) -> bool:
    return near_name(target, question, _A_TYPO) is not None


def outside_the_contract(target: object) -> list[str]:
    """A phrase for each function's unknown keywords, and for each function with a near name."""
    phrases = []
    for name, question in QUESTIONS.items():
        if callable(function := getattr(target, name, None)):
            # The first parameters may have any names, since they are passed by position.
            by_position = question.takes_config + sum(not a.by_keyword for a in question.arguments)
            known = {argument.name for argument in question.arguments}
            others = _parameters_of(function)[by_position:]
            if unknown := [each for each in others if each not in known]:
                phrases.append(f"{name}'s {', '.join(unknown)}")
        elif near := near_name(target, name):
            phrases.append(f"{near} (is it meant to be {name}?)")
    return phrases


def _parameters_of(function: Callable[..., Any]) -> list[str]:
    try:
        parameters = inspect.signature(function).parameters.values()
    except ValueError:
        return []
    return [p.name for p in parameters if p.kind not in (p.VAR_KEYWORD, p.VAR_POSITIONAL)]

"""The questions as data, read from their declarations in `questions.py`."""

import inspect
from collections.abc import Callable, Mapping
from enum import Enum
from types import NoneType, UnionType
from typing import (
    Annotated,
    Any,
    Literal,
    NamedTuple,
    NotRequired,
    TypeVar,
    Union,
    get_args,
    get_origin,
    is_typeddict,
)

from roofproof.spec import questions
from roofproof.spec.questions import RANGE, SIGNED, Keys, Usually, Variable

_Mark = TypeVar("_Mark")


class Kind(Enum):
    """What a single value of an answer must be, in the words of an error message."""

    NUMBER = "a finite number of at least 0"
    SIGNED_NUMBER = "a finite number"
    FLAG = "true or false"
    TEXT = "a string"
    LIST = "a list of strings"
    RANGE = "a list of two finite numbers"


class Field(NamedTuple):
    kind: Kind
    nullable: bool = False


Answer = Field | Mapping[str, "Answer"]
"""A single value, or a dict of answers by key."""

_KINDS = {int: Kind.NUMBER, float: Kind.NUMBER, bool: Kind.FLAG, str: Kind.TEXT, list: Kind.LIST}


class Argument(NamedTuple):
    name: str
    by_keyword: bool
    is_option: bool  # a calculator need not take it
    default: object  # an option's default, or else the value that it usually has, or None
    variable: Variable | None

    @property
    def must_vary(self) -> bool:
        """It has no value but its variable's."""
        return not self.is_option and self.default is None


class Question(NamedTuple):
    name: str
    returns: str
    arguments: tuple[Argument, ...]  # those after the config
    answer: Answer
    takes_config: bool = True

    @property
    def required(self) -> list[Argument]:
        return [argument for argument in self.arguments if not argument.is_option]

    @property
    def options(self) -> list[Argument]:
        return [argument for argument in self.arguments if argument.is_option]

    @property
    def lengths(self) -> list[str]:
        """The names of the arguments that count tokens."""
        return [a.name for a in self.arguments if a.variable and a.variable.name == "tokens"]


def read_question(declaration: Callable[..., Any]) -> Question:
    signature = inspect.signature(declaration)
    parameters = [p for p in signature.parameters.values() if p.name not in ("self", "config")]
    return Question(
        name=declaration.__name__,
        returns=" ".join((declaration.__doc__ or "").split()),
        arguments=tuple(map(_argument, parameters)),
        answer=_answer(signature.return_annotation),
        takes_config="config" in signature.parameters,
    )


def _argument(parameter: inspect.Parameter) -> Argument:
    _, marks = _unwrapped(parameter.annotation)
    is_option, usual = parameter.default is not parameter.empty, _mark(marks, Usually)
    return Argument(
        name=parameter.name,
        by_keyword=parameter.kind is parameter.KEYWORD_ONLY,
        is_option=is_option,
        default=parameter.default if is_option else usual and usual.value,
        variable=_mark(marks, Variable),
    )


def _answer(annotation: Any) -> Answer:
    plain, marks = _unwrapped(annotation)
    if is_typeddict(plain):
        return {key: _answer(each) for key, each in inspect.get_annotations(plain).items()}
    if keys := _mark(marks, Keys):
        return dict.fromkeys(keys, _answer(get_args(plain)[1]))
    outer = get_origin(plain) or plain
    if RANGE in marks:
        return Field(Kind.RANGE)
    kind = Kind.SIGNED_NUMBER if SIGNED in marks else _KINDS[str if outer is Literal else outer]
    return Field(kind, nullable=NoneType in marks)


def _unwrapped(annotation: Any) -> tuple[Any, list[Any]]:
    """The plain type, and what was wrapped around it: marks, and the rest of a union."""
    if get_origin(annotation) not in (Annotated, NotRequired, Union, UnionType):
        return annotation, []
    inner, *outer_marks = get_args(annotation)
    plain, marks = _unwrapped(inner)
    return plain, marks + outer_marks


def _mark(marks: list[Any], kind: type[_Mark]) -> _Mark | None:
    return next((mark for mark in marks if isinstance(mark, kind)), None)


QUESTIONS = {
    name: read_question(declaration)
    for name, declaration in vars(questions.Calculator).items()
    if not name.startswith("_")
}
VARIABLES = {
    variable.name: variable
    for alias in vars(questions).values()
    if (variable := _mark(_unwrapped(alias)[1], Variable))
}

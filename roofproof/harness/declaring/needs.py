"""What a law may need of its subject. A need that is not known here is an error."""

from typing import NamedTuple

from roofproof.spec.arguments import suggestion
from roofproof.spec.kinds import KINDS
from roofproof.spec.schema import QUESTIONS, Field


def check_need(kind: str | None, need: str) -> None:
    """Raises LookupError, since a misspelt need would otherwise skip its law for good."""
    if kind is None:
        raise LookupError(f"a law with no subject cannot need {need!r}")
    known = KINDS[kind].needs
    if need in known:
        return
    if kind != "calculator":
        raise LookupError(f"{KINDS[kind].noun} has no {need!r}; {suggestion(need, known)}")
    read_need(need)


class Need(NamedTuple):
    question: str
    keyword: str  # which it must take, if any
    key: str  # which its answer must have, if any


def read_need(need: str) -> Need:
    """A calculator's need: "question", "question(keyword)" or "question[key]"."""
    called, _, key = need.removesuffix("]").partition("[")
    question, _, keyword = called.removesuffix(")").partition("(")
    if question not in QUESTIONS:
        hint = suggestion(question, QUESTIONS)
        raise LookupError(f"spec/questions.py has no question {question!r}; {hint}")
    keywords = [argument.name for argument in QUESTIONS[question].arguments]
    if keyword and keyword not in keywords:
        hint = suggestion(keyword, keywords)
        raise LookupError(f"in spec/questions.py, {question} takes no {keyword!r}; {hint}")
    answer = QUESTIONS[question].answer
    keys = [] if isinstance(answer, Field) else [*answer]
    if key and key not in keys:
        hint = suggestion(key, keys) if keys else "it is no dict"
        raise LookupError(f"in spec/questions.py, {question} returns no {key!r}; {hint}")
    return Need(question, keyword, key)

"""What a law may need of its subject. A need that is not known here is an error."""

from typing import NamedTuple

from roofproof.spec.arguments import suggestion
from roofproof.spec.attention.supports import FEATURES
from roofproof.spec.schema import QUESTIONS, Field

# By the kind of law: the kinds of subject that it applies to. None stands for the built-in parts.
SUBJECT_KINDS: dict[str | None, tuple[str | None, ...]] = {
    "calculator": ("calculator",),
    "kernel": ("kernel", "paged_kernel"),
    "paged_kernel": ("paged_kernel",),
    "attention": ("attention",),
    None: (None,),
}
OPT_INS = ("tight", "vllm")  # a calculator's law that needs one runs only under that flag
KERNEL_NEEDS = ("graphs", "tight", "interpreter")
ATTENTION_NEEDS = (*FEATURES, "prefill", "bf16", "poison", "interpreter")
KIND_NAMES = {
    "calculator": "a calculator",
    "kernel": "a kernel",
    "paged_kernel": "a paged kernel",
    "attention": "an attention kernel",
    None: "the built-in parts",
}


def check_need(kind: str | None, need: str) -> None:
    """Raises LookupError, since a misspelt need would otherwise skip its law for good."""
    if kind is None:
        raise LookupError(f"a law with no subject cannot need {need!r}")
    if kind == "calculator":
        if need not in OPT_INS:
            read_need(need)
    elif need not in (known := ATTENTION_NEEDS if kind == "attention" else KERNEL_NEEDS):
        raise LookupError(f"a kernel has no {need!r}; {suggestion(need, known)}")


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

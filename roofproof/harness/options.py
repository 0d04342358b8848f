"""The options of a check, each declared once.

The flags of `check` and of the pytest plug-in, the keys of [tool.roofproof], the keywords of
`law_tests` and the command that replays a run are all made from the fields of CheckOptions.
"""

import dataclasses
import os
import secrets
import shlex
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from types import ModuleType
from typing import Any, Literal, NamedTuple

from roofproof.harness.settings import PROFILES, checked_timeout
from roofproof.sanitizer.gpu.hardware import DEFAULT_GPU, find_gpu
from roofproof.spec.arguments import amount, choice, count, flag, show
from roofproof.spec.errors import BadInputError
from roofproof.spec.kinds import KINDS

Form = Literal[
    "flag",  # --tight
    "switch",  # --strict and --no-strict
    "text",
    "names",  # repeatable
    "references",  # repeatable; each may be a file
    "input file",
    "output file",
    "profile",
    "gpu",
    "seed",
    "percentage",
    "seconds",
    "count",
]
_OPTION = "option"


class Option(NamedTuple):
    form: Form
    help: str
    flag: str = ""  # by default, the field's name
    metavar: str | None = None
    is_replayed: bool = True  # it bears on the verdict
    in_pytest: bool = True  # pytest has its own way to do the others


def _option(default: Any, form: Form, help: str, **more: Any) -> Any:
    return field(default=default, metadata={_OPTION: Option(form, help, **more)})


@dataclass(frozen=True)
class CheckOptions:
    """An option that the laws read is also a field of Settings, under the same name."""

    # By kind: a built-in subject's name, a REF, or the subject itself.
    subjects: Mapping[str, Any] = field(default_factory=dict)

    extra_laws: tuple[str, ...] = _option(
        (), "references", "Also run your own laws.", metavar="REF"
    )
    families: tuple[str, ...] = _option(
        (), "names", "Only these model types; `all` adds more.", metavar="TYPES"
    )
    profile: str = _option("quick", "profile", "[quick]")
    tolerance: float = _option(0.0, "percentage", "How far off a calculator may be, as in 2%.")
    known_failures: str | None = _option(None, "input file", "TOML: the failures to excuse.")
    any_shape: bool = _option(
        False,
        "flag",
        "Try a kernel on more shapes.",
    )
    tight: bool = _option(
        False,
        "flag",
        "A stricter error bound for the fused step.",
    )
    vllm: bool = _option(False, "flag", "Also ask real vLLM, on generated configs.")
    device: str | None = _option(
        None, "text", "For kernels [cuda if there is one].", metavar="cpu|cuda"
    )
    gpu: str = _option(DEFAULT_GPU, "gpu", "The GPU that a CPU simulates [h200].", metavar="NAME")
    timeout: float | None = _option(None, "seconds", "Seconds per call [20; 120 for a kernel].")
    models: tuple[str, ...] = _option(
        (), "references", "Use this model, or each one in this folder.", flag="--model"
    )
    shapes: str | None = _option(None, "input file", "TOML: also try a kernel on these shapes.")
    laws: tuple[str, ...] = _option((), "names", "Run only this law.", flag="--law", metavar="NAME")
    strict: bool = _option(False, "switch", "Fail on any warning.")
    seed: int = _option(0, "seed", "[0]", metavar="N|random")

    write_known: str | None = _option(
        None,
        "output file",
        "Write scoped known failures that make this run pass.",
        is_replayed=False,
    )
    summary: str | None = _option(
        None, "output file", "Write a Markdown summary.", is_replayed=False
    )
    junit: str | None = _option(
        None, "output file", "Write a JUnit XML report.", is_replayed=False, in_pytest=False
    )
    html: str | None = _option(
        None,
        "output file",
        "Also write a page that opens offline.",
        is_replayed=False,
        in_pytest=False,
    )
    fail_fast: bool = _option(
        False, "flag", "Stop at the first failure.", is_replayed=False, in_pytest=False
    )
    jobs: int | None = _option(
        None, "count", "Worker processes [the free cores].", is_replayed=False, in_pytest=False
    )
    verbose: bool = _option(
        False,
        "flag",
        "List the ledger, the known failures and the skips.",
        is_replayed=False,
        in_pytest=False,
    )

    @classmethod
    def from_keywords(cls, **keywords: Any) -> "CheckOptions":
        """Each kind of subject is a keyword too. None stands for the default."""
        for name in keywords.keys() - KINDS.keys() - OPTIONS.keys():
            raise TypeError(f"there is no option {name!r}")
        given = {name: value for name, value in keywords.items() if value is not None}
        subjects = {kind: given.pop(kind) for kind in KINDS if kind in given}
        return cls(subjects, **{name: _checked(name, value) for name, value in given.items()})

    def as_keywords(self) -> dict[str, Any]:
        return {**self.subjects, **{name: getattr(self, name) for name in OPTIONS}}

    def known_failures_to_read(self) -> str | None:
        """A file that --write-known is about to rewrite is read too, so that nothing is lost."""
        read, written = self.known_failures, self.write_known
        if not written:
            return read
        is_the_same = not read or Path(read).resolve() == Path(written).resolve()
        if not Path(written).is_file():
            return None if is_the_same else read
        if not is_the_same:
            raise BadInputError(
                f"--write-known would overwrite {written} with the entries of {read}; "
                "name a new file, or the same one"
            )
        return written

    def replay_command(self) -> str:
        words = ["roofproof", "check"]
        for kind, subject in self.subjects.items():
            words += [KINDS[kind].flag, subject_name(subject)]
        defaults = CheckOptions()
        for name, option in OPTIONS.items():
            value = getattr(self, name)
            if option.is_replayed and (value != getattr(defaults, name) or name == "seed"):
                words += _as_words(name, value)
        return shlex.join(words)

    def for_one_trial(self, law: str, models: tuple[str, ...]) -> "CheckOptions":
        return dataclasses.replace(self, laws=(law,), models=models, strict=False)


def _declared_options() -> dict[str, Option]:
    options = {}
    for each in dataclasses.fields(CheckOptions):
        if option := each.metadata.get(_OPTION):
            options[each.name] = option._replace(
                flag=option.flag or "--" + each.name.replace("_", "-")
            )
    return options


OPTIONS = _declared_options()


def subject_name(subject: Any) -> str:
    """A REF as it was given, or an object's own name."""
    if isinstance(subject, str):
        return subject
    return str(getattr(subject, "__name__", type(subject).__name__))


def read_seed(text: str) -> int:
    if text.lower() == "random":
        return secrets.randbelow(10**9)
    try:
        return int(text)
    except ValueError:
        raise BadInputError(f"{show(text)} is neither a whole number nor `random`") from None


def _checked(name: str, value: Any) -> Any:
    match OPTIONS[name].form:
        case "flag" | "switch":
            return flag(name, value)
        case "names" | "references":
            several = [value] if isinstance(value, str | os.PathLike | ModuleType) else value
            return tuple(
                each.__name__ if isinstance(each, ModuleType) else os.fspath(each)
                for each in several
            )
        case "input file" | "output file":
            return os.fspath(value)
        case "profile":
            return choice(name, value, PROFILES)
        case "gpu":
            return find_gpu(str(value)).name
        case "seed":
            return read_seed(str(value))
        case "percentage":
            return _checked_tolerance(value)
        case "seconds":
            return checked_timeout(value)
        case "count":
            return count(name, value)
    return value


def _checked_tolerance(value: Any) -> float:
    tolerance = amount("tolerance, a fraction,", value)
    if tolerance >= 1:  # in `law_tests`, 2 may be meant as 2%
        raise BadInputError(
            f"a tolerance of {tolerance:.0%} would pass a calculator that answers 0; "
            "give one such as 2%, which as a fraction is 0.02"
        )
    return tolerance


def _as_words(name: str, value: Any) -> list[str]:
    option = OPTIONS[name]
    if value is True:
        return [option.flag]
    if option.form == "percentage":
        return [option.flag, f"{value * 100:.10g}%"]
    if name == "families":
        return [option.flag, ",".join(value)]
    if isinstance(value, tuple):
        return [word for each in value for word in (option.flag, each)]
    return [option.flag, str(value)]

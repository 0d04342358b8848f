"""From a request to its trials. Planning imports no subject, so it is safe in any process."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from roofproof.harness.known.accepted_gaps import AcceptedGap, Gap
from roofproof.harness.settings import Settings
from roofproof.spec.kinds import KERNEL_KINDS
from roofproof.spec.questions import Config

if TYPE_CHECKING:  # pytest-xdist's controller reads Expectations, and needs no law
    from roofproof.harness.declaring.law import Law
    from roofproof.harness.known.entries import KnownFailures
    from roofproof.harness.running.outcome import Outcome


@dataclass(frozen=True)
class SubjectRef:
    """A subject that has not been loaded yet."""

    kind: str | None  # a key of KINDS, or None for roofproof's built-in parts
    name: str
    target: Any = None  # a REF such as "file.py:name", or the object itself
    settings: Settings = field(default_factory=Settings)
    known_failures: "KnownFailures" = field(default_factory=dict)
    unavailable: str | None = None  # why every law must be skipped
    folder: Path = field(default_factory=Path.cwd)  # which the REF is relative to


class GivenModel(NamedTuple):
    name: str  # as the user gave it
    config: Config


class Trial(NamedTuple):
    """One law on one subject. A given model replaces the configs that the law would draw."""

    law: "Law"
    subject: SubjectRef
    model: GivenModel | None = None

    @property
    def label(self) -> str:
        """What tells it from the other trials of its law."""
        return f"{self.subject.name}-{self.model.name}" if self.model else self.subject.name


@dataclass(frozen=True)
class Expectations:
    """What the user asked of a run, as plain data. The gate holds the outcomes against it."""

    named_laws: Sequence[str]
    named_families: Sequence[str]
    named_models: Sequence[str]
    families: Sequence[str]  # those that the laws draw, named or not
    calculators: Sequence[str]  # their names
    kernels: Sequence[str]
    accepted_gaps: Sequence[AcceptedGap]
    accepts_every_gap: bool  # as --write-known does
    strict: bool
    tolerance: float
    warnings: Sequence[str]  # from reading the user's files
    trials_per_law: Mapping[str, int]  # for each law that was chosen
    excused_by: Mapping[str, str]  # for every law: the law whose known failures it shares
    gaps_in_the_input: Sequence[Gap] = ()  # known before any law runs
    may_excuse_more: bool = True  # or else a run that adds to its known failures fails

    def fully_tried_laws(self, outcomes: Sequence["Outcome"]) -> set[str]:
        """`pytest -k` and `--fail-fast` leave trials out."""
        ran = Counter(each.name for each in outcomes)
        return {name for name, trials in self.trials_per_law.items() if ran[name] >= trials}

    def is_whole(self, outcomes: Sequence["Outcome"]) -> bool:
        return self.fully_tried_laws(outcomes) == self.trials_per_law.keys()

    def runs_every_law(self, outcomes: Sequence["Outcome"]) -> bool:
        return not self.named_laws and self.is_whole(outcomes)

    def accepts(self, gap: Gap) -> bool:
        return self.accepts_every_gap or any(each.accepts(gap) for each in self.accepted_gaps)


class Request(NamedTuple):
    subjects: Sequence[SubjectRef]
    trials: Sequence[Trial]
    expectations: Expectations

    @property
    def device(self) -> str:
        return self.subjects[0].settings.device


def plan_trials(
    subjects: Sequence[SubjectRef],
    laws: Sequence["Law"],
    models: Sequence[GivenModel],
    named_laws: Sequence[str],
) -> list[Trial]:
    """The trials of one model are adjacent, so that only one worker has to build it."""
    if models:
        on_each_model = [law for law in laws if "config" in law.domains]
        # A user who names models does not ask about those in the published and recorded rows.
        on_no_model = [
            law
            for law in laws
            if "config" not in law.domains and (law.name in named_laws or not _has_own_models(law))
        ]
    else:
        on_each_model, on_no_model = [], list(laws)
    trials = _trials(subjects, on_no_model, None)
    for model in models:
        trials += _trials(subjects, on_each_model, model)
    return trials


def _trials(
    subjects: Sequence[SubjectRef], laws: Sequence["Law"], model: GivenModel | None
) -> list[Trial]:
    return [
        Trial(law.form_for(subject.kind), subject, model)
        for subject in subjects
        for law in _in_order(laws, subject.kind)
    ]


def _in_order(laws: Sequence["Law"], kind: str | None) -> list["Law"]:
    """A kernel meets the plainest law first, then the others on values, and memory safety last."""

    def place(law: "Law") -> tuple[bool, ...]:
        form = law.form_for(kind)
        return (
            not form.is_the_plainest,
            not (form.own_oracle or form.oracle),
            "interpreter" in form.needs,
        )

    own = [law for law in laws if law.applies_to(kind)]
    return sorted(own, key=place) if kind in KERNEL_KINDS else own


def _has_own_models(law: "Law") -> bool:
    return law.kind is not None and any("config" in example for example in law.pinned)

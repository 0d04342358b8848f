"""From a request to its trials. Planning imports no subject, so it is safe in any process."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from roofproof.harness.declaring.law import Law
from roofproof.harness.known.entries import KnownFailures
from roofproof.harness.settings import Settings
from roofproof.spec.questions import Config


@dataclass(frozen=True)
class SubjectRef:
    """A subject that has not been loaded yet."""

    kind: str | None  # a key of SUBJECT_KINDS
    name: str
    target: Any = None  # a REF such as "file.py:name", or the object itself
    settings: Settings = field(default_factory=Settings)
    known_failures: KnownFailures = field(default_factory=dict)
    unavailable: str | None = None  # why every law must be skipped
    folder: Path = field(default_factory=Path.cwd)  # which the REF is relative to


class GivenModel(NamedTuple):
    name: str  # as the user gave it
    config: Config


class Request(NamedTuple):
    subjects: Sequence[SubjectRef]
    laws: Sequence[Law]
    models: Sequence[GivenModel] = ()  # each replaces the configs that a law would draw
    named_laws: Sequence[str] = ()  # those that the user asked for by name
    named_families: Sequence[str] = ()
    strict: bool = False
    warnings: Sequence[str] = ()  # from reading the user's files

    @property
    def device(self) -> str:
        return self.subjects[0].settings.device


class Trial(NamedTuple):
    law: Law
    subject: SubjectRef
    model: GivenModel | None = None

    @property
    def label(self) -> str:
        """What tells it from the other trials of its law."""
        return self.subject.name + (f"-{self.model.name}" if self.model else "")


def plan(request: Request) -> list[Trial]:
    """Trials of one model, and then of one subject, are adjacent: they share oracles' answers."""

    def meets(law: Law, model: GivenModel | None) -> bool:
        if not request.models:
            return True
        if "config" in law.domains:
            return model is not None
        # A user who names models does not ask about those in the published and recorded rows.
        is_about_others = law.kind and any("config" in example for example in law.pinned)
        return model is None and (law.name in request.named_laws or not is_about_others)

    return [
        Trial(law.form_for(subject.kind), subject, model)
        for model in (None, *request.models)
        for subject in request.subjects
        for law in request.laws
        if law.applies_to(subject.kind) and meets(law, model)
    ]

"""What every subject has in common, as a law sees it."""

import contextlib
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, ClassVar

from roofproof.harness.guard import Call, announced, guarded_call
from roofproof.harness.ledger import Ledger
from roofproof.harness.settings import Example, Settings

_WORK_IN_THE_DEFAULT_TIME = 16

Attachments = Mapping[str, Callable[[Path], None]]
"""Files to save beside a counterexample: each file's name, and a function that writes it."""


@dataclass
class Subject:
    """On its own, it stands for roofproof's built-in parts, which the golden files pin."""

    name: str
    target: Any = None
    settings: Settings = field(default_factory=Settings)
    unavailable: str | None = None  # why every law must be skipped here
    example: Example = field(default_factory=dict, init=False)  # the one being tried
    attachments: Attachments = field(default_factory=dict, init=False)  # of that example
    # The messages of its wrong figures that the law is to go on past. Each has been excused.
    waived: set[str] = field(default_factory=set, init=False)
    ledger: Ledger = field(default_factory=Ledger, init=False)  # of the law being tried
    oracle: str | None = field(default=None, init=False)  # of that law
    model_name: str | None = field(default=None, init=False)  # if the user gave its model
    # What the user named and the law could not judge, with the reason.
    gaps: dict[str, str] = field(default_factory=dict, init=False)

    default_timeout: ClassVar[float] = 20

    def start_a_ledger(self, oracle: str | None, model_name: str | None) -> None:
        self.ledger, self.oracle, self.model_name = Ledger(), oracle, model_name

    def require_something_to_judge(self) -> None:
        """Raises BadInputError if the target is nothing like a subject of this kind."""

    def lacks(self, need: str) -> str | None:
        """Why a law that needs this must be skipped, or None."""
        return None

    def misspellings(self) -> list[str]:
        """What it seems meant to offer, under a name that is slightly off."""
        return []

    def outside_the_contract(self) -> list[str]:
        """What it offers that no law can judge, each as a phrase for the report."""
        return []

    def declines_everything(self) -> bool:
        """A subject may cover nothing that one law draws, and still be sound."""
        return True

    def options_left_out(self, example: Example) -> list[str]:
        """Those of the example that it was never given, since it does not take them."""
        return []

    def why_skipped(self, needs: Iterable[str]) -> str | None:
        return self.unavailable or next(filter(None, map(self.lacks, needs)), None)

    def undeclared(self) -> list[str]:
        """What its contract has and it does not declare, and so goes untested."""
        return []

    def remarks(self) -> list[str]:
        """Notes for the report, once a law has been tried."""
        return []

    def start_a_search(self) -> None:
        """Called before a run of generated examples."""

    def has_had_enough(self) -> bool:
        """It may end that run before the law's `examples`, by the work that they have taken."""
        return False

    def declared(self, examples: Iterable[Example]) -> dict[str, bool]:
        """Each thing that it declares, and whether any of these examples has it."""
        return {}

    def sizes_of(self, example: Example) -> dict[str, int]:
        """The report gives the largest of each that was judged."""
        return {}

    def work_of(self, example: Example) -> float:
        """How long it takes, in small examples. The time limit and the shrinking follow this."""
        return 1

    def is_worth_trying(self, example: Example, failed: Example) -> bool:
        """While a failure is shrunk."""
        return True

    def in_each_variant(self, judge: Callable[[], None]) -> None:
        """Judges one example. A subject that is several in one, as by autotuning, repeats that."""
        judge()

    @classmethod
    def around_its_import(cls, settings: Settings) -> contextlib.AbstractContextManager[None]:
        return contextlib.nullcontext()

    def running(self) -> contextlib.AbstractContextManager[None]:
        """Sets up what this kind of subject needs in order to run, and undoes it afterwards."""
        return contextlib.nullcontext()

    def call(self, name: str, call: Callable[[], Any]) -> Any:
        patience = max(1, self.work_of(self.example) / _WORK_IN_THE_DEFAULT_TIME)
        seconds = self.settings.timeout or self.default_timeout * patience
        with announced(Call(name, self.example, seconds)):
            return guarded_call(name, call, seconds)

"""The strategy of model configs: a family first, and then that family's keys."""

from collections.abc import Collection, Sequence
from typing import Protocol

from hypothesis import strategies as st
from hypothesis.internal.conjecture.data import ConjectureData

from roofproof.harness.errors import NotApplicableError
from roofproof.harness.sampling.cases import Choose, argument_in_scope, singly
from roofproof.harness.sampling.schedule import Families
from roofproof.spec.questions import Config


class ConfigSource(Families, Protocol):
    def families(self, asked: Collection[str]) -> Sequence[str]:
        """Those of `asked` that it draws. With none asked, its usual ones."""

    def key_names(self) -> set[str]:
        """Every key that its configs may have."""

    def draw(self, choose: Choose, family: str, variant: int | None) -> Config:
        """`variant` is a place in the family's covering, or None for a free config.

        Use it only to `aim` a choice: it is None again while the config is shrunk.
        """


class ConfigStrategy(st.SearchStrategy[Config]):
    """In a law, it draws only the families that `--families` names."""

    def __init__(self, source: ConfigSource) -> None:
        super().__init__()
        self.source = source

    def __repr__(self) -> str:
        return "configs()"

    def do_draw(self, data: ConjectureData) -> Config:
        asked = argument_in_scope("settings", repr(self)).families
        families = self.source.families(asked)
        if not families:
            raise NotApplicableError(f"it has no example of {', '.join(asked)}")
        choose = Choose(data)
        if not choose.backend:
            return self.source.draw(choose, choose(*singly(families)), None)
        with choose.backend.sampler.next_config(self.source, families) as scheduled:
            family = choose.draw(singly(families), families.index(scheduled.family))
            return self.source.draw(choose, family, scheduled.variant)

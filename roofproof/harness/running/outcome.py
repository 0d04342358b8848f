"""How one law ended on one subject."""

from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Literal, TypedDict, get_args

from roofproof.harness.errors import Blame
from roofproof.harness.ledger import Ledger
from roofproof.harness.settings import Example
from roofproof.spec.kinds import KERNEL_KINDS

if TYPE_CHECKING:
    from roofproof.harness.declaring.law import Law
    from roofproof.harness.known.causes import Cause
    from roofproof.harness.known.entries import KnownFailure
    from roofproof.harness.running.trials import GivenModel

Status = Literal["passed", "failed", "known", "skipped"]
STATUSES: tuple[Status, ...] = get_args(Status)


class Excused(TypedDict):
    """What one entry of the known failures excused."""

    reason: str
    scope: str  # empty for the whole law
    examples: int
    first: str  # the first violation's message


@dataclass
class Remarks:
    """What the verdict on a whole run needs to know, beyond an outcome's JSON."""

    warnings: list[str] = field(default_factory=list)  # under --strict, each fails the run
    notes: list[str] = field(default_factory=list)
    ledger: Ledger = field(default_factory=Ledger)
    oracle: str | None = None  # the law's
    functions: tuple[str, ...] = ()  # of a calculator: those that the law needs
    draws_configs: bool = False
    is_a_kernels: bool = False
    judged_models: set[str] = field(default_factory=set)  # model types, or the model that was given
    lacks: bool = False  # the subject lacks something that the law needs
    does_not_apply: bool = False  # to this subject or this model, and that is nobody's fault
    outside_the_contract: list[str] = field(default_factory=list)  # what no law can judge
    own_oracle: str | None = None  # the law's, if that is roofproof's own code
    raised: str | None = None  # the error, if the subject failed by raising one
    first_found: str | None = None  # the wrong figure that was found, before it was shrunk
    lost_device: bool = False  # so its worker must end
    declared: dict[str, bool] = field(default_factory=dict)  # and whether an example had it
    unsupported: dict[str, str] = field(default_factory=dict)  # by the simulated GPU, and why
    unjudged: dict[str, str] = field(default_factory=dict)  # a given shape or model, and why
    largest: dict[str, int] = field(default_factory=dict)  # of a kernel's examples that held
    causes: list["Cause"] = field(default_factory=list)  # that --write-known found
    held_examples: list[Example] = field(default_factory=list)  # of a kernel, for --write-known
    scopes_that_held: list[tuple[str, str]] = field(default_factory=list)  # each with its reason
    stale_entries: list["KnownFailure"] = field(default_factory=list)
    stopped_early: bool = False  # at an excused hang or fault


@dataclass
class Outcome:
    """Apart from `remarks`, the fields are the keys of a law in `check --json`."""

    name: str
    statement: str
    subject: str
    status: Status
    model: str | None = None
    examples: int = 0  # judged: they held, were excused, or failed
    declined: int = 0
    reason: str | None = None
    counterexample: Example | None = None
    saved: str | None = None
    seconds: float = field(default=0.0, compare=False)
    blame: Blame | None = None  # for a failure
    authority: str | None = None
    held: int = 0
    families: list[str] = field(default_factory=list)  # the model types on which it held
    excused: list[Excused] = field(default_factory=list)
    remarks: Remarks = field(default_factory=Remarks)

    @classmethod
    def of(cls, law: "Law", subject: str, model: "GivenModel | None", status: Status) -> "Outcome":
        return cls(
            law.name,
            law.statement,
            subject,
            status,
            model=model.name if model else None,
            authority=law.authority,
            remarks=Remarks(
                oracle=law.oracle,
                functions=law.functions,
                draws_configs="config" in law.domains,
                is_a_kernels=law.kind in KERNEL_KINDS,
                own_oracle=law.own_oracle,
            ),
        )

    @property
    def has_outside_truth(self) -> bool:
        """Of a law that is not a calculator's. A calculator's ledger says more."""
        return bool(self.remarks.own_oracle or self.remarks.oracle) or self.authority in (
            "framework",
            "published",
        )

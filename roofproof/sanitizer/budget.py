"""How much work a test may do before it is sampled.

Work is counted and never timed, so a test is sampled in the same way on every run and machine. Its
unit is about a second of one core: the weights below were fitted to the CPU time of real suites.
"""

from roofproof.spec.errors import BadInputError

PER_LAUNCH = 4e-3
PER_OPERATION = 13e-6  # of a kernel
PER_ELEMENT = 0.6e-9  # that such an operation gives
PER_ACCESS = 80e-6
PER_ACCESSED_ELEMENT = 15e-9
PER_CLOCK_ENTRY = 150e-9  # of the race check, which an atomic merges
PER_TORCH_OPERATION = 30e-6
PER_TORCH_VIEW = 20e-6
PER_VOID_READ = 100e-6  # by the test's Python
PER_TORCH_ELEMENT = 1.5e-9
PER_WIDENED_ELEMENT = 3e-9  # of a 16-bit operand that is computed in fp32
PER_RANDOM_ELEMENT = 8e-9
PER_FLOP = 2e-11  # of a product of matrices

DEFAULT_BUDGET = 5.0
_NEVER_SKIPPED = 1e-3


def checked_budget(seconds: float) -> float:
    if not seconds > 0:
        raise BadInputError(f"the budget must be more than 0 seconds, and not {seconds:g}")
    return seconds


class Budget:
    def __init__(self, limit: float) -> None:
        self.limit = limit
        self.spent = 0.0
        self.never_skipped = _NEVER_SKIPPED  # one of torch's operations that is no more work
        self.void_because: str | None = None  # why the test's values can no longer be trusted

    def renew(self) -> None:
        self.spent = 0.0
        self.void_because = None

    def void(self, reason: str) -> None:
        self.void_because = self.void_because or reason

    def allows(self, work: float, overdraft: float) -> bool:
        return not self.void_because and self.spent + work <= self.limit + overdraft

    @property
    def left(self) -> float:
        """Once the values are void, nothing is gained by doing a large piece of work in full."""
        return 0.0 if self.void_because else max(0.0, self.limit - self.spent)

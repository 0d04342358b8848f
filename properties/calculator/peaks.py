"""How near a calculator's training peak must be to a real one."""

from roofproof.properties.harness.answers import CheckedDict
from roofproof.properties.harness.calculator import CalculatorSubject

_DENSE, _ROUGH = 0.01, 0.03  # the second for experts, and for several GPUs
_SLACK_BYTES = 2**18  # token ids, buffers and scalars, which matter only in a tiny model


def assert_peak(
    calculator: CalculatorSubject, got: CheckedDict, want: int, *, is_rough: bool
) -> None:
    calculator.assert_agrees(
        got["total"] - got["overhead"],
        want,
        "the real step peaks at",
        within=(_ROUGH if is_rough else _DENSE) * want + _SLACK_BYTES,
        of="the total less the overhead",
    )

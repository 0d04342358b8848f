import pytest

from roofproof.sanitizer.gpu.hardware import find_gpu
from roofproof.sanitizer.session import Observed, running_session


@pytest.fixture
def observe():
    """Runs a function in a session, and gives what its launches showed."""

    def observed_in(function, *arguments, budget=5.0):
        observed = Observed()
        with running_session(find_gpu(), budget) as session, session.observing(observed):
            function(*arguments)
        return observed

    return observed_in


def faults(observed):
    """Each one's kind and tensor."""
    found = observed.findings.values()
    return {(each.kind, each.tensor) for each in found if each.kind != "32-bit limit"}

import pytest

from roofproof.exploring import workers
from roofproof.exploring.asking import Calculators
from roofproof.harness.running.loading import load_calculator


class InThisProcess:
    """Has the interface of `Workers`. Starting a worker takes longer than most searches here."""

    def __init__(self, subject):
        self._subject = subject

    def each(self, function, steps, what=""):
        return [function(Calculators(load_calculator(self._subject)), *step) for step in steps]

    def status(self):
        return ""

    def close(self):
        pass


@pytest.fixture
def real_workers():
    """For a test of what only a worker process does: surviving a crash or a hang, or progress."""


@pytest.fixture(autouse=True)
def _search_in_this_process(request, monkeypatch):
    if "real_workers" not in request.fixturenames:
        monkeypatch.setattr(workers, "Workers", InThisProcess)

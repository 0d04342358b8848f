"""The pytest plug-in: runs each collected law on every built-in subject that it applies to."""

import warnings
from collections.abc import Callable

import pytest

from roofproof.gpu_tests.support.fixtures import BenchmarkFixtures
from roofproof.properties.harness.declaration import Law
from roofproof.properties.harness.isolation import Runner
from roofproof.properties.harness.outcome import Outcome
from roofproof.properties.harness.plan import Request, plan
from roofproof.properties.harness.report import explain_failure
from roofproof.request import read_request
from roofproof.subjects import TRITON

_REQUEST, _RUNNER = pytest.StashKey[Request](), pytest.StashKey[Runner]()


def pytest_configure(config: pytest.Config) -> None:
    request = config.stash[_REQUEST] = read_request(failures_folder=None)
    runner = config.stash[_RUNNER] = Runner(request.device, in_pytest=True)
    config.add_cleanup(runner.close)
    (kernel,) = (subject for subject in request.subjects if subject.name == TRITON)
    config.pluginmanager.register(BenchmarkFixtures(kernel, TRITON, on_a_cpu_too=False))


def pytest_generate_tests(metafunc: pytest.Metafunc) -> None:
    if law := getattr(metafunc.function, "law", None):
        trials = plan(metafunc.config.stash[_REQUEST]._replace(laws=[law]))
        metafunc.parametrize("trial", trials, ids=[each.label for each in trials], indirect=True)


def pytest_collection_modifyitems(config: pytest.Config, items: list[pytest.Item]) -> None:
    """pytest would report a law that no built-in subject is for as a skip, and it is not one."""

    def has_a_subject(item: pytest.Item) -> bool:
        law = getattr(getattr(item, "function", None), "law", None)
        return law is None or bool(plan(config.stash[_REQUEST]._replace(laws=[law])))

    items[:] = filter(has_a_subject, items)


@pytest.fixture
def trial(request: pytest.FixtureRequest) -> Callable[[Law], None]:
    """Runs this test's law on this test's subject."""
    return lambda _: conclude(request.config.stash[_RUNNER].run(request.param))


def conclude(outcome: Outcome) -> None:
    """Ends the current test as the law ended."""
    for warning in outcome.warnings:
        warnings.warn(warning, stacklevel=1)
    if outcome.status == "failed":
        pytest.fail("\n".join(explain_failure(outcome)), pytrace=False)
    if outcome.status == "known":
        pytest.xfail(outcome.reason or "")
    if outcome.status == "skipped":
        pytest.skip(f"{outcome.name}: {outcome.reason}")

"""The pytest plug-in: runs each law once for every subject that it is about."""

import dataclasses
import os
import pickle
from collections.abc import Callable
from pathlib import Path

import pytest
import torch

from roofproof.checking import journal
from roofproof.checking.references import EXACT, TRITON
from roofproof.checking.report import explain_failure
from roofproof.checking.request import Request
from roofproof.checking.subjects import load_subject, subjects_of, trials_of
from roofproof.gpu_tests.cases import cases
from roofproof.properties.harness.declaration import Law
from roofproof.properties.harness.kernel import prepare_device
from roofproof.properties.harness.runner import GivenModel, run_law
from roofproof.properties.harness.settings import Outcome, Settings
from roofproof.properties.harness.subject import Subject
from roofproof.spec.errors import BadInputError

_REQUEST = pytest.StashKey[Request]()
_SUBJECTS = pytest.StashKey[list[Subject] | ValueError]()


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.addoption("--roofproof-request", help="what `roofproof check` was asked; set by it")


def pytest_configure(config: pytest.Config) -> None:
    if path := config.getoption("--roofproof-request"):
        request = pickle.loads(Path(path).read_bytes())
        prepare_device(request.settings.device)
    else:
        request = Request(Settings(device=prepare_device()))
    config.stash[_REQUEST] = request
    if workers := os.environ.get("PYTEST_XDIST_WORKER_COUNT"):  # they share the cores
        torch.set_num_threads(max(1, (os.cpu_count() or 1) // int(workers)))


def pytest_generate_tests(metafunc: pytest.Metafunc) -> None:
    if law := getattr(metafunc.function, "law", None):
        trials = _trials(law, metafunc.config)
        ids = [subject.name + (f"-{model.name}" if model else "") for subject, model in trials]
        metafunc.parametrize("trial", trials, ids=ids, indirect=True)

    if "case" in metafunc.fixturenames and "timed_kernel" in metafunc.fixturenames:
        shapes = cases(metafunc.config.stash[_REQUEST].settings.device)
        metafunc.parametrize("case", shapes, ids=[case.name for case in shapes])


def pytest_collection_modifyitems(config: pytest.Config, items: list[pytest.Item]) -> None:
    """pytest would report a law with no subject in this run as a skip, and it is not one."""

    def has_no_subject(item: pytest.Item) -> bool:
        law = getattr(getattr(item, "function", None), "law", None)
        return law is not None and not _trials(law, config)

    def order(item: pytest.Item) -> tuple[str, bool]:
        subject, model = getattr(getattr(item, "callspec", None), "params", {}).get(
            "trial", (None, None)
        )
        return model.name if model else "", subject is None or subject.name != EXACT

    # A worker takes a run of tests, and remembers what the oracles said about their configs.
    items[:] = sorted((item for item in items if not has_no_subject(item)), key=order)


@pytest.fixture
def trial(request: pytest.FixtureRequest) -> Callable[[Law], None]:
    """Runs a law against this test's subject."""
    subject, model = request.param
    asked = request.config.stash[_REQUEST]

    def run(law: Law) -> None:
        if asked.journal_folder:
            subject.watcher = journal.watcher(
                asked.journal_folder, request.node.nodeid, law, subject, model
            )
        outcome = run_law(law, subject, model)
        request.node.user_properties.append(("outcome", dataclasses.asdict(outcome)))
        conclude(outcome)

    return run


@pytest.fixture(scope="session")
def timed_device(pytestconfig: pytest.Config) -> str:
    request = pytestconfig.stash[_REQUEST]
    if request.settings.device != "cuda" and not request.benchmarks:
        pytest.skip("there is no CUDA device; `roofproof bench --device cpu` runs small shapes")
    if os.environ.get("PYTEST_XDIST_WORKER"):
        pytest.skip("timings need the card to themselves: use `roofproof bench`")
    if request.settings.device == "cpu":
        torch.set_num_threads(1)  # on small shapes, threads add more jitter than speed
    return request.settings.device


@pytest.fixture(scope="session")
def timed_kernel(pytestconfig: pytest.Config, timed_device: str) -> Subject:
    request = pytestconfig.stash[_REQUEST]
    kernel = load_subject("kernel", request.references.get("kernel", TRITON), request.settings)
    if kernel.unavailable:
        raise BadInputError(kernel.unavailable)
    return kernel


@pytest.hookimpl(optionalhook=True)
def pytest_benchmark_update_machine_info(
    config: pytest.Config, machine_info: dict[str, object]
) -> None:
    from roofproof.gpu_tests.machine import describe

    request = config.stash[_REQUEST]
    kernel = request.references.get("kernel", TRITON)
    machine_info["roofproof"] = {"kernel": kernel, **describe(request.settings.device)}


def conclude(outcome: Outcome) -> None:
    """Ends the current test as the law ended."""
    if outcome.status == "failed":
        pytest.fail("\n".join(explain_failure(outcome)), pytrace=False)
    if outcome.status == "known":
        pytest.xfail(outcome.reason or "")
    if outcome.status == "skipped":
        pytest.skip(f"{outcome.name}: {outcome.reason}")


def _trials(law: Law, config: pytest.Config) -> list[tuple[Subject, GivenModel | None]]:
    request = config.stash[_REQUEST]
    if _SUBJECTS not in config.stash:
        try:
            config.stash[_SUBJECTS] = subjects_of(request)
        except BadInputError as error:
            config.stash[_SUBJECTS] = error
    subjects = config.stash[_SUBJECTS]
    if isinstance(subjects, ValueError):
        raise pytest.Collector.CollectError(str(subjects))
    return trials_of(law, request, subjects)

"""The pytest plug-in: runs each collected law on its subjects, by default the built-in ones.

It takes the options of `check` as `--roofproof-calculator`, `--roofproof-seed` and so on.
"""

from collections.abc import Callable, Iterator
from typing import Any

import click
import pytest

from roofproof.commands import check
from roofproof.gpu_tests.fixtures import BenchmarkFixtures
from roofproof.harness.declaring.law import Law
from roofproof.harness.running.plan import Trial
from roofproof.pytest_run import PytestRun
from roofproof.spec.errors import BadInputError
from roofproof.subjects import TRITON, subject_ref

_RUN = pytest.StashKey[PytestRun]()
_PYTESTS_OWN = ("jobs", "fail_fast", "junit", "html", "as_json")


def _options() -> Iterator[click.Option]:
    every = (each for each in check.command.params if isinstance(each, click.Option))
    return (each for each in every if each.name not in _PYTESTS_OWN)


def pytest_addoption(parser: pytest.Parser) -> None:
    group = parser.getgroup("roofproof")
    for option in _options():
        how: dict[str, Any] = {"action": "store_true" if option.is_flag else "append"}
        flag = f"--roofproof-{option.opts[0].removeprefix('--')}"
        group.addoption(flag, **how, help=(option.help or "").replace("%", "%%"))


def _words(config: pytest.Config) -> Iterator[str]:
    for option in _options():
        given = config.getoption(f"--roofproof-{option.opts[0].removeprefix('--')}")
        yield from (
            [option.opts[0]] if given is True else (f"{option.opts[0]}={v}" for v in given or ())
        )


def pytest_configure(config: pytest.Config) -> None:
    try:
        options = check.command.make_context("check", [*_words(config)]).params
        # Each of xdist's workers must draw what the others do.
        options["seed"] = getattr(config, "workerinput", {}).get("roofproof_seed", options["seed"])
        run = config.stash[_RUN] = PytestRun(options | {"failures_folder": ""})
    except (BadInputError, click.ClickException) as error:
        raise pytest.UsageError(str(error)) from None
    config.add_cleanup(run.runner.close)
    kernel = subject_ref("kernel", TRITON, run.request.subjects[0].settings)
    config.pluginmanager.register(BenchmarkFixtures(kernel, TRITON))


@pytest.hookimpl(optionalhook=True)
def pytest_configure_node(node: Any) -> None:
    node.workerinput["roofproof_seed"] = node.config.stash[_RUN].request.subjects[0].settings.seed


def pytest_report_header(config: pytest.Config) -> str:
    return f"roofproof seed: {config.stash[_RUN].request.subjects[0].settings.seed}"


def _trials_of(function: Any, config: pytest.Config) -> list[Trial]:
    """The users' extra laws have no test of their own, so they ride on `test_extra_law`."""
    trials = config.stash[_RUN].trials
    if law := getattr(function, "law", None):
        return [each for each in trials if each.law.declared_as == law.declared_as]
    return [each for each in trials if each.law.source]


def pytest_generate_tests(metafunc: pytest.Metafunc) -> None:
    if "trial" in metafunc.fixturenames:
        trials = _trials_of(metafunc.function, metafunc.config)
        ids = [f"{each.law.name}-" * bool(each.law.source) + each.label for each in trials]
        metafunc.parametrize("trial", trials, ids=ids, indirect=True)


def pytest_collection_modifyitems(config: pytest.Config, items: list[pytest.Item]) -> None:
    """pytest would report a law that is for none of the subjects as a skip, and it is not one."""
    items[:] = [
        item
        for item in items
        if not _is_a_law(item) or _trials_of(getattr(item, "function", None), config)
    ]


def pytest_collection_finish(session: pytest.Session) -> None:
    session.config.stash[_RUN].expected = sum(map(_is_a_law, session.items))


def _is_a_law(item: pytest.Item) -> bool:
    return isinstance(item, pytest.Function) and "trial" in item.fixturenames


@pytest.fixture
def trial(request: pytest.FixtureRequest) -> Callable[[Law | None], None]:
    """Runs this test's law on this test's subject."""
    return lambda _: request.config.stash[_RUN].run(request.param)

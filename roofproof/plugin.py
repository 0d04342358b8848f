"""The pytest plug-in: runs each collected law on its subjects, by default the built-in ones.

It takes the options of `check` as `--roofproof-calculator`, `--roofproof-seed` and so on.
"""

from collections.abc import Callable
from typing import Any

import click
import pytest

from roofproof.commands import check
from roofproof.gpu_tests.fixtures import BenchmarkFixtures
from roofproof.harness.declaring.law import Law
from roofproof.harness.options import OPTIONS, CheckOptions
from roofproof.pytest_run import PlannedTrial, PytestRun
from roofproof.pytest_verdict import law_parameter_of
from roofproof.spec.errors import BadInputError
from roofproof.spec.kinds import KINDS
from roofproof.subjects import TRITON, subject_ref

pytest_plugins = ["roofproof.pytest_verdict"]

_RUN = pytest.StashKey[PytestRun]()
_SEED = "roofproof_seed"


def _options_of_check() -> dict[str, click.Option]:
    """Those that mean something under pytest, by their flags there."""
    names = [*KINDS, *(name for name, option in OPTIONS.items() if option.in_pytest)]
    return {
        "--roofproof-" + option.opts[0].removeprefix("--"): option
        for option in check.command.params
        if isinstance(option, click.Option) and option.name in names
    }


def pytest_addoption(parser: pytest.Parser) -> None:
    group = parser.getgroup("roofproof")
    for flag, option in _options_of_check().items():
        action = "store_true" if option.is_flag else "append"
        group.addoption(flag, action=action, help=(option.help or "").replace("%", "%%"))


def _read_options(config: pytest.Config) -> CheckOptions:
    """`check` parses them, so that they mean the same here."""
    words = []
    for flag, option in _options_of_check().items():
        given = config.getoption(flag)
        if given is True:
            words.append(option.opts[0])
        elif given:
            words += [f"{option.opts[0]}={value}" for value in given]
    keywords = check.command.make_context("check", words).params
    del keywords["as_json"]
    if hasattr(config, "workerinput"):  # each of xdist's workers must draw what the others do
        keywords["seed"] = config.workerinput[_SEED]
    return CheckOptions.from_keywords(**keywords)


def _refuse_a_standing_write_known(config: pytest.Config) -> None:
    flag = "--roofproof-write-known"
    is_typed = any(str(word).partition("=")[0] == flag for word in config.invocation_params.args)
    if config.getoption(flag) and not is_typed and not hasattr(config, "workerinput"):
        raise BadInputError(
            f"{flag} in addopts would excuse every new bug on every run; put "
            "--roofproof-known-failures there, and give this on the command line when you mean it"
        )


def pytest_configure(config: pytest.Config) -> None:
    try:
        _refuse_a_standing_write_known(config)
        run = config.stash[_RUN] = PytestRun(_read_options(config))
    except (BadInputError, click.ClickException) as error:
        raise pytest.UsageError(str(error)) from None
    config.add_cleanup(run.runner.close)
    kernel = subject_ref("kernel", TRITON, run.request.subjects[0].settings)
    config.pluginmanager.register(BenchmarkFixtures(kernel, TRITON))


@pytest.hookimpl(optionalhook=True)
def pytest_configure_node(node: Any) -> None:
    node.workerinput[_SEED] = node.config.stash[_RUN].options.seed


def pytest_report_header(config: pytest.Config) -> str:
    return f"roofproof seed: {config.stash[_RUN].options.seed}"


def _planned_for(function: Any, config: pytest.Config) -> list[PlannedTrial]:
    """The users' extra laws have no test of their own, so they ride on `test_extra_law`."""
    planned = config.stash[_RUN].planned
    if law := getattr(function, "law", None):
        return [each for each in planned if each.trial.law.declared_as == law.declared_as]
    return [each for each in planned if each.trial.law.source]


def _test_id(planned: PlannedTrial) -> str:
    trial = planned.trial
    return f"{trial.law.name}-{trial.label}" if trial.law.source else trial.label


def pytest_generate_tests(metafunc: pytest.Metafunc) -> None:
    if "trial" in metafunc.fixturenames:
        planned = _planned_for(metafunc.function, metafunc.config)
        metafunc.parametrize("trial", planned, ids=list(map(_test_id, planned)), indirect=True)


def pytest_collection_modifyitems(items: list[pytest.Item]) -> None:
    """pytest would report a law that is for none of the subjects as a skip, and it is not one."""
    items[:] = [item for item in items if not _is_a_law(item) or law_parameter_of(item)]


def _is_a_law(item: pytest.Item) -> bool:
    return isinstance(item, pytest.Function) and "trial" in item.fixturenames


@pytest.fixture
def trial(request: pytest.FixtureRequest) -> Callable[[Law | None], None]:
    """Runs this test's law on this test's subject."""
    planned: PlannedTrial = request.param
    return lambda _: planned.run_as(request.node)

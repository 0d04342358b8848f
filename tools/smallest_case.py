"""A pytest plug-in for `tools.suites`: it keeps the smallest case of each test, and times it.

It imports nothing of roofproof, since it also runs in a peer's environment.
"""

import json
import math
import os
import signal
import time
from collections.abc import Generator
from pathlib import Path
from typing import NoReturn

import pytest


class TooLong(BaseException):
    pass


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.addoption("--times", help="Add each test's outcome and CPU seconds to this file.")
    parser.addoption("--only", help="Keep only the tests that this file lists.")
    parser.addoption("--most-seconds", type=float, default=0, help="Of CPU, for one test.")


def _size(item: pytest.Item) -> tuple[bool, int]:
    """A case that is marked as skipped comes last."""
    values = item.callspec.params.values() if hasattr(item, "callspec") else ()
    flat = [x for each in values for x in (each if isinstance(each, list | tuple) else [each])]
    skips = any(mark.args and mark.args[0] is True for mark in item.iter_markers("skipif"))
    return skips, math.prod(each for each in flat if type(each) is int and each > 0)


def pytest_collection_modifyitems(config: pytest.Config, items: list[pytest.Item]) -> None:
    if only := config.getoption("only"):
        wanted = set(Path(only).read_text(encoding="utf-8").splitlines())
        items[:] = [item for item in items if item.nodeid in wanted]
        return
    cases: dict[str, list[pytest.Item]] = {}
    for item in items:
        cases.setdefault(item.nodeid.partition("[")[0], []).append(item)
    items[:] = [min(each, key=_size) for each in cases.values()]


def _stop(*_: object) -> NoReturn:
    raise TooLong


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call(item: pytest.Item) -> Generator[None]:
    signal.signal(signal.SIGPROF, _stop)
    signal.setitimer(signal.ITIMER_PROF, item.config.getoption("most_seconds"))
    started, outcome = time.process_time(), "passed"
    try:
        return (yield)
    except TooLong:
        outcome = "too long"
        pytest.fail("it took too long")
    except BaseException as error:
        outcome = type(error).__name__
        raise
    finally:
        signal.setitimer(signal.ITIMER_PROF, 0)
        if times := item.config.getoption("times"):
            with Path(times).open("a", encoding="utf-8") as file:
                file.write(json.dumps([item.nodeid, outcome, time.process_time() - started]))
                file.write(os.linesep)

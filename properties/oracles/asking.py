"""What every oracle has in common: its failures are its own, and its answers are kept."""

import contextlib
import functools
import inspect
import json
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Generic, ParamSpec, TypeVar

from roofproof.compat.transformers_tracing import no_warnings_about_drawn_configs
from roofproof.compat.versions import MisfitError
from roofproof.harness.errors import NotApplicableError, OracleError, describe
from roofproof.properties.oracles import cache
from roofproof.spec.questions import Config

_Arguments = ParamSpec("_Arguments")
_Result = TypeVar("_Result")
_MOST_IN_MEMORY = 4096  # answers of each oracle

_is_caching = True


def oracle(ask: Callable[_Arguments, _Result]) -> Callable[_Arguments, _Result]:
    """Whatever goes wrong inside the framework becomes an OracleError, so no subject is blamed."""

    @functools.wraps(ask)
    def asked(*arguments: _Arguments.args, **options: _Arguments.kwargs) -> _Result:
        try:
            with no_warnings_about_drawn_configs.applied():
                return ask(*arguments, **options)
        except (MisfitError, NotApplicableError, OracleError):
            raise
        except Exception as error:
            raise OracleError(describe(error)) from error

    return asked


def cached_oracle(ask: Callable[_Arguments, _Result]) -> Callable[_Arguments, _Result]:
    """As `oracle`, and its answers are kept in memory and on disk. Its errors are not.

    Its arguments must be JSON, and its answer plain data: numbers, strings, lists, dicts, tuples
    and named tuples. A call that passes a `progress` function is being watched, so it really runs.
    """
    ask_afresh: Callable[..., _Result] = oracle(ask)
    signature = inspect.signature(ask)
    own_source = cache.hash_of_files([Path(inspect.getfile(ask))])
    memory = _Memory[_Result](_MOST_IN_MEMORY)

    @functools.wraps(ask)
    def asked(*arguments: _Arguments.args, **options: _Arguments.kwargs) -> _Result:
        call = signature.bind(*arguments, **options)
        if "progress" in call.arguments:
            return ask_afresh(*arguments, **options)
        call.apply_defaults()
        given = {name: value for name, value in call.arguments.items() if name != "progress"}
        text = json.dumps(given, sort_keys=True)

        def work_out() -> _Result:
            if "config" in given:  # the key ignores the order of its keys, so the oracle must too
                call.arguments["config"] = json.loads(text)["config"]
            return ask_afresh(*call.args, **call.kwargs)

        question = f"{own_source} {ask.__qualname__} {text}"
        return memory.get(text, lambda: _from_disk(question, work_out))

    return asked


def kept_in_memory(
    most: int,
) -> Callable[[Callable[[Config], _Result]], Callable[[Config], _Result]]:
    """For a function of a config whose result cannot go to disk, such as a model."""

    def decorate(make: Callable[[Config], _Result]) -> Callable[[Config], _Result]:
        memory = _Memory[_Result](most)

        @functools.wraps(make)
        def kept(config: Config) -> _Result:
            text = json.dumps(config, sort_keys=True)
            return memory.get(text, lambda: make(json.loads(text)))

        return kept

    return decorate


@contextlib.contextmanager
def uncached() -> Iterator[None]:
    """This process neither reads nor keeps answers meanwhile, so a test may patch an oracle."""
    global _is_caching
    before, _is_caching = _is_caching, False
    try:
        yield
    finally:
        _is_caching = before


class _Memory(Generic[_Result]):
    """The most recently used results."""

    def __init__(self, most: int) -> None:
        self._most = most
        self._results: dict[str, _Result] = {}

    def get(self, key: str, work_out: Callable[[], _Result]) -> _Result:
        if not _is_caching:
            return work_out()
        result = self._results.pop(key) if key in self._results else work_out()
        self._results[key] = result
        if len(self._results) > self._most:
            del self._results[next(iter(self._results))]
        return result


def _from_disk(question: str, work_out: Callable[[], _Result]) -> _Result:
    if not _is_caching:
        return work_out()
    with contextlib.suppress(KeyError):
        stored: _Result = cache.read(question)
        return stored
    answer = work_out()
    cache.write(question, answer)
    return answer

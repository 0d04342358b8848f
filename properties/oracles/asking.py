"""What every oracle has in common: its failures are its own, and its answers are kept."""

import contextlib
import functools
import hashlib
import json
import os
import pickle
from collections.abc import Callable
from pathlib import Path
from typing import Any, Concatenate, ParamSpec, TypeVar

from roofproof.compat.transformers_tracing import no_warnings_about_drawn_configs
from roofproof.compat.versions import MisfitError
from roofproof.harness.errors import NotApplicableError, OracleError, describe
from roofproof.harness.settings import SHARED_ANSWERS
from roofproof.spec.questions import Config

_Arguments = ParamSpec("_Arguments")
_Result = TypeVar("_Result")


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


def remembered(
    ask: Callable[Concatenate[Config, _Arguments], _Result],
) -> Callable[Concatenate[Config, _Arguments], _Result]:
    """Several laws and subjects ask about the same configs."""

    @functools.lru_cache(maxsize=4096)
    def by_text(text: str, *arguments: Any, **options: Any) -> _Result:
        return ask(json.loads(text), *arguments, **options)

    def by_config(config: Config, /, *arguments: Any, **options: Any) -> _Result:
        return by_text(json.dumps(config, sort_keys=True), *arguments, **options)

    return functools.wraps(ask)(by_config)


def shared(ask: Callable[_Arguments, _Result]) -> Callable[_Arguments, _Result]:
    """The workers of one run pass these answers to each other, in a folder that ends with it."""

    @functools.wraps(ask)
    def asked(*arguments: _Arguments.args, **options: _Arguments.kwargs) -> _Result:
        if not (folder := os.environ.get(SHARED_ANSWERS)):
            return ask(*arguments, **options)
        question = repr((ask.__module__, ask.__name__, arguments, options))
        path = Path(folder, hashlib.sha256(question.encode(errors="replace")).hexdigest())
        with contextlib.suppress(OSError, EOFError, pickle.UnpicklingError):  # or is half written
            known: _Result = pickle.loads(path.read_bytes())
            return known
        answer = ask(*arguments, **options)
        with contextlib.suppress(OSError):
            path.write_bytes(pickle.dumps(answer))
        return answer

    return asked

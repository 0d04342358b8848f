"""Calls a subject, and turns any way in which it misbehaves into a failed law."""

import contextlib
import io
import signal
import threading
import traceback
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NoReturn


class DeclinedError(Exception):
    """The subject raised NotImplementedError."""


class HungError(AssertionError):
    """The subject did not return in time. Such a failure is too slow to shrink."""


class _Alarm(BaseException):
    """Not an Exception, so that a subject's own `except Exception` does not swallow it."""


def guarded_call(name: str, call: Callable[[], Any], seconds: float) -> Any:
    printed = io.StringIO()
    try:
        with _time_limit(seconds), contextlib.redirect_stdout(printed):
            result = call()
    except NotImplementedError as error:
        raise DeclinedError(
            f"{name} declines: {error}" if error.args else f"{name} declines"
        ) from None
    except _Alarm:
        raise HungError(f"{name} did not return in {seconds:g} s (see --timeout)") from None
    except SystemExit as error:
        raise AssertionError(f"{name} tried to exit the process, with {error.code!r}") from None
    except KeyboardInterrupt:
        raise
    except BaseException as error:
        raise AssertionError(f"{name} raised {describe(error)}") from error
    if text := printed.getvalue():
        raise AssertionError(f"{name} printed {text[:60]!r}; keep standard output for the caller")
    return result


def describe(error: BaseException) -> str:
    """An exception and where it was raised, on one line."""
    frames = traceback.extract_tb(error.__traceback__)
    place = f" ({Path(frames[-1].filename).name}, line {frames[-1].lineno})" if frames else ""
    return f"{type(error).__name__}: {' '.join(str(error).split())[:400]}{place}"


@contextlib.contextmanager
def _time_limit(seconds: float) -> Iterator[None]:
    if not hasattr(signal, "setitimer") or threading.current_thread() != threading.main_thread():
        yield
        return

    def ring(*_: object) -> NoReturn:
        raise _Alarm

    handler = signal.signal(signal.SIGALRM, ring)
    timer = signal.setitimer(signal.ITIMER_REAL, seconds)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_REAL, *timer)
        signal.signal(signal.SIGALRM, handler)

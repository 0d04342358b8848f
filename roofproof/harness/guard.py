"""The boundary with a subject's code. Whatever that does wrong leaves here as a typed error."""

import contextlib
import dis
import errno
import io
import signal
import threading
import traceback
from collections.abc import Callable, Iterator
from contextvars import ContextVar
from typing import Any, NamedTuple, NoReturn

from roofproof.harness.errors import (
    DeclinedError,
    HungError,
    RaisedError,
    RefusedError,
    ViolationError,
)
from roofproof.harness.settings import Example
from roofproof.spec.writing import WriteError


class Call(NamedTuple):
    """A call into a subject. While the subject is being imported, it has no example."""

    name: str
    example: Example | None = None
    seconds: float | None = None


supervisor: ContextVar[Callable[[Call | None], None] | None] = ContextVar(
    "supervisor", default=None
)
"""In a worker, this tells the parent process of each call, and with None of its end."""


def in_a_worker() -> bool:
    return supervisor.get() is not None


class _Alarm(BaseException):
    """Not an Exception, so that a subject's own `except Exception` does not swallow it."""


@contextlib.contextmanager
def announced(call: Call) -> Iterator[None]:
    tell = supervisor.get() or (lambda _: None)
    tell(call)
    try:
        yield
    except Exception:  # anything else ends the worker, and this call is then the cause
        tell(None)
        raise
    tell(None)


def guarded_call(name: str, call: Callable[[], Any], seconds: float) -> Any:
    """By the contract, NotImplementedError declines an input and ValueError refuses it."""
    printed = io.StringIO()
    try:
        with _time_limit(seconds), contextlib.redirect_stdout(printed):
            result = call()
    except NotImplementedError as error:
        message = f"{name} declines: {error}" if error.args else f"{name} declines"
        raise DeclinedError(message) from None
    except ValueError as error:
        raise RefusedError(name, error) from error
    except _Alarm:
        raise HungError(f"{name} did not return in {seconds:g} s (see --timeout)") from None
    except SystemExit as error:
        raise ViolationError(f"{name} tried to exit the process, with {error.code!r}") from None
    except BaseException as error:
        if is_the_users_interrupt(error):
            raise
        if isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT):
            raise WriteError(f"the disk is full, so {name} cannot be judged: {error}") from None
        raise RaisedError(name, error) from error
    if text := printed.getvalue():
        raise ViolationError(f"{name} printed {text[:60]!r}; keep standard output for the caller")
    return result


def is_the_users_interrupt(error: BaseException) -> bool:
    """Ctrl-C, and not a `raise KeyboardInterrupt` in the subject. A worker never sees Ctrl-C."""
    if not isinstance(error, KeyboardInterrupt) or in_a_worker():
        return False
    *_, (frame, _) = traceback.walk_tb(error.__traceback__)
    return dis.opname[frame.f_code.co_code[frame.f_lasti]] != "RAISE_VARARGS"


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

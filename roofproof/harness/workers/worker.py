"""A process that runs functions for this one, and says what it was doing if it dies.

The worker announces each call into a subject. So a crash, or a hang outside Python, is pinned on
that call and its example, and a death between calls is not blamed on the subject.
"""

import contextlib
import gc
import os
import pickle
import queue
import signal
import subprocess
import sys
import tempfile
import threading
import time
import traceback
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import IO, Any, NamedTuple, TypeVar

import psutil

from roofproof.harness.guard import Call, supervisor
from roofproof.harness.workers.leftovers import (
    MARK,
    PARENT,
    end_descendants,
    end_marked,
    end_with_the_parent,
)
from roofproof.spec.errors import BadInputError

_Result = TypeVar("_Result")
_GRACE_SECONDS = 3  # a call that ignores its alarm for this long is stuck outside Python
_POLL_SECONDS = 0.25
_OBJECTS_BETWEEN_COLLECTIONS = 100_000
_START = (
    f"import sys; sys.path[:] = sys.argv[1:]; del sys.argv[1:]; import {__name__} as w; w.serve()"
)
# glibc would give each large tensor back to the system, which takes a fifth of a kernel's time.
KEEPING_FREED_MEMORY = {"MALLOC_MMAP_MAX_": "0", "MALLOC_TRIM_THRESHOLD_": str(2**32)}


class WorkerDiedError(Exception):
    def __init__(self, call: Call | None, hung: bool) -> None:
        what = "did not return in time (see --timeout)" if hung else "crashed or ended the process"
        super().__init__(
            f"{call.name} {what}" if call else "the worker process died outside the subject's code"
        )
        self.call = call


class _Reply(NamedTuple):
    result: Any = None
    error: Exception | None = None


class Worker:
    """A fresh interpreter. It starts when it is first called, and again if it has died or if
    this process's environment has changed, as a test's fixture may change it."""

    def __init__(self, environment: Mapping[str, str], *, silent: bool) -> None:
        self._environment, self._stderr = environment, subprocess.DEVNULL if silent else None
        self._folder, self._inherited = Path.cwd(), dict[str, str]()
        self._process: subprocess.Popen[bytes] | None = None
        self._cleanup = contextlib.ExitStack()
        self.calls = 0  # into subjects, so far

    def call(self, function: Callable[..., _Result], *arguments: Any) -> _Result:
        """The function, its arguments and its result are pickled."""
        inherited = {k: v for k, v in os.environ.items() if k != "PYTEST_CURRENT_TEST"}
        if inherited != self._inherited:
            self.close()
        self._inherited = inherited
        process = self._process or self._start()
        assert process.stdin
        try:
            with contextlib.suppress(BrokenPipeError):  # its death is reported below
                _send(process.stdin, pickle.dumps((function, arguments)))
            reply = self._inbox.reply(process, self._count_a_call)
        except BaseException:
            self.kill()
            self.close()
            raise
        if reply.error:
            raise reply.error
        result: _Result = reply.result
        return result

    def kill(self) -> None:
        """Another thread may call this, to end a `call` that is under way."""
        if (process := self._process) and process.poll() is None:
            with contextlib.suppress(psutil.Error):
                end_descendants(psutil.Process(process.pid))
            process.kill()

    def close(self) -> None:
        self._process = None
        with contextlib.suppress(BrokenPipeError):
            self._cleanup.close()

    def _count_a_call(self) -> None:
        self.calls += 1

    def _start(self) -> subprocess.Popen[bytes]:
        scratch = self._cleanup.enter_context(tempfile.TemporaryDirectory())
        # The laws are assertions, so they must not be optimized away.
        own = {"PYTHONOPTIMIZE": "", MARK: scratch, PARENT: str(os.getpid())}
        # A worker that is killed cannot clean up, so all its temporary files go in one folder.
        own |= {"TMPDIR": scratch, "HYPOTHESIS_STORAGE_DIRECTORY": scratch}
        process = self._process = subprocess.Popen(
            [sys.executable, "-P", "-W", "ignore", "-c", _START, *map(str, sys.path)],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=self._stderr,
            cwd=self._folder,
            env={**self._inherited, **self._environment, **own},
        )
        assert process.stdin
        assert process.stdout
        self._cleanup.callback(end_marked, scratch)
        self._cleanup.callback(_end, process)
        self._cleanup.callback(process.stdin.close)
        self._inbox = _Inbox(process.stdout)
        return process


def _end(process: subprocess.Popen[bytes]) -> None:
    """A worker exits when its input closes, which lets a subject's exit handlers run."""
    try:
        process.wait(_GRACE_SECONDS)
    except subprocess.TimeoutExpired:
        process.kill()
        process.wait()


class _Inbox:
    """Reads a worker's messages on a thread, since a pipe cannot be polled on every system."""

    def __init__(self, pipe: IO[bytes]) -> None:
        self._messages: queue.SimpleQueue[Call | _Reply | EOFError | None] = queue.SimpleQueue()
        threading.Thread(target=self._read, args=(pipe,), daemon=True).start()

    def reply(self, process: subprocess.Popen[bytes], on_call: Callable[[], None]) -> _Reply:
        call, deadline = None, None
        while True:
            try:
                message = self._messages.get(timeout=_POLL_SECONDS)
            except queue.Empty:
                hung = deadline is not None and time.monotonic() > deadline
                # It may be dead with its pipe still open, in a child that the subject started.
                if hung or process.poll() is not None:
                    raise WorkerDiedError(call, hung) from None
                continue
            if isinstance(message, _Reply):
                return message
            if isinstance(message, EOFError):
                raise WorkerDiedError(call, hung=False)
            if message and message.example is not None:
                on_call()
            call, deadline = message, None  # None says that the call has returned
            if call and call.seconds:
                deadline = time.monotonic() + call.seconds + _GRACE_SECONDS

    def _read(self, pipe: IO[bytes]) -> None:
        try:
            with pipe, contextlib.suppress(EOFError, pickle.UnpicklingError):
                while True:
                    self._messages.put(pickle.load(pipe))
        finally:
            self._messages.put(EOFError())


def serve() -> None:
    """The worker's side. It takes the two pipes for itself, so a subject cannot disturb them."""
    signal.signal(signal.SIGINT, lambda *_: None)  # on Ctrl-C, the parent ends this process
    gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS)
    end_with_the_parent()
    jobs, replies = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb")
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)
    supervisor.set(lambda call: _send(replies, call))
    while jobs.peek(1):
        _answer(pickle.load(jobs), replies)
    gc.freeze()  # collecting the frameworks' objects on the way out would take a second


def _answer(job: bytes, pipe: IO[bytes]) -> None:
    """The job is pickled twice, so that one which cannot be unpickled leaves the pipe in order."""
    try:
        function, arguments = pickle.loads(job)
        _send(pipe, _Reply(result=function(*arguments)))
    except BadInputError as error:
        _send(pipe, _Reply(error=error))
    except Exception:  # it may not survive pickling, and its traceback would not
        _send(pipe, _Reply(error=RuntimeError(f"in a worker process:\n{traceback.format_exc()}")))


def _send(pipe: IO[bytes], message: object) -> None:
    pipe.write(pickle.dumps(message))
    pipe.flush()

"""Runs each test in a session of the sanitizer, and writes its record for the command to read."""

import contextlib
import sys
import time
import uuid
from collections.abc import Callable, Iterator

from roofproof.sanitizer.gpu.hardware import find_gpu
from roofproof.sanitizer.limits import noting_errors
from roofproof.sanitizer.session import Observed, Session, running_session
from roofproof.sanitizing.outcomes import described, excuse_for
from roofproof.sanitizing.records import Record, RunSettings, Status, append_record
from roofproof.spec.errors import BadInputError


@contextlib.contextmanager
def session_for_the_command(settings: RunSettings) -> Iterator[Session]:
    with contextlib.ExitStack() as stack:
        try:
            session = stack.enter_context(running_session(find_gpu(settings.gpu), settings.budget))
        except BadInputError as error:
            settings.refusal.write_text(str(error), encoding="utf-8")
            sys.exit(2)
        yield session


class Recorder:
    """The record is also written at the start and after each new finding, in case of a crash."""

    def __init__(self, session: Session, folder: str, name: str) -> None:
        self.record = Record(name)
        self.observed = Observed(on_launch=self._after_a_launch)
        self.on_launch: Callable[[], None] | None = None
        self._session, self._folder, self._key = session, folder, uuid.uuid4().hex
        self._status: Status = "unfinished"
        self._noted: list[BaseException] = []

    @contextlib.contextmanager
    def recording(self) -> Iterator[None]:
        started = time.process_time()
        self._write()
        try:
            with self._session.observing(self.observed), noting_errors() as self._noted:
                yield
        finally:
            self.record.status = self._status
            self.record.cpu_seconds = round(time.process_time() - started, 3)
            self._noted.clear()
            self._write()

    def start_again(self) -> None:
        """A plug-in may rerun a test that has failed."""
        self._status = "unfinished"

    def judge(self, status: Status, error: BaseException | None, reason: str = "") -> Status:
        """Takes how the test, or a phase of it, ended. Gives what that comes to on a CPU.

        The session's `note_sampling` must have been called when it ended.
        """
        if excuse := excuse_for(error, self._noted, self.observed):
            status, reason = excuse
        elif status == "failed" and error:
            reason = described(error)
        if self._status != "failed":
            self._status, self.record.reason = status, reason
        return status

    def _after_a_launch(self) -> None:
        has_news = len(self.observed.findings) > len(self.record.findings)
        if has_news or len(self.observed.launches) > len(self.record.launches):
            self._write()
        if self.on_launch:
            self.on_launch()

    def _write(self) -> None:
        self.record.launches = dict(self.observed.launches)
        self.record.sampled_launches = dict(self.observed.sampled_launches)
        self.record.findings = list(self.observed.findings.values())
        append_record(self._folder, self._key, self.record)

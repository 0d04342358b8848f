"""A worker notes each call beforehand, so that a subject which kills it is still reported."""

import contextlib
import dataclasses
import faulthandler
import hashlib
import json
import os
import time
from collections.abc import Iterator
from pathlib import Path

from roofproof.properties.harness.declaration import Law
from roofproof.properties.harness.runner import GivenModel
from roofproof.properties.harness.settings import Example, Outcome
from roofproof.properties.harness.subject import Subject, Watcher

# A call that ignores its alarm for this long is stuck outside Python, and the worker must end.
_GRACE_SECONDS = 3


def watcher(
    folder: str, test: str, law: Law, subject: Subject, model: GivenModel | None
) -> Watcher:
    path = _path(folder, test)
    outcome = Outcome(
        law.name, law.statement, subject.name, "failed", model.name if model else None
    )

    def note(reason: str, example: Example | None = None, deadline: float | None = None) -> None:
        entry = vars(dataclasses.replace(outcome, reason=reason, counterexample=example))
        path.write_text(json.dumps([entry, deadline]), encoding="utf-8")

    @contextlib.contextmanager
    def watch(name: str, example: Example, seconds: float) -> Iterator[None]:
        note(name, example, time.time() + seconds)
        with Path(os.devnull).open("w") as nowhere:
            faulthandler.dump_traceback_later(seconds + _GRACE_SECONDS, exit=True, file=nowhere)
            try:
                yield
            finally:
                faulthandler.cancel_dump_traceback_later()

    note(subject.name)
    return watch


def last_words(folder: str, test: str) -> Outcome | None:
    """The outcome of a test whose worker died, if it had begun."""
    try:
        entry, deadline = json.loads(_path(folder, test).read_text(encoding="utf-8"))
    except (OSError, ValueError):
        return None
    outcome = Outcome(**entry)
    hung = deadline is not None and time.time() > deadline
    what = "did not return in time (see --timeout)" if hung else "crashed or ended the process"
    return dataclasses.replace(outcome, reason=f"{outcome.reason} {what}", examples=1)


def _path(folder: str, test: str) -> Path:
    return Path(folder, hashlib.sha256(test.encode()).hexdigest())

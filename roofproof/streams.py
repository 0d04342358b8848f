"""Standard output and error, made safe against a closed pipe, a full disk and a narrow locale."""

import io
import os
import sys
from typing import Any, TextIO

from roofproof.spec.errors import BadInputError

CLOSED_PIPE = 141  # what a shell reports for SIGPIPE


def guard_streams() -> None:
    """Below click and rich, since each would exit with status 1 on a closed pipe."""
    sys.stdout = sys.stdout and _guarded(sys.stdout, is_result=True)
    sys.stderr = sys.stderr and _guarded(sys.stderr, is_result=False)


def _guarded(stream: TextIO, *, is_result: bool) -> TextIO:
    sink: Any = _Sink(stream, is_result)
    return io.TextIOWrapper(sink, stream.encoding, "backslashreplace", write_through=True)


class _Sink(io.RawIOBase):
    """Losing the result ends the command. Losing progress or a warning does not."""

    def __init__(self, stream: TextIO, is_result: bool) -> None:
        self._buffer, self._is_result, self.name = stream.buffer, is_result, stream.name

    def writable(self) -> bool:
        return True

    def fileno(self) -> int:
        return self._buffer.fileno()

    def isatty(self) -> bool:
        return self._buffer.isatty()

    def write(self, data: Any) -> int:
        try:
            unwritten = memoryview(data)
            while unwritten:  # under PYTHONUNBUFFERED, a write may be partial
                unwritten = unwritten[self._buffer.write(unwritten) :]
            self._buffer.flush()
        except OSError as error:
            # Python flushes again as it exits, which would fail again and change the status.
            os.dup2(os.open(os.devnull, os.O_WRONLY), self.fileno())
            if self._is_result and isinstance(error, BrokenPipeError):
                sys.exit(CLOSED_PIPE)
            if self._is_result:
                raise BadInputError(f"cannot write standard output: {error.strerror}") from None
        return len(data)

"""Reads one JSON request a line, and writes one JSON reply a line."""

import json
import os
import shutil
import sys
from collections.abc import Callable
from typing import Any

from . import offline


def serve(device: dict[str, Any]) -> None:
    replies = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)  # vLLM logs to standard output
    offline.cut_off()  # before anything else is imported
    from . import pretence

    pretence.install(device)
    from . import replying

    replying.warm_up()
    for line in sys.stdin:
        print(in_a_fork(replying.reply_to, json.loads(line)), file=replies, flush=True)


def in_a_fork(reply_to: Callable[[Any], Any], request: Any) -> str:
    """vLLM keeps its state in globals, so a process can build only one model."""
    reading, writing = os.pipe()
    if not (child := os.fork()):
        try:
            with os.fdopen(writing, "w") as pipe:
                json.dump(reply_to(request), pipe)
            os._exit(0)
        finally:
            os._exit(1)
    os.close(writing)
    with os.fdopen(reading) as pipe:
        reply = pipe.read()
    if status := os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]):
        return json.dumps({"failure": f"its process ended with status {status}"})
    return reply


if __name__ == "__main__":
    gpu, scratch_folder = sys.argv[1:]
    serve(json.loads(gpu))
    shutil.rmtree(scratch_folder, ignore_errors=True)  # the client ended with no time to do so

"""Ends the processes that a subject leaves behind.

Each inherits a mark in its environment, so it is found even after it has left its process group.
"""

import contextlib
import os
import threading
import time

import psutil

MARK = "ROOFPROOF_WORKER"


def end_marked(mark: str) -> None:
    for process in psutil.process_iter():
        with contextlib.suppress(psutil.Error):  # it has ended, or is someone else's
            if process.pid != os.getpid() and process.environ().get(MARK) == mark:
                end_descendants(process)
                process.kill()


def end_descendants(process: psutil.Process) -> None:
    """These may have been given an environment of their own."""
    for child in process.children(recursive=True):
        with contextlib.suppress(psutil.Error):
            child.kill()


def end_with_the_parent() -> None:
    """A parent that is killed cannot end its workers, so each watches for that."""
    parent, mark = os.getppid(), os.environ[MARK]

    def watch() -> None:
        while os.getppid() == parent:
            time.sleep(0.5)
        end_descendants(psutil.Process())
        end_marked(mark)
        os._exit(1)

    threading.Thread(target=watch, daemon=True).start()

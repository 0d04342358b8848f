"""Ends the processes that a subject leaves behind, and a worker whose parent has gone.

Each process inherits a mark in its environment, so it is found even after it has left its group.
"""

import atexit
import contextlib
import os
import shutil
import threading
import time

import psutil

MARK = "ROOFPROOF_WORKER"
PARENT = "ROOFPROOF_PARENT"  # its process id: it may be gone before the worker has started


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
    """A parent that is killed cannot end its workers or remove their folders, so each watches."""
    parent, mark = os.getppid(), os.environ[MARK]

    def clean_up_if_orphaned() -> None:
        if os.getppid() != parent or not psutil.pid_exists(int(os.environ[PARENT])):
            end_descendants(psutil.Process())
            end_marked(mark)
            shutil.rmtree(mark, ignore_errors=True)
            os._exit(1)

    def watch() -> None:
        while True:
            clean_up_if_orphaned()
            time.sleep(0.5)

    atexit.register(clean_up_if_orphaned)  # its pipes close with the parent, which may end it first
    threading.Thread(target=watch, daemon=True).start()

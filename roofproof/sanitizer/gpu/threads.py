"""Carries the simulation into the threads that start while it is on.

torch's modes and our context variables belong to one thread, so another's launch would go unseen.
"""

import contextlib
import contextvars
import threading
from typing import Any
from unittest import mock

import torch
from torch.utils import _python_dispatch


def in_new_threads_too() -> contextlib.AbstractContextManager[Any]:
    start = threading.Thread.start

    def start_in_the_simulation(thread: threading.Thread) -> None:
        context, run = contextvars.copy_context(), thread.run
        function_modes = torch.overrides._get_current_function_mode_stack()
        dispatch_modes = _python_dispatch._get_current_dispatch_mode_stack()

        def run_in_the_modes() -> None:
            for function_mode in function_modes:
                torch.overrides._push_mode(function_mode)
            for dispatch_mode in dispatch_modes:
                torch._C._push_on_torch_dispatch_stack(dispatch_mode)
            try:
                context.run(run)
            finally:  # or torch would free them after the thread has given up Python
                for _ in dispatch_modes:
                    _python_dispatch._pop_mode()
                for _ in function_modes:
                    torch.overrides._pop_mode()

        vars(thread)["run"] = run_in_the_modes
        start(thread)

    return mock.patch.object(threading.Thread, "start", start_in_the_simulation)

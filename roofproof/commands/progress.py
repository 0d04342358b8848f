"""Progress on standard error: live on a terminal, and a line now and then in a log."""

import contextlib
import threading
import time
from collections.abc import Callable, Iterator

from rich.console import Console
from rich.live import Live
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeElapsedColumn

from roofproof.harness.running.outcome import Outcome

_WORTH_A_LINE, _BETWEEN_LINES, _BETWEEN_LINES_OF_A_CHECK = 2, 5, 30  # seconds


@contextlib.contextmanager
def showing_progress(
    total: int, seed: int, ended: list[Outcome]
) -> Iterator[Callable[[Outcome], None]]:
    """Yields a function to call with each outcome, which it also adds to `ended`."""
    console = Console(stderr=True, markup=False, highlight=False)
    columns = (
        TimeElapsedColumn(),
        BarColumn(),
        MofNCompleteColumn(),
        TextColumn("{task.description}"),
    )
    bar = Progress(*columns, console=console, transient=True, redirect_stdout=False)
    task = bar.add_task(f"seed {seed}", total=total)

    next_line = time.monotonic() + _BETWEEN_LINES_OF_A_CHECK

    def show(outcome: Outcome) -> None:
        nonlocal next_line
        line = f"{outcome.status} {outcome.name}"
        bar.update(task, advance=1, description=line)
        ended.append(outcome)
        if not console.is_terminal and time.monotonic() > next_line:
            next_line = time.monotonic() + _BETWEEN_LINES_OF_A_CHECK
            console.print(f"[{len(ended)}/{total}, seed {seed}] {line}", soft_wrap=True)

    with bar if console.is_terminal else contextlib.nullcontext():
        yield show


@contextlib.contextmanager
def showing_a_search(status: Callable[[], str]) -> Iterator[None]:
    """A short search shows nothing."""
    console, ended = Console(stderr=True, markup=False, highlight=False), threading.Event()
    started = time.monotonic()

    def line() -> str:
        return f"[{time.monotonic() - started:.0f} s] {status() or 'starting'}"

    def show() -> None:
        if console.is_terminal and not ended.wait(_WORTH_A_LINE):
            with Live(console=console, get_renderable=line, transient=True, redirect_stdout=False):
                ended.wait()
        while not ended.wait(_BETWEEN_LINES):
            if status():
                console.print(line(), soft_wrap=True)

    thread = threading.Thread(target=show, daemon=True)
    thread.start()
    try:
        yield
    finally:
        ended.set()
        thread.join()

"""Progress on standard error: a bar on a terminal, and a line for each law in a log."""

import contextlib
import itertools
from collections.abc import Callable, Iterator

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeElapsedColumn

from roofproof.properties.harness.outcome import Outcome


@contextlib.contextmanager
def showing_progress(total: int) -> Iterator[Callable[[Outcome], None]]:
    """Yields a function to call with each outcome."""
    console = Console(stderr=True, markup=False, highlight=False)
    columns = (
        TimeElapsedColumn(),
        BarColumn(),
        MofNCompleteColumn(),
        TextColumn("{task.description}"),
    )
    bar = Progress(*columns, console=console, transient=True, redirect_stdout=False)
    task, done = bar.add_task("starting", total=total), itertools.count(1)

    def show(outcome: Outcome) -> None:
        line = f"{outcome.status} {outcome.name}"
        bar.update(task, advance=1, description=line)
        if not console.is_terminal:
            console.print(f"[{next(done)}/{total}] {line}", soft_wrap=True)

    with bar if console.is_terminal else contextlib.nullcontext():
        yield show

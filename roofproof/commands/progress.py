"""Progress on standard error: a bar on a terminal, and a line for each slow law in a log."""

import contextlib
from collections.abc import Callable, Iterator

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeElapsedColumn

from roofproof.properties.harness.outcome import Outcome

_WORTH_A_LINE = 2  # seconds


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

    def show(outcome: Outcome) -> None:
        line = f"{outcome.status} {outcome.name}"
        bar.update(task, advance=1, description=line)
        ended.append(outcome)
        if not console.is_terminal and outcome.seconds >= _WORTH_A_LINE:
            console.print(f"[{len(ended)}/{total}, seed {seed}] {line}", soft_wrap=True)

    with bar if console.is_terminal else contextlib.nullcontext():
        yield show

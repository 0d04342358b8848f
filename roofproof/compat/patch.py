"""A patch: a problem in a library, a probe for it, and replacements that can be undone."""

import contextlib
import functools
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from roofproof.compat.versions import MisfitError

Replacements = Callable[[], Iterable[contextlib.AbstractContextManager[Any]]]
Probe = Callable[[], bool]

PATCHES: list["Patch"] = []


class Patch:
    def __init__(self, library: str, probe: Probe | None, replacements: Replacements) -> None:
        self.library = library
        self.name = replacements.__name__
        self.module = replacements.__module__
        self.probe = probe
        self._replacements = replacements
        self._active = False

    def problem_is_present(self) -> bool:
        """Many of the problems are crashes, so a probe that raises has found its problem."""
        if self.probe is None:
            return True
        try:
            return self.probe()
        except Exception:
            return True

    @functools.cached_property
    def is_needed(self) -> bool:
        return self.problem_is_present()

    @contextlib.contextmanager
    def applied(self) -> Iterator[None]:
        """It may be nested. Raises MisfitError if the library has changed too much."""
        if self._active or not self.is_needed:
            yield
            return
        with contextlib.ExitStack() as undo:
            try:
                for replacement in self._replacements():
                    undo.enter_context(replacement)
            except Exception as error:  # the private parts that it replaces have changed
                raise MisfitError(self.library, f"the patch {self.name}", error) from error
            self._active = True
            undo.callback(setattr, self, "_active", False)
            yield

    def require_to_work(self) -> None:
        """While it is applied, its probe must run, and find nothing."""
        try:
            if self.probe and self.probe():
                raise ValueError("its problem remains")
        except Exception as error:
            raise MisfitError(self.library, f"the patch {self.name}", error) from error


def patch(library: str, probe: Probe | None = None) -> Callable[[Replacements], Patch]:
    """Declares a patch. The function yields its replacements, and its docstring is the problem.

    `probe` returns true while the library has that problem, and the patch is applied only then. A
    patch that adds a hook or saves time has no probe, and is always applied.
    """

    def declare(replacements: Replacements) -> Patch:
        PATCHES.append(Patch(library, probe, replacements))
        return PATCHES[-1]

    return declare


@contextlib.contextmanager
def applied(*patches: Patch) -> Iterator[None]:
    with contextlib.ExitStack() as undo:
        for each in patches:
            undo.enter_context(each.applied())
        yield

"""Finds a launch that a GPU would refuse for its grid. The interpreter takes any."""

from roofproof.sanitizer.checks.base import Check, Launch
from roofproof.sanitizer.findings import Finding, Program, launching_line

_MOST_PROGRAMS = (2**31 - 1, 65535, 65535)  # on each axis


class OversizedGrids(Check):
    needs_every_access = False

    def on_grid(self, launch: Launch, grid: Program) -> None:
        for axis, (programs, most) in enumerate(zip(grid, _MOST_PROGRAMS, strict=True)):
            if programs > most and all(grid):  # Triton does not launch an empty grid
                message = (
                    f"{launch.kernel} is launched with {programs:,} programs on axis {axis} of its "
                    f"grid, where a GPU allows {most:,}"
                )
                file, line = launching_line()
                self.report(
                    Finding("oversized grid", launch.kernel, file, line, grid, None, None, message)
                )

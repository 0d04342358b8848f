"""The summary of `make gpu`, in Markdown."""

import json
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from roofproof import markdown
from roofproof.tracking.gpu.settings import SETTINGS
from roofproof.tracking.history.figures import score

_LOG_LINES = 20


class StageResult(NamedTuple):
    name: str
    ending: str  # in words
    is_green: bool
    seconds: float | None = None


class Swept(NamedTuple):
    seconds: Mapping[str, Mapping[str, float]]  # by shape and setting
    replay_seconds: float

    def score_of(self, setting: str) -> float | None:
        """A shape that the setting does not change was timed only under the default."""
        times = {shape: each.get(setting, each["default"]) for shape, each in self.seconds.items()}
        return score(times, self.replay_seconds)


def summary(title: str, finished: Sequence[StageResult], results: Path) -> str:
    rows = [
        [each.name, each.ending, "-" if each.seconds is None else f"{each.seconds:.0f}"]
        for each in finished
    ]
    parts = ["# make gpu", markdown.titled_table(title, ["stage", "verdict", "seconds"], rows)]
    for stage in finished:
        own_summary = results / f"{stage.name}.md"
        if own_summary.exists():
            parts.append(own_summary.read_text(encoding="utf-8").strip())
        elif not stage.is_green:
            parts.append(f"## {stage.name}: {stage.ending}")
            parts.append(markdown.code_block(_end_of_the_logs(stage.name, results)))
    if (sweep := results / "sweep.jsonl").exists():
        parts += _sweep_tables(read_sweep(sweep))
    return markdown.document(*parts)


def read_sweep(file: Path) -> Swept:
    seconds: dict[str, dict[str, float]] = {}
    replay_seconds = 0.0
    for line in file.read_text(encoding="utf-8").splitlines():
        is_whole = line.startswith("{") and line.endswith("}")  # the last may have been cut off
        if is_whole and "seconds" in (entry := json.loads(line)):
            seconds.setdefault(entry["shape"], {})[entry["setting"]] = entry["seconds"]
            replay_seconds = entry["replay_seconds"]
    with_a_default = {shape: times for shape, times in seconds.items() if "default" in times}
    return Swept(with_a_default, replay_seconds)


def _end_of_the_logs(stage: str, results: Path) -> list[str]:
    logs = sorted(results.glob(f"{stage}.*"), key=lambda path: path.suffix != ".log")
    text = "".join(log.read_text("utf-8", "replace") for log in logs)
    return text.splitlines()[-_LOG_LINES:]


def _sweep_tables(swept: Swept) -> list[str]:
    best_rows = []
    for shape, times in swept.seconds.items():
        best = min(times, key=times.__getitem__)
        best_rows.append(
            [shape, f"{times['default'] * 1e6:,.1f}", f"{times[best] * 1e6:,.1f}", best]
        )
    scores = {name: swept.score_of(name) for name in ["default", *SETTINGS]}
    score_rows = [[name, f"{points:.2f}"] for name, points in scores.items() if points]
    header = ["shape", "default, µs", "best, µs", "its setting"]
    return [
        markdown.titled_table("The sweep of launch settings", header, best_rows),
        markdown.titled_table("The score under each setting", ["setting", "score"], score_rows),
    ]

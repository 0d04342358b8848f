"""Times `check` and the tests beside those of an earlier commit, on the same two cores.

Both trees run on this interpreter and its libraries, so only roofproof's own code differs.
"""

import compileall
import contextlib
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from roofproof.properties.oracles import cache

ROOT = Path(__file__).parents[1]
BASELINE = "2a9b45c"
LOGS = ROOT / ".roofproof/speed"

_CHECK = ("roofproof", "check")
_TESTS = ("pytest", "--numprocesses", "2", "--dist", "worksteal")  # as `make test` in both trees


class Timing(NamedTuple):
    seconds: float
    cpu_seconds: float
    passed: bool


class Ratio(NamedTuple):
    what: str
    against: str
    ours: Timing
    other: Timing
    target: float

    @property
    def value(self) -> float:
        return self.ours.seconds / self.other.seconds

    @property
    def is_met(self) -> bool:
        """A run that failed may have stopped early, so its time meets no target."""
        return self.ours.passed and self.value <= self.target

    def as_json(self) -> dict[str, Any]:
        return {
            "what": self.what,
            "against": self.against,
            "ours": self.ours._asdict(),
            "other": self.other._asdict(),
            "ratio": round(self.value, 3),
            "cpu_ratio": round(self.ours.cpu_seconds / self.other.cpu_seconds, 3),
            "target": self.target,
            "met": self.is_met,
        }


def check_ratios(rounds: int, options: Sequence[str] = ()) -> list[Ratio]:
    """The three runs alternate, so that a machine whose speed drifts slows each alike."""
    command = [*_CHECK, *options]
    before, cold, warm = [], [], []
    with _baseline_tree() as baseline:
        for _ in range(rounds):
            with _empty_folder() as caches:
                before.append(_timed("check-baseline", command, baseline, caches, cwd=caches))
            with _empty_folder() as caches:
                cold.append(_timed("check-cold", command, ROOT, caches, cwd=caches))
                warm.append(_timed("check-warm", command, ROOT, caches, cwd=caches))
    return [
        Ratio("`check`, cold", f"`check` at {BASELINE}", _median(cold), _median(before), 0.8),
        Ratio("`check`, warm", "`check`, cold", _median(warm), _median(cold), 0.5),
    ]


def suite_ratios(options: Sequence[str] = ()) -> list[Ratio]:
    command = [*_TESTS, *options]
    with _empty_folder() as caches:
        ours = _timed("tests", command, ROOT, caches, cwd=ROOT)
    with _baseline_tree() as baseline, _empty_folder() as caches:
        before = _timed("tests-baseline", command, baseline, caches, cwd=baseline)
    return [Ratio("`make test`, cold", f"`make test` at {BASELINE}", ours, before, 0.5)]


def compile_bytecode(tree: Path) -> None:
    """pip compiles what it installs. In a checkout under PYTHONDONTWRITEBYTECODE, nothing would."""
    for folder in ("roofproof", "spec", "impl", "properties", "golden", "gpu_tests"):
        compileall.compile_dir(tree / folder, quiet=1)


def with_caches_in(folder: str | Path) -> dict[str, str]:
    """Environment variables that keep a run away from the user's own caches."""
    return {
        "XDG_CACHE_HOME": str(Path(folder, "cache")),
        "TRITON_CACHE_DIR": str(Path(folder, "cache/triton")),
        cache.VARIABLE: str(Path(folder, "cache/oracles")),
    }


def children_cpu_seconds() -> float:
    times = os.times()
    return times.children_user + times.children_system


@contextlib.contextmanager
def _empty_folder() -> Iterator[Path]:
    with tempfile.TemporaryDirectory() as folder:
        yield Path(folder)


@contextlib.contextmanager
def _baseline_tree() -> Iterator[Path]:
    with _empty_folder() as folder:
        tree = folder / "baseline"
        subprocess.run(["git", "clone", "-q", "--shared", "--no-checkout", ROOT, tree], check=True)
        if subprocess.run(["git", "-C", tree, "checkout", "-q", "--detach", BASELINE]).returncode:
            sys.exit(f"this clone lacks commit {BASELINE}: run `git fetch --unshallow`")
        compile_bytecode(tree)
        yield tree


def _timed(name: str, command: Sequence[str], tree: Path, caches: Path, cwd: Path) -> Timing:
    """`command` starts with a module's name. `tree` comes before the installed roofproof."""
    environment = os.environ | with_caches_in(caches) | {"PYTHONPATH": str(tree)}
    if tree != ROOT:  # the installed roofproof names a plug-in that the baseline does not have
        environment["PYTEST_ADDOPTS"] = "-p no:roofproof.pytest_verdict"
    LOGS.mkdir(parents=True, exist_ok=True)
    log = LOGS / f"{name}.log"
    started, cpu_before = time.perf_counter(), children_cpu_seconds()
    with log.open("wb") as output:
        status = subprocess.call(
            [sys.executable, "-m", *command], cwd=cwd, env=environment, stdout=output, stderr=output
        )
    seconds, cpu_seconds = time.perf_counter() - started, children_cpu_seconds() - cpu_before
    verdict = f"FAILED: see {log}" if status else "passed"
    print(f"{name:16}{seconds:8.1f} s{cpu_seconds:8.1f} CPU s  {verdict}", flush=True)
    return Timing(round(seconds, 1), round(cpu_seconds, 1), passed=status == 0)


def _median(timings: Sequence[Timing]) -> Timing:
    return Timing(
        statistics.median(each.seconds for each in timings),
        statistics.median(each.cpu_seconds for each in timings),
        all(each.passed for each in timings),
    )

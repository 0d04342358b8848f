"""How often `bench --compare` raises a false alarm, and how soon it finds a real slowdown.

python -m tools.tracking [SEED]

Each simulated series goes through the real verdicts, run by run, and is saved as `bench` would save
it. The noise is between runs, so more rounds of a shape in doubt are taken to change nothing.
The result goes to docs/measured.json.
"""

import sys
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from roofproof.tracking.history.runs import CONTROL, Measurement, Run
from roofproof.tracking.history.verdicts import Thresholds, judge, level_changes
from tools import measured

NOISE, SHAPES, EARLIER_RUNS = 0.0063, 17, 25  # the built-in benchmarks are 12 shapes and 5 steps
Noise = Callable[[np.random.Generator, Any], Any]
NOISES: dict[str, Noise] = {
    "Gaussian": lambda random, size: NOISE * random.standard_normal(size),
    "Student's t, 3 degrees of freedom": lambda r, size: NOISE * r.standard_t(3, size) / 3**0.5,
    "Gaussian, with one run in 50 slower by 3%": lambda random, size: (
        NOISE * random.standard_normal(size) + np.where(random.random(size) < 0.02, 0.03, 0)
    ),
    "Gaussian, but 1.5%": lambda random, size: 0.015 * random.standard_normal(size),
}
STEP, DRIFT = [1.02] * 5, [1.01**run for run in range(1, 11)]


def simulated(noise: Noise, random: np.random.Generator, factors: list[float]) -> list[Run]:
    """Only the first shape follows `factors`. The control peer is as noisy as the kernel."""
    times, controls = np.exp(noise(random, (2, len(factors), SHAPES)))
    times[:, 0] *= factors
    return [
        Run(
            {},
            None,
            {str(n): _measured(str(n), *each) for n, each in enumerate(zip(*run, strict=True))},
        )
        for run in zip(times.tolist(), controls.tolist(), strict=True)
    ]


def _measured(name: str, seconds: float, control: float) -> Measurement:
    extra = {"peers": {CONTROL: control}}
    return Measurement(name, "attention", seconds, 0.99 * seconds, 0.01, extra, control)


def alarms(runs: list[Run], first: int, shape: str | None = None) -> Iterator[bool]:
    """For each run from `first` on: whether that shape, or else any, makes `bench` exit with 1."""
    history = runs[:first]
    for run in runs[first:]:
        names = [shape] if shape else run.measurements
        verdicts = {name: judge(history, run, name, Thresholds()) for name in names}
        is_slower = any(each.regressions for each in verdicts.values())
        doubted = [name for name, each in verdicts.items() if each.may_be_slower]
        history.append(
            run._replace(standing="regressed" if is_slower else "baseline", doubted=doubted)
        )
        yield is_slower


def figures(noise: Noise, seed: int, series: int) -> dict[str, Any]:
    random, flat = np.random.default_rng(seed), [1.0] * EARLIER_RUNS

    def found(factors: list[float]) -> float:
        trials = (simulated(noise, random, flat + factors) for _ in range(series))
        return sum(any(alarms(runs, EARLIER_RUNS, "0")) for runs in trials) / series

    def is_placed() -> bool:
        runs = [run.measurements["0"] for run in simulated(noise, random, flat + 2 * STEP)]
        return EARLIER_RUNS in [shift.at for shift in level_changes(runs, SHAPES, Thresholds())]

    quiet = [
        alarm
        for _ in range(series // 20)
        for alarm in alarms(simulated(noise, random, [1.0] * 81), 1)
    ]
    return {
        "quiet_runs": len(quiet),
        "false_alarms": sum(quiet) / len(quiet),
        "steps": found(STEP),
        "drifts": found(DRIFT),
        "placed": sum(is_placed() for _ in range(series)) / series,
    }


if __name__ == "__main__":
    chosen = int(sys.argv[1]) if sys.argv[1:] else int(np.random.default_rng().integers(10**9))
    results = {name: figures(noise, chosen, 1000) for name, noise in NOISES.items()}
    print(*results.items(), sep="\n")
    measured.save("tracking", seed=chosen, series=1000, noises=results)

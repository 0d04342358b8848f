"""The figures of one run, as `bench --json` prints them."""

import statistics
from collections.abc import Iterable, Mapping
from typing import Any

from roofproof.contracts.shapes import Case
from roofproof.tracking.history.runs import CONTROL, Measurement, Run
from roofproof.tracking.history.verdicts import Comparison, Thresholds

LAYERS = {"sliding": 46, "full": 16}  # in Muse Spark
# SGLang with FlashAttention-3 on an H200, by batch and q_len, from a challenge entrant's write-up.
SGLANG_MICROSECONDS = {
    (1, 1): {"sliding": 20.9, "full": 31.3},
    (16, 1): {"sliding": 26.6, "full": 201.1},
    (32, 1): {"sliding": 31.7, "full": 384.1},
    (1, 8): {"sliding": 22.9, "full": 36.6},
    (16, 8): {"sliding": 29.1, "full": 205.6},
    (32, 8): {"sliding": 34.2, "full": 389.8},
}
# That table leaves out a replay's fixed cost. We leave out our own, but never more than it did.
PUBLISHED_REPLAY_SECONDS = 4e-6
_OF_A_SHAPE = ("share_of_copy_bandwidth", "peers", "versus", "clocks")


def run_figures(run: Run, verdicts: Mapping[str, Comparison]) -> dict[str, Any]:
    timed = [each for each in run.measurements.values() if each.group == "attention"]
    steps = [each for each in run.measurements.values() if each.group == "steps"]
    as_published = {
        each.name: each.seconds for each in timed if not (each.fingerprint or each.extra["eager"])
    }
    points = score(as_published, run.machine["replay_seconds"])
    return {
        "machine": run.machine,
        "commit": run.commit,
        "shapes": [_timing(each, verdicts) | _of_a_shape(each) for each in timed],
        "steps": [_timing(each, verdicts) | dict(each.extra) for each in steps],
        "score": points,
        "regressions": [r._asdict() for each in verdicts.values() for r in each.regressions],
        "warnings": [
            f"{name} is inconclusive: {each.doubt}."
            for name, each in verdicts.items()
            if each.doubt
        ],
        "notes": list(_notes(run, timed, points)),
    }


def score(seconds: Mapping[str, float], replay_seconds: float) -> float | None:
    """The geometric mean, over six workloads, of SGLang's time for a model's layers over ours."""
    fixed_cost = min(replay_seconds, PUBLISHED_REPLAY_SECONDS)
    ratios = []
    for (batch, q_len), microseconds in SGLANG_MICROSECONDS.items():
        theirs = ours = 0.0
        for layer, layers in LAYERS.items():
            name = Case(layer, batch, q_len).name
            if name not in seconds:
                return None
            theirs += layers * microseconds[layer] / 1e6
            ours += layers * (seconds[name] - fixed_cost)
        if ours <= 0:
            return None
        ratios.append(theirs / ours)
    return statistics.geometric_mean(ratios)


def poor_baselines(run: Run, thresholds: Thresholds) -> Iterable[str]:
    for name, each in run.measurements.items():
        if each.extra.get("throttled"):
            yield f"{name} makes a poor baseline: the GPU was throttled."
        elif each.spread > thresholds.one_run:
            yield f"{name} makes a poor baseline: its rounds spread by {each.spread:.0%}."


def _timing(timed: Measurement, verdicts: Mapping[str, Comparison]) -> dict[str, Any]:
    figures: dict[str, Any] = {
        "name": timed.name,
        "seconds": timed.seconds,
        "spread": timed.spread,
        "floor_seconds": timed.extra["floor_seconds"],
        "share_of_floor": timed.extra["floor_seconds"] / timed.seconds,
    }
    if compared := verdicts.get(timed.name):
        figures.update(change=compared.change, noise=compared.noise, verdict=compared.verdict)
    return figures


def _of_a_shape(timed: Measurement) -> dict[str, Any]:
    peers = timed.extra["peers"]
    figures = {key: timed.extra[key] for key in _OF_A_SHAPE if key in timed.extra}
    figures["speedups"] = {peer: theirs / timed.seconds for peer, theirs in peers.items()}
    figures["best_peer"] = min(peers.keys() - {CONTROL}, key=peers.get, default=None)
    return figures


def _notes(run: Run, timed: list[Measurement], points: float | None) -> Iterable[str]:
    if any(each.extra["peers"] or each.extra["peers_left_out"] for each in timed):
        yield (
            "Peers are timed on attention alone. sdpa and flex read a 16-bit copy of an 8-bit "
            f"cache, and {CONTROL} only shows whether the machine's speed changed."
        )
    left_out = {peer: why for each in timed for peer, why in each.extra["peers_left_out"].items()}
    yield from (f"The peer {peer} was left out: {why}." for peer, why in left_out.items())
    if points and "H200" not in run.device:
        yield "The score is against a table timed on an H200, which this GPU is not."
    if run.device.startswith("CPU"):
        yield "These times are a CPU's. They say nothing of a GPU's speed."

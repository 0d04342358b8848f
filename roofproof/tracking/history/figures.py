"""The figures of one run, as `bench --json` prints them."""

from collections.abc import Iterable, Mapping
from typing import Any

from roofproof.tracking.cases import score
from roofproof.tracking.history.runs import CONTROL, Measurement, Run
from roofproof.tracking.history.verdicts import Judged, Limits

_OF_A_SHAPE = ("share_of_copy_bandwidth", "peers", "versus", "clocks")


def measured(run: Run, verdicts: Mapping[str, Judged]) -> dict[str, Any]:
    timed = [each for each in run.measurements.values() if each.group == "attention"]
    steps = [each for each in run.measurements.values() if each.group == "steps"]
    as_published = (each for each in timed if not (each.fingerprint or each.extra["eager"]))
    points = score(
        {each.name: each.seconds for each in as_published}, run.machine["replay_seconds"]
    )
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
        "notes": [*_notes(run, timed, points)],
    }


def poor_baselines(run: Run, limits: Limits) -> Iterable[str]:
    for name, each in run.measurements.items():
        if each.extra.get("throttled"):
            yield f"{name} makes a poor baseline: the GPU was throttled."
        elif each.spread > limits.one_run:
            yield f"{name} makes a poor baseline: its rounds spread by {each.spread:.0%}."


def _timing(timed: Measurement, verdicts: Mapping[str, Judged]) -> dict[str, Any]:
    judged = verdicts.get(timed.name)
    return {
        "name": timed.name,
        "seconds": timed.seconds,
        "spread": timed.spread,
        "floor_seconds": timed.extra["floor_seconds"],
        "share_of_floor": timed.extra["floor_seconds"] / timed.seconds,
        **{key: getattr(judged, key) for key in ("change", "noise", "verdict") if judged},
    }


def _of_a_shape(timed: Measurement) -> dict[str, Any]:
    peers = timed.extra["peers"]
    return {
        **{key: timed.extra[key] for key in _OF_A_SHAPE if key in timed.extra},
        "speedups": {peer: theirs / timed.seconds for peer, theirs in peers.items()},
        "best_peer": min(peers.keys() - {CONTROL}, key=peers.get, default=None),
    }


def _notes(run: Run, timed: list[Measurement], points: float | None) -> Iterable[str]:
    if timed:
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

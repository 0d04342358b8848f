"""`make strength`: how much the suite catches, and whether it lets sound subjects through.

Each run takes a fresh seed, so that no law or pin can have been written for its sample.
"""

import dataclasses
import functools
import multiprocessing
import secrets
import sys
from concurrent.futures import Executor, ProcessPoolExecutor
from typing import Any

import click
import torch

from roofproof.compat.devices import prepare_device
from roofproof.properties.harness.isolation import run
from roofproof.properties.harness.plan import plan
from roofproof.request import read_request
from tests.faults.calculators import CALCULATOR_FAULTS
from tests.faults.kernels import KERNEL_FAULTS, SOUND_KERNELS
from tests.faults.triton_kernels import TRITON_FAULTS
from tests.faults.trying import FAULTS, attack
from tools import measured, mutation

PARTS = ("planted", "sound", "mutants")
BUILT_IN = {"exact": "calculator", "course": "calculator", "triton": "kernel"}
GROUPS = {
    "a calculator": CALCULATOR_FAULTS,
    "a torch kernel": KERNEL_FAULTS,
    "the Triton kernel's source": TRITON_FAULTS,
}


def seeds_caught(name: str, seeds: range, pinned: bool) -> int:
    outcomes = (attack(FAULTS[name], seed, pinned) for seed in seeds)
    return sum(each.blame == "subject" and each.counterexample is not None for each in outcomes)


def planted(pool: Executor, seeds: range) -> bool:
    groups = {group: {"faults": len(names)} for group, names in GROUPS.items()}
    for pinned in (True, False):
        count = functools.partial(seeds_caught, seeds=seeds, pinned=pinned)
        caught = dict(zip(FAULTS, pool.map(count, FAULTS), strict=True))
        how = "with_pins" if pinned else "search"
        for group, names in GROUPS.items():
            groups[group][f"{how}_every_seed"] = sum(caught[name] == len(seeds) for name in names)
            groups[group][f"{how}_runs"] = sum(caught[name] for name in names)
        for name, times in caught.items():
            if times < len(seeds):
                print(f"{how}: {name!r} is caught on {times} of {len(seeds)} seeds", flush=True)
    print(*(f"Faults in {group}: {counts}" for group, counts in groups.items()), sep="\n")
    measured.save("planted", first_seed=seeds[0], seeds=len(seeds), groups=groups)
    return all(each["with_pins_every_seed"] == each["faults"] for each in groups.values())


def false_alarms(name: str, seed: int, pinned: bool) -> list[str]:
    target = SOUND_KERNELS[name]() if name in SOUND_KERNELS else name
    subject: dict[str, Any] = {BUILT_IN.get(name, "kernel"): target}
    any_shape = name in SOUND_KERNELS
    request = read_request(**subject, seed=seed, any_shape=any_shape, failures_folder=None)
    if not pinned:
        drawn = [dataclasses.replace(law, pinned=()) for law in request.laws if law.domains]
        request = request._replace(laws=drawn)
    failures = [outcome for outcome in map(run, plan(request)) if outcome.status == "failed"]
    for each in failures:
        print(f"{name!r} fails {each.name} on seed {seed}: {each.reason} {each.counterexample}")
    return [each.name for each in failures]


def sound(pool: Executor, seeds: range) -> bool:
    """The pinned examples are the same on every seed, so they run on the first only."""
    runs = [
        (name, seed, seed == seeds[0]) for name in (*BUILT_IN, *SOUND_KERNELS) for seed in seeds
    ]
    alarms = list(pool.map(false_alarms, *zip(*runs, strict=True)))
    passed = sum(not each for each in alarms)
    print(f"Sound subjects: {passed} of {len(runs)} runs pass", flush=True)
    measured.save(
        "sound",
        first_seed=seeds[0],
        seeds=len(seeds),
        runs=len(runs),
        passed=passed,
        laws_that_failed=sorted({law for each in alarms for law in each}),
    )
    return passed == len(runs)


@click.command()
@click.argument("parts", nargs=-1, type=click.Choice(PARTS))
@click.option("--seed", type=int, help="Repeat an earlier run [a fresh one].")
@click.option("--seeds", default=10, help="How many to try each subject on, from --seed up.")
@click.option("--sample", default=500, help="How many mutants.")
@click.option("--show-survivors", is_flag=True, help="List them. That score is then not kept.")
@click.option("--jobs", default=2)
def main(
    parts: tuple[str, ...],
    seed: int | None,
    seeds: int,
    sample: int,
    show_survivors: bool,
    jobs: int,
) -> None:
    prepare_device("cpu")
    torch.set_num_threads(1)
    first = secrets.randbelow(10**6) if seed is None else seed
    parts, met = parts or PARTS, list[bool]()
    with ProcessPoolExecutor(jobs, multiprocessing.get_context("fork")) as pool:
        chosen = (part for part in (planted, sound) if part.__name__ in parts)
        met += [part(pool, range(first, first + seeds)) for part in chosen]
    if "mutants" in parts:
        score = mutation.score(sample, first, jobs, show_survivors=show_survivors)
        if seed is None and not show_survivors:
            measured.save("mutants", seed=first, **score)
        met.append(sum(score["killed_first_by"].values()) >= mutation.TARGET * sample)
    sys.exit(not all(met))


if __name__ == "__main__":
    main()

"""`make strength`: how much the suite catches, and that it lets sound subjects through."""

import dataclasses
import multiprocessing
import sys
from concurrent.futures import ProcessPoolExecutor

import click
import torch

from roofproof.checking.request import all_laws
from roofproof.checking.subjects import load_subject
from roofproof.properties.harness.kernel import prepare_device
from roofproof.properties.harness.runner import run_law
from roofproof.properties.harness.settings import Settings
from tests import mutation
from tests.faults.calculators import CALCULATOR_FAULTS
from tests.faults.kernels import KERNEL_FAULTS, SOUND_KERNELS
from tests.faults.triton_kernels import TRITON_FAULTS
from tests.faults.trying import FAULTS, attack

BUILT_IN = {"exact": "calculator", "course": "calculator", "triton": "kernel"}
TO_KILL = 0.95


def seeds_missed(name, seeds):
    return [seed for seed in range(seeds) if attack(FAULTS[name], seed).status != "failed"]


def false_alarms(name, seed):
    """The pinned examples are the same on every seed, so they run on the first only."""
    settings = Settings(seed=seed, shrink=False, any_shape=name in SOUND_KERNELS)
    target = SOUND_KERNELS[name]() if name in SOUND_KERNELS else name
    subject = load_subject(BUILT_IN.get(name, "kernel"), target, settings)
    laws = [law for law in all_laws().values() if law.kind in subject.kinds]
    if seed:
        laws = [dataclasses.replace(law, pinned=()) for law in laws if law.domains]
    outcomes = (run_law(law, subject) for law in laws)
    return [f"{o.name}: {o.reason} {o.counterexample}" for o in outcomes if o.status == "failed"]


def planted(pool, seeds):
    groups = {"calculators": CALCULATOR_FAULTS, "kernels": KERNEL_FAULTS, "Triton": TRITON_FAULTS}
    missed = dict(zip(FAULTS, pool.map(seeds_missed, FAULTS, [seeds] * len(FAULTS)), strict=True))
    for name, on in missed.items():
        if on:
            print(f"missed {name!r} on seeds {on}")
    for group, names in groups.items():
        caught = sum(not missed[name] for name in names)
        print(
            f"Faults in {group}: {caught} of {len(names)} caught on all {seeds} seeds", flush=True
        )
    return not any(missed.values())


def sound(pool, seeds):
    names, passed = [*BUILT_IN, *SOUND_KERNELS], 0
    for name in names:
        alarms = list(pool.map(false_alarms, [name] * seeds, range(seeds)))
        passed += not any(alarms)
        for seed, failures in enumerate(alarms):
            for failure in failures:
                print(f"{name!r} fails on seed {seed}: {failure}", flush=True)
    print(f"Sound subjects: {passed} of {len(names)} pass on all {seeds} seeds", flush=True)
    return passed == len(names)


@click.command()
@click.argument("parts", nargs=-1, type=click.Choice(["planted", "sound", "mutants"]))
@click.option("--seeds", default=10)
@click.option("--sample", default=500, help="Mutants.")
@click.option("--sample-seed", default=4)
@click.option("--jobs", default=2)
def main(parts, seeds, sample, sample_seed, jobs):
    prepare_device("cpu")
    torch.set_num_threads(1)
    parts, met = parts or ("planted", "sound", "mutants"), []
    with ProcessPoolExecutor(jobs, multiprocessing.get_context("fork")) as pool:
        met += [part(pool, seeds) for part in (planted, sound) if part.__name__ in parts]
    if "mutants" in parts:
        met.append(mutation.report(sample, sample_seed, jobs) >= TO_KILL)
    sys.exit(not all(met))


if __name__ == "__main__":
    main()

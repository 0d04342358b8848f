"""`make strength`: how much the suite catches, and whether it lets sound subjects through.

Each run takes a fresh seed, so that no law or pin can have been written for its sample. The
parts share the oracle cache: with the same `--seed`, a later part builds few models.
"""

import dataclasses
import gc
import multiprocessing
import secrets
import sys
from collections import Counter
from collections.abc import Iterable, Sequence
from concurrent.futures import Executor, ProcessPoolExecutor
from typing import Any

import click
import torch

from roofproof.harness.options import CheckOptions
from roofproof.harness.workers.runner import run
from roofproof.request import read_request
from roofproof.sanitizer.devices import prepare_device
from tests.faults import generated
from tests.faults.attention import ATTENTION_FAULTS, SOUND_ATTENTION
from tests.faults.calculators import CALCULATOR_FAULTS
from tests.faults.kernels import KERNEL_FAULTS, SOUND_KERNELS
from tests.faults.operators import OPERATOR_FAULTS, SOUND_OPERATORS
from tests.faults.rows import ROW_FAULTS
from tests.faults.textbook import Textbook
from tests.faults.triton_kernels import TRITON_FAULTS
from tests.faults.trying import FAULTS, attack
from tests.faults.unsafe import SOUND_TRITON, UNSAFE_KERNELS
from tools import measured, mutation

PARTS = ("planted", "operators", "generated", "sound", "mutants")
SEARCH_TARGET = 0.9
CALCULATORS = ("exact", "course", "textbook")
SOUND = {
    "calculators": CALCULATORS,
    "torch kernels": tuple(SOUND_KERNELS),
    "triton": ("triton",),
    "torch attention": tuple(SOUND_ATTENTION),
    "triton attention": tuple(SOUND_TRITON),
    "operators": tuple(SOUND_OPERATORS),
}
ATTENTION = SOUND_ATTENTION | SOUND_TRITON
GROUPS = {
    "a calculator": CALCULATOR_FAULTS,
    "a torch kernel": KERNEL_FAULTS,
    "the Triton kernel's source": TRITON_FAULTS,
    "torch attention, under `--attention`": ATTENTION_FAULTS,
    "a Triton kernel's use of memory": UNSAFE_KERNELS,
}


def caught_on(seed: int, faults: Sequence[str]) -> dict[str, set[str]]:
    def caught(names: Iterable[str], pinned: bool) -> set[str]:
        outcomes = {name: attack(FAULTS[name], seed, pinned) for name in names}
        return {name for name, o in outcomes.items() if o.blame == "subject" and o.counterexample}

    by_the_search = caught(faults, pinned=False)  # pins add examples, and change no other
    return {
        "search": by_the_search,
        "with_pins": by_the_search | caught(set(faults) - by_the_search, pinned=True),
    }


def planted(pool: Executor, seeds: range, only: Sequence[str]) -> bool:
    """With `only`, the other groups keep their saved figures."""
    chosen = {group: GROUPS[group] for group in only or GROUPS}
    groups = {
        group: {"first_seed": seeds[0], "faults": len(names)} for group, names in chosen.items()
    }
    faults = [name for name in FAULTS if name not in OPERATOR_FAULTS]
    if only:
        faults = [name for names in chosen.values() for name in names]
    # The calculators' faults on one seed ask the oracles the same questions, so they stay together.
    calculators = [name for name in faults if FAULTS[name].kind == "calculator"]
    kernels = [name for name in faults if name not in calculators]
    jobs = [pool.submit(caught_on, seed, some) for some in (calculators, kernels) for seed in seeds]
    results = [job.result() for job in jobs]
    for how in ("with_pins", "search"):
        caught = {name: sum(name in each[how] for each in results) for name in faults}
        for group, names in chosen.items():
            groups[group][f"{how}_every_seed"] = sum(caught[name] == len(seeds) for name in names)
            groups[group][f"{how}_runs"] = sum(caught[name] for name in names)
        for name, times in caught.items():
            if times < len(seeds) and name not in ROW_FAULTS:
                print(f"{how}: {name!r} is caught on {times} of {len(seeds)} seeds", flush=True)
    print(*(f"Faults in {group}: {counts}" for group, counts in groups.items()), sep="\n")
    if only:
        groups = measured.load()["planted"]["groups"] | groups
    measured.save("planted", seeds=len(seeds), groups=groups)
    in_all, searched = (
        sum(g[key] for g in groups.values()) for key in ("faults", "search_every_seed")
    )
    all_caught = all(each["with_pins_every_seed"] == each["faults"] for each in groups.values())
    return all_caught and searched >= SEARCH_TARGET * in_all


def planted_in_operators(pool: Executor, seeds: range) -> bool:
    """Their laws have no pins."""
    jobs = [pool.submit(caught_on, seed, list(OPERATOR_FAULTS)) for seed in seeds]
    times = Counter(name for job in jobs for name in job.result()["search"])
    missed = {name: times[name] for name in OPERATOR_FAULTS if times[name] < len(seeds)}
    print(f"Faults in operators that are caught on fewer than {len(seeds)} seeds: {missed}")
    measured.save(
        "planted_in_operators",
        first_seed=seeds[0],
        seeds=len(seeds),
        faults=len(OPERATOR_FAULTS),
        every_seed=len(OPERATOR_FAULTS) - len(missed),
        runs=times.total(),
    )
    return not missed


def fates_on(seed: int, part: int, parts: int) -> Counter[str]:
    run, fates = generated.SoundRun(seed), Counter[str]()
    for fault in generated.every_fault()[part::parts]:
        fate = run.fate_of(fault)
        fates[fate] += 1
        if fate in (generated.MISSED, generated.STATED):
            print(f"On seed {seed}, {fault} is {fate}", flush=True)
    return fates


def from_the_contract(pool: Executor, seed: int, jobs: int) -> bool:
    """Every fault that the contract generates, on one seed."""
    running = [pool.submit(fates_on, seed, part, jobs) for part in range(jobs)]
    fates = sum((job.result() for job in running), Counter[str]())
    print(f"Faults generated from the contract: {dict(fates)}", flush=True)
    measured.save("generated", seed=seed, fates={fate: fates[fate] for fate in generated.FATES})
    return not fates[generated.MISSED]


def _kind_of(name: str) -> str:
    groups = {"calculator": CALCULATORS, "attention": ATTENTION, "op": SOUND_OPERATORS}
    return next((kind for kind, names in groups.items() if name in names), "kernel")


def false_alarms(
    names: Sequence[str], seed: int, pinned: bool, profile: str
) -> dict[str, list[str]]:
    """The laws that fail each subject."""
    found = {}
    for name in names:
        makers = SOUND_KERNELS | ATTENTION | SOUND_OPERATORS | {"textbook": Textbook}
        make, kind = makers.get(name, lambda n=name: n), _kind_of(name)
        subject: dict[str, Any] = {kind: make()}
        how: dict[str, Any] = {"seed": seed, "profile": profile, "any_shape": name in SOUND_KERNELS}
        trials = read_request(CheckOptions.from_keywords(**subject, **how), None).trials
        if not pinned and kind not in ("attention", "op"):  # whose laws have no pins
            trials = [
                each._replace(law=dataclasses.replace(each.law, pinned=()))
                for each in trials
                if each.law.domains
            ]
        failures = [outcome for outcome in map(run, trials) if outcome.status == "failed"]
        for each in failures:
            print(
                f"{name!r} fails {each.name} on seed {seed}: {each.reason} {each.counterexample}",
                flush=True,
            )
        found[name] = [each.name for each in failures]
    return found


def sound(pool: Executor, seeds: range, groups: Sequence[str], profile: str) -> bool:
    """The pinned examples are the same on every seed, so they run on the first only."""
    jobs = {
        group: [
            pool.submit(false_alarms, SOUND[group], seed, seed == seeds[0], profile)
            for seed in seeds
        ]
        for group in groups
    }
    all_pass = True
    for group, running in jobs.items():
        alarms = [laws for job in running for laws in job.result().values()]
        passed = sum(not laws for laws in alarms)
        print(f"Sound {group}, {profile}: {passed} of {len(alarms)} runs pass", flush=True)
        all_pass &= passed == len(alarms)
        results = measured.load().get("sound", {}).get("groups", {})
        results[f"{group}, {profile}"] = {
            "first_seed": seeds[0],
            "seeds": len(seeds),
            "runs": len(alarms),
            "passed": passed,
            "laws_that_failed": sorted({law for laws in alarms for law in laws}),
        }
        measured.save("sound", groups=dict(sorted(results.items())))
    return all_pass


@click.command()
@click.argument("parts", nargs=-1, type=click.Choice(PARTS))
@click.option("--seed", type=int, help="Repeat an earlier run [a fresh one].")
@click.option("--seeds", default=10, help="How many to try each subject on, from --seed up.")
@click.option("--sample", default=500, help="How many mutants.")
@click.option("--show-survivors", is_flag=True, help="List them. That score is then not kept.")
@click.option(
    "--only", "groups", multiple=True, type=click.Choice([*SOUND]), help="Sound subjects."
)
@click.option("--planted-in", multiple=True, type=click.Choice([*GROUPS]), help="Only these.")
@click.option("--profile", default="quick", help="For the sound subjects.")
@click.option("--jobs", default=2)
def main(
    parts: tuple[str, ...],
    seed: int | None,
    seeds: int,
    sample: int,
    show_survivors: bool,
    groups: tuple[str, ...],
    planted_in: tuple[str, ...],
    profile: str,
    jobs: int,
) -> None:
    prepare_device("cpu")
    torch.set_num_threads(1)
    gc.set_threshold(100_000)
    if planted_in and seeds != measured.load()["planted"]["seeds"]:
        raise click.UsageError("--planted-in needs as many --seeds as the other groups had")
    first = secrets.randbelow(10**6) if seed is None else seed
    parts, met = parts or PARTS, list[bool]()
    with ProcessPoolExecutor(jobs, multiprocessing.get_context("fork")) as pool:
        if "planted" in parts:
            met.append(planted(pool, range(first, first + seeds), planted_in))
        if "operators" in parts:
            met.append(planted_in_operators(pool, range(first, first + seeds)))
        if "generated" in parts:
            met.append(from_the_contract(pool, first, jobs))
        if "sound" in parts:
            met.append(sound(pool, range(first, first + seeds), groups or [*SOUND], profile))
    if "mutants" in parts:
        score = mutation.score(sample, first, jobs, show_survivors=show_survivors)
        if seed is None and not show_survivors:
            measured.save("mutants", seed=first, **score)
        met.append(mutation.meets_its_targets(score))
    sys.exit(not all(met))


if __name__ == "__main__":
    main()

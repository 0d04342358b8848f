"""Holds the simulated GPU's verdicts against a real one's, on the planted faults and sound kernels.

python -m tools.agreement

It leaves out the laws of memory safety, which run on the simulated GPU even beside a real one.
"""

import contextlib
import functools
import json
import multiprocessing
import os
import subprocess
import sys
from collections.abc import Iterable, Iterator
from unittest import mock

import click
import torch

from roofproof.contracts.device import DeviceSubject
from roofproof.properties.strategies.scenarios import CACHED_HEADS
from roofproof.request import all_laws
from roofproof.sanitizer.devices import environment_for
from roofproof.spec.kinds import KERNEL_KINDS
from roofproof.tracking.gpu.compiling import workers
from tests.faults import unsafe
from tests.faults.sound import SOUND
from tests.faults.trying import FAULTS, attack, outcomes

Verdict = dict[str, str]  # its status and reason
Verdicts = dict[str, Verdict]  # by subject and law


def _runs_on_the_device(kind: str, law: str) -> bool:
    return kind in KERNEL_KINDS and "interpreter" not in all_laws()[law].form_for(kind).needs


def _judge(name: str, device: str) -> Verdicts:
    CACHED_HEADS["cuda"] = CACHED_HEADS["cpu"]  # so that both get the same examples
    if device == "cuda":
        # Some subjects make tensors without naming a device, which only the simulated GPU allows.
        mock.patch.object(DeviceSubject, "surroundings", return_value=torch.device("cuda")).start()
        mock.patch.object(unsafe, "simulated_gpu", contextlib.nullcontext).start()  # at import
    if fault := FAULTS.get(name):
        results = [attack(fault, device=device)]
    else:
        sound = SOUND[name]
        laws = [law for law in sound.gate_laws() if _runs_on_the_device(sound.kind, law)]
        if not laws:
            return {}
        results = list(
            outcomes(sound.kind, sound.make(), laws=laws, device=device, **sound.settings)
        )
    return {
        f"{name}: {each.name}": {"status": each.status, "reason": each.reason or ""}
        for each in results
    }


def _print_verdicts(device: str) -> None:
    """Each subject gets a process of its own, since a fault on a GPU lasts as long as that."""
    os.environ.update(environment_for(device))  # before any subject imports Triton
    faults = [name for name, each in FAULTS.items() if _runs_on_the_device(each.kind, each.law)]
    with multiprocessing.get_context("fork").Pool(workers(), maxtasksperchild=1) as pool:
        judge = functools.partial(_judge, device=device)
        for verdicts in pool.imap_unordered(judge, [*SOUND, *faults]):
            print(json.dumps(verdicts), flush=True)


def _verdicts_on(device: str) -> Iterator[tuple[str, Verdict]]:
    """From another process, since Triton is imported either for its interpreter or for a GPU."""
    command = [sys.executable, "-m", "tools.agreement", "--only", device]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        for line in process.stdout or ():
            yield from json.loads(line).items()
    if process.returncode:
        sys.exit(f"the run on {device} failed")


def print_comparison(simulated: Verdicts, real: Iterable[tuple[str, Verdict]]) -> bool:
    """Returns whether both gave the same verdict on every trial."""
    agreeing = 0
    for trial, verdict in real:
        agrees = verdict["status"] == simulated[trial]["status"]
        agreeing += agrees
        row = {"trial": trial, "agrees": agrees, "simulated": simulated[trial], "real": verdict}
        print(json.dumps(row), flush=True)
    click.echo(f"They agree on {agreeing} of {len(simulated)} trials.", err=True)
    return agreeing == len(simulated)


@click.command()
@click.option("--only", type=click.Choice(["cpu", "cuda"]), help="Print one device's verdicts.")
def main(only: str | None) -> None:
    if only:
        _print_verdicts(only)
    elif not print_comparison(dict(_verdicts_on("cpu")), _verdicts_on("cuda")):
        sys.exit(1)


if __name__ == "__main__":
    main()

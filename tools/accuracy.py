"""`make accuracy`: the exact calculator against the frameworks, on fresh inputs."""

import secrets
from collections import Counter
from collections.abc import Callable
from typing import Any

import click
import torch

from roofproof import impl
from roofproof.configs import load_configs
from roofproof.harness.errors import NotApplicableError, OracleError
from roofproof.impl.families import FAMILIES
from roofproof.properties import oracles
from roofproof.properties.oracles import peaks
from roofproof.spec.errors import BadInputError
from roofproof.spec.questions import Config
from roofproof.spec.recipe import Recipe
from tools import measured
from tools.record import drawn
from tools.recorded_cases import Row, master_case, training_case

_CONFIGS_PER_FAMILY, _STEPS, _TOKENS = 5, 100, 16_384
_LEAST_STEP_BYTES = 2**24  # below this, ids and buffers of a fixed size decide the relative error
VERDICTS = ("exact", "wrong", "refused", "no oracle")


def verdict(config: Config, tokens: int | None = None) -> str:
    """On the parameters and the cache together."""
    config = {**config, "architectures": None}  # the oracles build a causal language model
    try:
        parameters = impl.parameters(config)
    except BadInputError:
        return "refused"
    try:
        tokens = tokens or _TOKENS
        want = (
            oracles.parameters(config),
            oracles.prefill(config, tokens).cache_bytes_with_whole_windows,
        )
    except (NotApplicableError, OracleError):
        return "no oracle"
    return "exact" if (parameters, impl.kv_cache_bytes(config, tokens)) == want else "wrong"


def tally(cases: dict[str, Any], judge: Callable[[Any], str]) -> dict[str, int]:
    verdicts = {name: judge(case) for name, case in cases.items()}
    print(*(f"wrong: {name}" for name, each in verdicts.items() if each == "wrong"), sep="\n")
    counts = Counter(verdicts.values())
    return {each: counts[each] for each in VERDICTS}


def training_errors(seed: int, case: Callable[[int], tuple[Row, Row]]) -> list[float]:
    errors: list[float] = []
    for config, recipe in map(case, range(seed, seed + 10 * _STEPS)):
        try:
            real = peaks.traced_peak(config, Recipe(**recipe)).bytes
        except NotApplicableError:
            continue
        if real >= _LEAST_STEP_BYTES:
            total = impl.training_memory(config, **recipe, overhead=0)["bytes"]["total"]
            errors.append(total / real - 1)
        if len(errors) == _STEPS:
            break
    return errors


def measure_steps(name: str, seed: int, case: Callable[[int], tuple[Row, Row]]) -> None:
    errors = sorted(training_errors(seed, case), key=abs)
    measured.save(
        name,
        seed=seed,
        steps=len(errors),
        least_bytes=_LEAST_STEP_BYTES,
        within_1_percent=sum(abs(error) <= 0.01 for error in errors),
        worst=round(errors[-1], 5),
    )


@click.command()
@click.option("--seed", type=int, help="Repeat an earlier run [a fresh one].")
@click.option("--fitted", metavar="FOLDER", help="Real configs that impl was developed against.")
@click.option("--unseen", metavar="FOLDER", help="Real configs that it was not.")
def main(seed: int | None, **folders: str | None) -> None:
    torch.set_num_threads(1)
    for name, folder in folders.items():
        if folder:
            measured.save(f"{name}_configs", verdicts=tally(load_configs(folder), verdict))
    seed = 1000 + secrets.randbelow(10**6) if seed is None else seed  # the recorded seeds are lower
    # Hypothesis starts with the simplest config on every seed, so that one is left out.
    examples = (e for f in FAMILIES for e in drawn(f, 1 + _CONFIGS_PER_FAMILY, seed)[1:])
    verdicts = tally({str(each): each for each in examples}, lambda each: verdict(**each))
    measured.save("drawn_configs", seed=seed, verdicts=verdicts)
    measure_steps("drawn_steps", seed, training_case)
    measure_steps("drawn_master_steps", seed, master_case)


if __name__ == "__main__":
    main()

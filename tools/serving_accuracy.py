"""`serve` against vLLM: on the recorded rows, and on freshly drawn ones where vLLM is set up."""

import secrets
from collections import Counter
from typing import Any

import click

from roofproof import impl
from roofproof.golden.data import document
from roofproof.golden.vllm.rows import FILE, config_of
from roofproof.properties.calculator.following import SHARE
from roofproof.properties.oracles.vllm import VllmAnswer, is_set_up
from roofproof.spec.errors import BadInputError, NotCoveredError
from tools import measured
from tools.record_vllm import Row, drawn_questions, record


def error_on(row: Row) -> float | None:
    """The larger relative error, against the stage nearest to ours. None if `serve` declines."""
    vllm = VllmAnswer.from_json(row)
    try:
        ours = impl.serving_memory(config_of(row), **row["options"])
    except NotCoveredError:
        return None
    except BadInputError:
        return float(not vllm.refusal)
    got = ours["bytes"]["weights"], ours["startup_cache_bytes"]
    pairs = (zip(got, stage[:2], strict=True) for stage in vllm.stages)
    return min((max(abs(a - b) / max(b, 1) for a, b in pair) for pair in pairs), default=1.0)


def tally(rows: list[Row]) -> dict[str, Any]:
    errors, counts = [error_on(row) for row in rows], Counter(right=0, wrong=0, refused=0)
    for row, error in zip(rows, errors, strict=True):
        counts["refused" if error is None else "right" if error <= SHARE else "wrong"] += 1
        if error and error > SHARE:
            print(f"wrong by {error:.1%}: {row}")
    return {**counts, "worst": round(max(error or 0 for error in errors), 5)}


@click.command()
@click.option("--seed", type=int, help="Repeat an earlier run [a fresh one].")
def main(seed: int | None) -> None:
    measured.save("vllm_rows", **{name: tally(rows) for name, rows in document(FILE).items()})
    if not is_set_up():
        print("vLLM is not set up, so the fresh sample was not drawn again.")
        return
    seed = 1000 + secrets.randbelow(10**6) if seed is None else seed
    rows = record([*drawn_questions(seed)], may_drop=True)
    measured.save("vllm_fresh", seed=seed, **tally(rows))


if __name__ == "__main__":
    main()

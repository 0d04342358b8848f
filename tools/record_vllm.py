"""Asks real vLLM again for golden/vllm: `python -m tools.record_vllm [real] [drawn] [defaults]`.

The real rows keep their models and options; to add one, give it those two keys. The drawn rows are
dealt afresh, from a fixed seed. vllm_defaults.py has the questions about its defaults.
"""

import itertools
import json
import sys
from collections.abc import Iterator
from typing import Any

from roofproof.golden.data import FOLDER, document
from roofproof.golden.vllm.rows import DEFAULTS_FILE, FILE, config_of
from roofproof.harness.errors import NotApplicableError, OracleError
from roofproof.harness.sampling.cases import Dealer, models_of
from roofproof.properties.calculator.following import answer_of_vllm
from roofproof.properties.oracles.vllm import HOW_TO_SET_UP, is_set_up
from roofproof.properties.strategies.deployments import checkpoints, deployment
from roofproof.spec.writing import write_file
from tools import vllm_defaults

Row = dict[str, Any]
SEED, TURNS, SPLIT_TURNS = 0, range(6), range(6, 7)  # a row for each family in each turn


def real_questions() -> Iterator[Row]:
    return ({key: row[key] for key in ("config", "options")} for row in document(FILE)["real"])


def drawn_questions(seed: int = SEED) -> Iterator[Row]:
    models, dealer = models_of(checkpoints()), Dealer(seed)
    assert models
    for turns in (TURNS, SPLIT_TURNS):
        for family, turn in itertools.product(models.families(()), turns):
            config = models.choose(dealer.start(family, turn, (seed, family)), [family])
            dealer.start(f"{family} options", turn, (family, seed))
            options = deployment(dealer, config, always_split=turns is SPLIT_TURNS)
            yield {"config": config, "options": options}


def answered(question: Row) -> Row:
    answer = answer_of_vllm(config_of(question), question["options"])
    figures = {key: value for key, value in answer._asdict().items() if value}
    figures.pop("shortfall", None)  # it is about the usual budget, which no law uses
    return question | figures | {"source": f"vLLM {answer.release}, by `make vllm`"}


def record(questions: list[Row], *, may_drop: bool) -> list[Row]:
    rows = []
    for question in sorted(questions, key=lambda each: each["options"]["gpu"]):  # a worker a GPU
        try:
            rows.append(answered(question))
        except (NotApplicableError, OracleError) as error:
            if not may_drop:
                raise
            print(f"no row for {question['config']['model_type']} {question['options']}: {error}")
    return rows


def write(file: str, sections: dict[str, list[Row]]) -> None:
    """A row a line, so that a new release's diff can be read."""
    lines = {name: ",\n ".join(map(json.dumps, rows)) for name, rows in sections.items()}
    body = ",\n".join(f'"{name}": [\n {rows}\n]' for name, rows in lines.items())
    write_file(FOLDER / file, f"{{\n{body}\n}}\n")


def main(wanted: list[str]) -> None:
    questions = {"real": real_questions, "drawn": drawn_questions}
    if unknown := set(wanted) - {*questions, "defaults"}:
        sys.exit(f"the sections are real, drawn and defaults, not {', '.join(unknown)}")
    if not is_set_up():
        sys.exit(f"vLLM is not set up: {HOW_TO_SET_UP}")
    sections = dict(document(FILE))
    for name in wanted or [*questions, "defaults"]:
        if name == "defaults":
            asked = sorted(vllm_defaults.questions(), key=lambda each: each["options"]["gpu"])
            rows = [vllm_defaults.answered(question) for question in asked]
            write(DEFAULTS_FILE, {name: rows})
        else:
            rows = sections[name] = record([*questions[name]()], may_drop=name == "drawn")
            write(FILE, sections)
        print(f"{name}: {len(rows)} rows")


if __name__ == "__main__":
    main(sys.argv[1:])

"""Asks real vLLM again for golden/vllm: `python -m tools.record_vllm [real] [drawn] [defaults]`.

The real rows keep their models and options; to add one, give it those two keys. The drawn rows are
drawn afresh, from a fixed seed. vllm_defaults.py has the questions about its defaults.
"""

import itertools
import json
import random
import sys
from collections.abc import Iterator, Sequence
from typing import Any

from roofproof.golden.data import FOLDER, document
from roofproof.golden.vllm.rows import DEFAULTS_FILE, FILE, config_of
from roofproof.harness.errors import NotApplicableError, OracleError
from roofproof.properties.calculator.following import answer_of_vllm
from roofproof.properties.oracles.vllm import HOW_TO_SET_UP, is_set_up
from roofproof.properties.strategies.deployments import checkpoint, deployment
from roofproof.properties.strategies.servable import SERVABLE
from roofproof.spec.writing import write_file
from tools import vllm_defaults

Row = dict[str, Any]
SEED, TURNS, SPLIT_TURNS = 0, range(6), range(6, 7)  # a row for each family in each turn


def real_questions() -> Iterator[Row]:
    return ({key: row[key] for key in ("config", "options")} for row in document(FILE)["real"])


class _StableChoices:
    """A `choose` for the recorder. Recording needs a 6 GB environment, so the recorded
    rows must not change with the harness's sampler. It takes the cases of each choice in turn."""

    def __init__(self, seed: int) -> None:
        self._shuffler = self._values = random.Random(str(seed))
        self._decks: dict[object, list[int]] = {}
        self._label, self._choices = "", 0

    def start(self, label: str, seed: object) -> None:
        self._label, self._choices, self._values = label, 0, random.Random(str(seed))

    def __call__(self, *cases: Sequence[Any]) -> Any:
        self._choices += 1
        deck = self._decks.setdefault((self._label, self._choices, len(cases)), [])
        if not deck:
            deck += self._shuffler.sample(range(len(cases)), len(cases))
        return self._values.choice(cases[deck.pop()])


def drawn_questions(seed: int = SEED) -> Iterator[Row]:
    choose: Any = _StableChoices(seed)
    for turns in (TURNS, SPLIT_TURNS):
        for family, turn in itertools.product(SERVABLE, turns):
            choose.start(family, ((seed, family), turn))
            config = checkpoint(choose, choose([family]))
            choose.start(f"{family} options", ((family, seed), turn))
            options = deployment(choose, config, always_split=turns is SPLIT_TURNS)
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

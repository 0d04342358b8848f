"""Faults generated from the contract: one figure, under one option, on one family, is off by 10%.

There are thousands, so each cannot have a check of its own. A check draws the same examples
whatever its subject answers, up to its first failure. So the sound calculator is checked once, and
each fault is then tried on just those examples that called its function in that way. Only laws with
an oracle take part: a fault must not be caught merely because the total no longer adds up.
"""

import collections
import copy
import dataclasses
import functools
import types
from typing import NamedTuple

from roofproof import impl
from roofproof.harness.errors import DeclinedError, NotApplicableError, ViolationError
from roofproof.harness.ledger import ANY_OPTIONS, NO_MODEL, Cell
from roofproof.harness.options import CheckOptions
from roofproof.harness.running.gate import judge_run
from roofproof.harness.running.loading import load
from roofproof.harness.running.trials import SubjectRef
from roofproof.harness.running.verdict import run_law
from roofproof.properties.strategies.configs import EVERY_FAMILY
from roofproof.request import read_request
from roofproof.spec.figures import figures_of
from roofproof.spec.schema import QUESTIONS

FATES = ("caught", "stated", "no oracle", "declined", "missed")
CAUGHT, STATED, NO_ORACLE, DECLINED, MISSED = FATES


class Fault(NamedTuple):
    cell: Cell
    factor: float


def every_fault():
    return [
        Fault(Cell(name, figure, option, family), factor)
        for name, question in QUESTIONS.items()
        for figure in figures_of(name)
        for option in (ANY_OPTIONS, *(each.name for each in question.options))
        for family in (EVERY_FAMILY if question.takes_config else [NO_MODEL])
        for factor in (0.9, 1.1)
    ]


def wrapped(on_answer):
    """The exact calculator. `on_answer` is given the function, family, options and answer."""

    def wrap(question):
        right = getattr(impl, question.name)

        @functools.wraps(right)
        def function(*arguments, **keywords):
            family = arguments[0]["model_type"] if question.takes_config else NO_MODEL
            options = [
                each.name
                for each in question.options
                if keywords.get(each.name, each.default) != each.default
            ]
            required = {each.name for each in question.required if each.by_keyword}
            assert required <= keywords.keys(), "a law left out a required argument"
            answer = right(*arguments, **keywords)
            return on_answer(question.name, family, [ANY_OPTIONS, *options], answer)

        return function

    return types.SimpleNamespace(**{name: wrap(each) for name, each in QUESTIONS.items()})


def planted(fault):
    def on_answer(function, family, options, answer):
        cell = fault.cell
        if (function, family) != (cell.function, cell.model) or cell.option not in options:
            return answer
        if not cell.figure:
            return answer * fault.factor
        answer = table = copy.deepcopy(answer)
        *parents, key = cell.figure.split(".")
        for parent in parents:
            table = table[parent]
        table[key] *= fault.factor
        return answer

    return wrapped(on_answer)


class SoundRun:
    """A default check of the exact calculator, which remembers what each example asked."""

    def __init__(self, seed):
        self._examples = collections.defaultdict(list)  # by function, option and family
        self._current = None
        options = CheckOptions.from_keywords(calculator=wrapped(self._note), seed=seed)
        request = read_request(options, None)
        self._settings = request.subjects[0].settings
        laws = [trial.law for trial in request.trials if trial.law.oracle]
        outcomes = [run_law(self._noting(law), load(request.subjects[0])) for law in laws]
        expected = dataclasses.replace(
            request.expectations, trials_per_law={law.name: 1 for law in laws}
        )
        (self.verdict,) = judge_run(expected, outcomes).subjects

    def fate_of(self, fault):
        cell, coverage = fault.cell, self.verdict.coverage
        examples = self._examples[cell.function, cell.option, cell.model]
        subject = load(SubjectRef("calculator", "faulty", planted(fault), self._settings))
        if any(_fails(law, subject, example) for law, example in examples):
            return CAUGHT
        if any(each.covers(cell) for each in coverage.ledger.exemptions):
            return NO_ORACLE
        wider = (cell, cell._replace(option=ANY_OPTIONS), Cell(cell.function, "", "", cell.model))
        if any(hole.cell in wider for hole in coverage.holes):  # so the verdict is not VERIFIED
            return STATED
        answers = coverage.ledger.answers[cell.function, cell.model]
        is_declined = cell.option in answers.declined_options or not answers.answered_configs
        return DECLINED if is_declined and not examples else MISSED

    def _noting(self, law):
        def check(calculator, **example):
            self._current = law, copy.deepcopy(example)
            try:
                return law.check(calculator, **example)
            finally:
                self._current = None

        return dataclasses.replace(law, check=check)

    def _note(self, function, family, options, answer):
        if self._current and _family_of(self._current[1]) == family:
            for option in options:
                examples = self._examples[function, option, family]
                if not examples or examples[-1] is not self._current:
                    examples.append(self._current)
        return answer


def _family_of(example):
    return example["config"]["model_type"] if "config" in example else NO_MODEL


def _fails(law, subject, example):
    subject.example = example
    try:
        law.judge(subject, copy.deepcopy(example))
    except ViolationError:
        return True
    except (DeclinedError, NotApplicableError):
        pass
    return False

"""Mutants of the formulas and family readers, judged by properties/ and golden/ alone.

mutmut makes the mutants. Its own runner passes over decorated functions, as every family reader
is, and would ask the oracles afresh for each mutant. Here the laws run once, as `check` runs them,
and each mutant then takes the same examples in a fork that remembers the oracles' answers.
"""

import contextlib
import dataclasses
import difflib
import functools
import importlib
import importlib.machinery
import multiprocessing.connection
import os
import random
import signal
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple
from unittest import mock

import libcst as cst
from libcst import matchers as m

from roofproof import impl
from roofproof.checking.request import all_laws
from roofproof.checking.subjects import load_subject
from roofproof.properties.harness.declaration import NotAskedError, laws_in
from roofproof.properties.harness.runner import run_law
from roofproof.properties.harness.settings import Example, Settings
from roofproof.properties.harness.subject import Subject

IMPL = Path(impl.__file__).parent
NO_FORMULAS = ("attention", "notes.py", "timeline.py")
CHECKS = ("count", "amount", "choice", "flag", "bit_width", "as_object")  # first, a name to report


class Mutant(NamedTuple):
    path: Path
    module: cst.Module
    mutation: object

    @property
    def source(self) -> str:
        return self.module.deep_replace(
            self.mutation.original_node, self.mutation.mutated_node
        ).code

    def __str__(self) -> str:
        lines = difflib.unified_diff(self.module.code.splitlines(), self.source.splitlines(), n=0)
        changed = [line for line in [*lines][2:] if line.startswith("+")][:2] or ["(removed)"]
        place = f"{self.path.relative_to(IMPL)}:{self.mutation.source_span.start_line}"
        return f"{place}  {' '.join(line.lstrip('+ ') for line in changed)}"


class Trial(NamedTuple):
    law: str
    subject: str | None
    example: Example
    seconds: float
    functions: frozenset[tuple[str, str]]  # that it runs, with their files


def is_wording(node: cst.CSTNode) -> bool:
    """Messages and notes are no formula, and the laws do not read them."""
    notes = m.Name(m.MatchRegex(r"_?(\w+_)?notes?"))
    return (
        m.matches(node, m.Raise() | m.FunctionDef(name=notes) | m.Arg(keyword=notes))
        or m.matches(node, m.Assign(targets=[m.AssignTarget(notes)]))
        or m.matches(node, m.Call(func=m.Attribute(value=notes) | notes))
        or m.matches(node, m.SimpleString(m.MatchRegex(r'"\S+( \S+){2,}"')))
    )


def mutants() -> Iterator[Mutant]:
    with tempfile.TemporaryDirectory() as empty, contextlib.chdir(empty):
        Path("src").mkdir()  # mutmut looks for a project as it is imported
        from mutmut.mutation import file_mutation as mutmut

        mutmut.config()
    usually_skipped = mutmut.MutationVisitor._skip_node_and_children
    names: set[int] = set()

    def skipped(visitor: object, node: cst.CSTNode) -> bool:
        if m.matches(node, m.Call(func=m.Name(m.MatchIfTrue(CHECKS.__contains__)))):
            names.add(id(node.args[0].value))
        if m.matches(node, m.FunctionDef(decorators=[m.AtLeastN(n=1)]) | m.Decorator()):
            return False
        return id(node) in names or is_wording(node) or usually_skipped(visitor, node)

    for path in sorted(IMPL.rglob("*.py")):
        if set(NO_FORMULAS).isdisjoint(path.relative_to(IMPL).parts):
            names.clear()
            with mock.patch.object(mutmut.MutationVisitor, "_skip_node_and_children", skipped):
                module, mutations, *_ = mutmut.create_mutations(str(path), path.read_text())
            for mutation in mutations:
                node, changed = mutation.original_node, mutation.mutated_node
                renames = (
                    isinstance(node, cst.Call) and node.args and id(node.args[0].value) in names
                )
                renames = renames and m.matches(changed.args[0].value, m.Name("None"))
                in_a_function = isinstance(
                    mutation.contained_by_top_level_function, cst.FunctionDef
                )
                if in_a_function and not renames:
                    yield Mutant(path, module, mutation)


def subjects() -> dict[str | None, Subject]:
    named = {name: load_subject("calculator", name, Settings()) for name in ("exact", "course")}
    return {None: Subject("roofproof"), **named}


def check(law, subject: Subject, example: Example) -> None:
    with contextlib.suppress(NotAskedError):
        law.check(*([subject] if law.kind else []), **example)


def trials() -> list[Trial]:
    """Every example on which a law passes under the default profile, quickest first."""
    found = []
    for name, subject in subjects().items():
        for law in all_laws().values():
            if law.kind in subject.kinds and law.name not in subject.known_failures:
                examples = []

                def note(*given, law=law, examples=examples, **example):
                    law.check(*given, **example)
                    examples.append(example)

                outcome = run_law(dataclasses.replace(law, check=note), subject)
                assert outcome.status != "failed", outcome
                found += [traced(law, name, subject, example) for example in examples]
    return sorted((trial for trial in found if trial.functions), key=lambda trial: trial.seconds)


def traced(law, name: str | None, subject: Subject, example: Example) -> Trial:
    run, started = set(), time.perf_counter()
    sys.settrace(lambda frame, *_: run.add(frame.f_code))
    try:
        check(law, subject, example)
    finally:
        sys.settrace(None)
    own = {(c.co_filename, c.co_name) for c in run if c.co_filename.startswith(str(IMPL))}
    return Trial(law.name, name, example, time.perf_counter() - started, frozenset(own))


def judge(mutant: Mutant, known: list[Trial]) -> None:
    """Runs in a fork, and ends it with 0 if the mutant survives."""
    signal.alarm(300)
    sys.unraisablehook = lambda _: os._exit(1)  # an error in a finalizer
    loader, source, at_import = importlib.machinery.SourceFileLoader, mutant.source, set()
    usual_code = loader.get_code
    loader.get_code = lambda self, name: (
        compile(source, self.path, "exec")
        if self.path == str(mutant.path)
        else usual_code(self, name)
    )
    for name in [
        n for n in sys.modules if n.startswith(("roofproof.impl", "roofproof.golden.test"))
    ]:
        del sys.modules[name]
    try:
        sys.settrace(lambda frame, *_: at_import.add(frame.f_code.co_name))
        importlib.import_module("roofproof.impl")
        sys.settrace(None)
        laws, judged = all_laws() | laws_in("roofproof.golden"), subjects()
        function = getattr(mutant.mutation.contained_by_top_level_function, "name", None)
        everywhere = function is None or function.value in at_import
        for trial in known:
            if everywhere or (str(mutant.path), function.value) in trial.functions:
                check(laws[trial.law], judged[trial.subject], trial.example)
    except Exception:
        os._exit(1)
    os._exit(0)


def survivors(sample: list[Mutant], jobs: int) -> Iterator[Mutant]:
    from roofproof.properties.oracles import peaks

    slow = {name: remembering(getattr(peaks, name)) for name in ("traced_peak", "traced_state")}
    with mock.patch.multiple(peaks, **slow):
        known, running, waiting = trials(), {}, list(sample)
        while waiting or running:
            while waiting and len(running) < jobs:
                mutant = waiting.pop(0)
                fork = multiprocessing.get_context("fork").Process(
                    target=judge, args=(mutant, known)
                )
                fork.start()
                running[fork.sentinel] = fork, mutant
            for ended in multiprocessing.connection.wait(running):
                fork, mutant = running.pop(ended)
                fork.join()
                if fork.exitcode == 0:
                    yield mutant


def remembering(oracle):
    answers = {}

    @functools.wraps(oracle)
    def remembered(*given):
        if repr(given) not in answers:
            answers[repr(given)] = oracle(*given)
        return answers[repr(given)]

    return remembered


def report(size: int, seed: int, jobs: int) -> float:
    every = list(mutants())
    sample = random.Random(seed).sample(every, size)
    node = sample[0].mutation.original_node
    no_change = {"mutated_node": node, "contained_by_top_level_function": None}
    control = sample[0]._replace(mutation=dataclasses.replace(sample[0].mutation, **no_change))
    survived = list(survivors([control, *sample], jobs))
    assert control in survived, "the unchanged code fails, so no kill would mean anything"
    survived.remove(control)
    print(*sorted(f"survived {mutant}" for mutant in survived), sep="\n")
    killed = 1 - len(survived) / size
    print(f"Mutants: {killed:.1%} killed, of {size} sampled from {len(every):,}")
    return killed

"""Judges a sample of mutants: by the laws first, then by outside truth, then by our own pins.

mutmut's own runner would ask the oracles afresh for each mutant. Here the laws run once, as `check`
runs them. Each mutant then meets the same examples, in a fork that remembers the oracles' answers.
Those are on disk too, so after a `check` even the first run builds no model.
"""

import dataclasses
import functools
import importlib.machinery
import multiprocessing.connection
import os
import random
import signal
import sys
import time
from collections import Counter, defaultdict
from collections.abc import Iterator
from typing import Any, NamedTuple

from roofproof.harness.declaring.law import Law, laws_in
from roofproof.harness.errors import DeclinedError, NotApplicableError
from roofproof.harness.options import CheckOptions
from roofproof.harness.running.loading import load
from roofproof.harness.running.trials import SubjectRef
from roofproof.harness.running.verdict import run_law
from roofproof.harness.settings import Example
from roofproof.request import read_request
from tools.mutants import IMPL, Mutant, mutants

TARGET, TARGET_OF_THE_LAWS = 0.95, 0.9
# The first two judge any calculator. The others judge only the built-in ones.
JUDGES = ("laws", "rows", "outside truth", "conventions")
_HUNG_SECONDS = 600  # of CPU time, so that a busy machine kills no mutant


class Replay(NamedTuple):
    """An example on which a law holds for the unchanged code."""

    judge: int  # an index into JUDGES
    seconds: float
    law: Law
    subject: SubjectRef
    example: Example
    functions: frozenset[tuple[str, str]]  # those of impl that it runs, with their files


def replays() -> list[Replay]:
    """Those of the default profile. Within each judge, the quickest come first."""
    found = []
    for law, ref, _ in read_request(CheckOptions(device="cpu"), None).trials:
        entries = [
            e for name in (law.name, law.repeats) for e in ref.known_failures.get(name or "", ())
        ]
        if ref.kind != "kernel" and all(entry.scope for entry in entries):
            found += [_traced(law, ref, example) for example in _examples_that_hold(law, ref)]
    return sorted((replay for replay in found if replay.functions), key=lambda replay: replay[:2])


def _examples_that_hold(law: Law, ref: SubjectRef) -> list[Example]:
    examples = []

    def noting(*subject: Any, **example: Any) -> None:
        law.check(*subject, **example)
        examples.append(example)

    outcome = run_law(dataclasses.replace(law, check=noting), load(ref), None, ref.known_failures)
    if outcome.status == "failed":
        sys.exit(f"the unchanged code fails {law.name}: {outcome.reason}")
    return examples


def _traced(law: Law, ref: SubjectRef, example: Example) -> Replay:
    run, subject, started = set(), load(ref), time.perf_counter()
    sys.settrace(lambda frame, *_: run.add(frame.f_code))
    try:
        law.judge(subject, example)
    finally:
        sys.settrace(None)
    own = {(c.co_filename, c.co_name) for c in run if c.co_filename.startswith(str(IMPL))}
    judge = JUDGES.index(_judge_of(law))
    return Replay(judge, time.perf_counter() - started, law, ref, example, frozenset(own))


def _judge_of(law: Law) -> str:
    if ".golden." not in law.declared_as:
        return "laws"
    if ".conventions." in law.declared_as:
        return "conventions"
    return "rows" if law.kind else "outside truth"


def _try(mutant: Mutant, known: list[Replay], judge: Any) -> None:
    """Runs in a fork, which exits with 0 if the mutant survives. `judge` is who is judging it."""
    signal.setitimer(signal.ITIMER_PROF, _HUNG_SECONDS)
    sys.unraisablehook = lambda _: os._exit(1)  # an error in a finalizer
    try:
        run_at_import = _import_with(mutant)
        function = mutant.mutation.contained_by_top_level_function
        if function and function.name.value not in run_at_import:
            relevant = [c for c in known if (str(mutant.path), function.name.value) in c.functions]
        else:
            relevant = known
        golden = functools.cache(lambda: laws_in("roofproof.golden"))  # bound to the mutant
        answered = Counter((replay.law.name, replay.subject.name) for replay in known)
        for replay in relevant:
            judge.value = replay.judge
            law = replay.law if replay.law.kind else golden()[replay.law.name]
            subject = load(replay.subject)
            try:
                law.judge(subject, replay.example)
            except (DeclinedError, NotApplicableError):  # only declining everything fails a law
                answered[law.name, replay.subject.name] -= 1
                if not answered[law.name, replay.subject.name] and subject.declines_everything():
                    raise
    except Exception:
        os._exit(1)
    os._exit(0)


def _import_with(mutant: Mutant) -> set[str]:
    """Imports impl afresh, with the mutant's code. Returns the functions that ran meanwhile."""
    loader: Any = importlib.machinery.SourceFileLoader
    usual_code, code = loader.get_code, compile(mutant.source, mutant.path, "exec")
    loader.get_code = lambda self, name: (
        code if self.path == str(mutant.path) else usual_code(self, name)
    )
    for name in [*sys.modules]:
        is_stale = name.startswith(("roofproof.impl", "roofproof.golden."))
        if is_stale and name != "roofproof.golden.data":
            del sys.modules[name]
    ran: set[str] = set()
    sys.settrace(lambda frame, *_: ran.add(frame.f_code.co_name))
    importlib.import_module("roofproof.impl")
    sys.settrace(None)
    return ran


def verdicts(sample: list[Mutant], jobs: int) -> Iterator[tuple[Mutant, str | None]]:
    """Each mutant, with the first judge that kills it."""
    forking, waiting = multiprocessing.get_context("fork"), list(sample)
    running: dict[Any, Any] = {}
    known = replays()
    while waiting or running:
        while waiting and len(running) < jobs:
            mutant, judge = waiting.pop(0), forking.RawValue("i", 0)
            fork = forking.Process(target=_try, args=(mutant, known, judge))
            fork.start()
            running[fork.sentinel] = fork, mutant, judge
        for ended in multiprocessing.connection.wait(running):
            fork, mutant, judge = running.pop(ended)
            fork.join()
            yield mutant, JUDGES[judge.value] if fork.exitcode else None


def score(size: int, seed: int, jobs: int, *, show_survivors: bool) -> dict[str, Any]:
    every = list(mutants())
    sample = random.Random(seed).sample(every, size)
    first = sample[0].mutation
    no_change = {"mutated_node": first.original_node, "contained_by_top_level_function": None}
    control = sample[0]._replace(mutation=dataclasses.replace(first, **no_change))
    killers, by_part = Counter[str | None](), defaultdict[str, Counter[str]](Counter)
    for mutant, killer in verdicts([control, *sample], jobs):
        if mutant is control and killer:
            sys.exit("the unchanged code fails, so no kill would mean anything")
        if mutant is not control:
            killers[killer] += 1
            by_part[mutant.path.relative_to(IMPL).parts[0]][killer or "nothing"] += 1
            if show_survivors and killer not in JUDGES[:2]:
                print(
                    f"{f'killed only by {killer}' if killer else 'survived'}: {mutant}", flush=True
                )
    print(
        f"Mutants: {1 - killers[None] / size:.1%} killed (the target is {TARGET:.0%}), and "
        f"{(killers['laws'] + killers['rows']) / size:.1%} by the laws that judge any calculator "
        f"(the target is {TARGET_OF_THE_LAWS:.0%}), of {size} from {len(every):,}"
    )
    by_judge = {judge: killers[judge] for judge in JUDGES}
    parts = {part: dict(sorted(counts.items())) for part, counts in sorted(by_part.items())}
    print(by_judge, *parts.items(), sep="\n")
    return {"mutants": len(every), "sample": size, "killed_first_by": by_judge, "by_part": parts}


def meets_its_targets(score: dict[str, Any]) -> bool:
    killed, size = score["killed_first_by"], score["sample"]
    by_the_laws = killed["laws"] + killed["rows"]
    return bool(sum(killed.values()) >= TARGET * size and by_the_laws >= TARGET_OF_THE_LAWS * size)

"""After a law's usual examples under `--write-known`: finds the causes, and tries fresh seeds."""

import contextlib
from collections.abc import Iterator

from roofproof.contracts.subject import Subject
from roofproof.harness.errors import DeviceLostError, HungError, ViolationError
from roofproof.harness.known.causes import HELD, Cause, CauseFinder, Observation
from roofproof.harness.known.entries import family_of
from roofproof.harness.ledger import Ledger
from roofproof.harness.running.law_run import LawRun
from roofproof.harness.sampling.backend import StopSearch
from roofproof.harness.settings import Example

_FEWEST_SEEDS, _MOST_SEEDS = 2, 4
_EXAMPLES_OF_A_BROAD_SEED = 300  # one such seed confirms as much as several narrow ones


def find_causes(run: LawRun) -> list[Cause]:
    """Of the failures that the file's entries do not excuse yet."""
    finder = CauseFinder(
        run.law, lambda example: _probe(run, example), has_a_given_model=run.model is not None
    )
    if run.law.domains and not run.has_stopped:
        with run.subject.running(), _off_the_ledger(run.subject), contextlib.suppress(StopSearch):
            _confirm_on_fresh_seeds(run, finder)
    seen = _observations(run)
    failures = _failures_in(seen)
    _note_the_limits_passed(run, failures)
    return finder.causes(failures, seen, _families_in_reach(run))


def _confirm_on_fresh_seeds(run: LawRun, finder: CauseFinder) -> None:
    seen = _observations(run)
    if not _failures_in(seen) and (run.law.effort == "every key" or not seen):
        return  # another seed would vary the same keys, or again find nothing to judge
    finder.suspect(_failures_in(seen), seen)
    for seeds in range(1, _MOST_SEEDS + 1):
        before, failing = len(seen), _failing_families(seen)
        run.try_a_fresh_seed(seeds)
        seen = _observations(run)
        failures = _failures_in(seen)
        if not failures or seeds == _MOST_SEEDS:  # no seed would be left to confirm a change
            return
        has_changed = finder.suspect(failures, seen) or _failing_families(seen) != failing
        is_enough = seeds >= _FEWEST_SEEDS or len(seen) - before >= _EXAMPLES_OF_A_BROAD_SEED
        if is_enough and not has_changed:
            return


@contextlib.contextmanager
def _off_the_ledger(subject: Subject) -> Iterator[None]:
    """So that the run's gaps are those that a plain check will have."""
    ledger, subject.ledger = subject.ledger, Ledger()
    try:
        yield
    finally:
        subject.ledger = ledger


def _observations(run: LawRun) -> list[Observation]:
    tally = run.examples.tally
    seen = [Observation(example) for example in tally.held]
    seen += [_observed(run, each.example, each.error) for each in tally.excused]
    seen += [_observed(run, example, error) for example, error in run.figures_before_a_violation]
    return seen


def _observed(run: LawRun, example: Example, violation: Exception) -> Observation:
    """What an entry already excuses counts as held, since it shows no new bug."""
    observed = Observation.of_a_failure(run.law, example, violation)
    if any(entry.excuses(example, observed.symptom) for entry in run.entries_to_keep):
        return Observation(example)
    return observed


def _failures_in(seen: list[Observation]) -> list[Observation]:
    return [each for each in seen if each.ending != HELD]


def _failing_families(seen: list[Observation]) -> set[str | None]:
    return {each.family for each in _failures_in(seen)}


def _probe(run: LawRun, example: Example) -> Observation | None:
    run.subject.example, run.subject.attachments = example, {}
    try:
        run.judge_to_the_first_violation(example)
    except (HungError, DeviceLostError) as error:
        run.examples.record_error(example, error, can_be_saved=True)  # which ends the search
    except ViolationError as violation:
        return _observed(run, example, violation)
    except Exception:  # no strategy drew it, so the law or its oracle may well reject it
        return None
    return Observation(example)


def _families_in_reach(run: LawRun) -> set[str]:
    """Those that the law draws, less those on which it could never judge the subject."""
    if run.model or not run.law.configs:
        return set()
    tally = run.examples.tally
    unjudged = {family_of(each) for each in tally.declined}
    unjudged |= {family_of(each) for each, _ in tally.not_applicable}
    unjudged -= {family_of(each) for each in tally.judged}
    return set(run.law.configs.families(run.settings.families)) - unjudged


def _note_the_limits_passed(run: LawRun, failures: list[Observation]) -> None:
    for entry in run.entries_to_keep:
        if beyond := next((each for each in failures if entry.covers(each.example)), None):
            allowed = entry.limit.why_passed(beyond.example, beyond.symptom)
            run.notes.append(
                f"A known failure of {run.law.name} excuses {allowed}, and stays so. What goes "
                f"beyond that may be a new bug, and gets an entry of its own: {beyond.message}."
            )

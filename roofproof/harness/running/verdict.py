"""Runs one law on one subject, in this process, and gives the verdict."""

import time
from collections import defaultdict
from typing import NamedTuple

from roofproof.compat.versions import MisfitError, compatibility_warnings
from roofproof.contracts.subject import Subject
from roofproof.harness.declaring.law import Law
from roofproof.harness.errors import (
    Blame,
    DeviceLostError,
    DisagreementError,
    HungError,
    LimitError,
    MissingKeyError,
    OracleError,
    OutOfReachError,
    RaisedError,
    UnsupportedError,
    blame_for,
    describe,
    reason_for,
)
from roofproof.harness.known.entries import KnownFailure, KnownFailures, family_of
from roofproof.harness.known.limits import NO_LIMIT, Symptom
from roofproof.harness.known.scopes import ScopeError
from roofproof.harness.ledger import NO_MODEL, PLAIN_ANSWER, Topic
from roofproof.harness.running import counterexamples
from roofproof.harness.running.examples import Failure
from roofproof.harness.running.explaining import find_causes
from roofproof.harness.running.law_run import LawRun
from roofproof.harness.running.outcome import Excused, Outcome, Remarks, Status
from roofproof.harness.running.trials import GivenModel
from roofproof.harness.settings import Example
from roofproof.properties.oracles.forward import why_it_cannot_run
from roofproof.sanitizer.devices import NeedsInterpreterError
from roofproof.spec.errors import BadInputError
from roofproof.spec.kinds import KERNEL_KINDS
from roofproof.spec.operators.declaration import DeclarationError
from roofproof.spec.writing import WriteError

_FEWEST_EXAMPLES = 5
_ENDS_THE_RUN = (DeclarationError, MisfitError, NeedsInterpreterError, ScopeError, WriteError)
_STALE = "this is listed as a known failure, but it passes: remove the entry"


class _Verdict(NamedTuple):
    status: Status
    reason: str | None = None
    blame: Blame | None = None


def run_law(
    law: Law,
    subject: Subject,
    model: GivenModel | None = None,
    known_failures: KnownFailures | None = None,
) -> Outcome:
    if not __debug__:
        raise BadInputError("the laws are assertions, which -O and PYTHONOPTIMIZE switch off")
    started = time.perf_counter()
    outcome = Outcome.of(law, subject.name, model, "skipped")
    if missing := subject.why_skipped(law.needs):
        outcome.reason = missing
        outcome.remarks.lacks = True
        outcome.remarks.warnings += subject.misspellings()
    else:
        run = LawRun(law, subject, model, known_failures or {})
        run.try_examples()
        if run.settings.write_known:
            outcome.remarks.causes = find_causes(run)
        outcome.remarks.ledger = subject.ledger
        _conclude(run, outcome)
    outcome.remarks.warnings += compatibility_warnings()
    outcome.remarks.outside_the_contract = subject.outside_the_contract()
    outcome.remarks.notes += subject.remarks()
    if undeclared := subject.undeclared():
        note = f"Untested, as {subject.name} declares none: {', '.join(undeclared)}."
        outcome.remarks.notes.append(note)
    outcome.seconds = round(time.perf_counter() - started, 3)
    return outcome


def _conclude(run: LawRun, outcome: Outcome) -> None:
    tally, failure = run.examples.tally, run.examples.failure
    if failure and isinstance(failure.error, _ENDS_THE_RUN):
        raise failure.error
    if failure and run.model and (why := _why_the_model_is_to_blame(run, run.model, failure)):
        outcome.reason = why
        _note_why_unjudged(run, run.model.name, why)
        return

    outcome.status, outcome.reason, outcome.blame = _verdict(run)
    outcome.examples = len(tally.judged)
    outcome.held = len(tally.held)
    outcome.declined = len(tally.declined)
    outcome.families = sorted(_families_of(tally.held))
    outcome.excused = _excused(run)
    if failure:
        outcome.counterexample = failure.example
        outcome.saved = _save(run, failure)
        if outcome.blame == "subject":
            outcome.examples += 1
    elif tally.excused:
        outcome.counterexample = tally.excused[0].example
    _add_remarks(run, outcome.remarks)
    has_another_cause = outcome.status == "failed" or outcome.remarks.unsupported
    if not has_another_cause and (warning := _too_few_examples(run)):
        outcome.remarks.warnings.append(warning)


def _why_the_model_is_to_blame(run: LawRun, model: GivenModel, failure: Failure) -> str | None:
    """A subject may well crash on a config that transformers cannot run either."""
    if isinstance(failure.error, OracleError):
        return f"transformers cannot run it: {failure.error}"
    if isinstance(failure.error, DisagreementError) and run.law.authority == "framework":
        return None  # transformers has just given a figure for it
    why = why_it_cannot_run(model.config)
    return f"transformers cannot run it: {why}" if why else None


def _verdict(run: LawRun) -> _Verdict:
    settings, tally = run.settings, run.examples.tally
    if run.examples.failure:
        return _failed(run, run.examples.failure)
    if run.stale_entries and not settings.write_known:
        return _Verdict("failed", _STALE, "subject")
    if tally.excused:
        reasons = [
            f"Only for {each['scope']}: {each['reason']}" if each["scope"] else each["reason"]
            for each in _excused(run)
        ]
        return _Verdict("known", " ".join(reasons))
    if not tally.held:
        return _unexercised(run)
    # An entry that excuses the whole law is stale only if the whole law was tried.
    tried_it_all = not (run.model or settings.families or settings.write_known)
    if tried_it_all and any(not (each.scope or each.written_under) for each in run.own_entries):
        return _Verdict("failed", _STALE, "subject")
    return _Verdict("passed")


def _failed(run: LawRun, failure: Failure) -> _Verdict:
    error = failure.error
    reason, blame = reason_for(error), blame_for(error)
    if run.law.source and blame == "roofproof":
        reason = f"the law itself, in {run.law.source.reference}, raised {describe(error)}"
    if blame == "subject":
        if left_out := run.subject.options_left_out(failure.example):
            reason += f" (asked without {', '.join(left_out)}, which it does not take)"
        reason += _limit_that_was_passed(run, failure)
    if run.failed_on_the_saved_example:
        reason += f" (this example was saved by an earlier run, in {run.folder})"
    return _Verdict("failed", reason, blame)


def _limit_that_was_passed(run: LawRun, failure: Failure) -> str:
    for entry in run.entries:
        if entry.covers(failure.example):
            allowed = entry.limit.why_passed(failure.example, Symptom.of(failure.error))
            scope = f" for {entry.scope}" if entry.scope else ""
            return f"; that is past the limit of the known failure{scope}, which excuses {allowed}"
    return ""


def _unexercised(run: LawRun) -> _Verdict:
    tally, asked = run.examples.tally, run.settings.families
    why = tally.why_unjudged
    if why is None:
        why = f"it has no example of {', '.join(asked)}" if asked else "it has no examples"
    if not tally.declined:
        return _Verdict("skipped", why)
    for entry in run.entries:
        if not entry.scope and entry.limit == NO_LIMIT:
            return _Verdict("known", entry.reason)
    if run.subject.declines_everything():
        return _Verdict("failed", f"nothing was exercised: {why}", "subject")
    return _Verdict("skipped", why)


def _too_few_examples(run: LawRun) -> str | None:
    """A warning if the subject declined so much that the law was hardly tried."""
    law, tally = run.law, run.examples.tally
    if run.model or not law.domains or not tally.declined:
        return None
    judged = len(tally.judged)
    if not judged and any(not entry.scope for entry in run.entries):
        return None  # the whole law is excused
    # A calculator is not to blame for the examples that a law's own preconditions leave out.
    left_out = 0 if law.kind in KERNEL_KINDS else len(tally.not_applicable)
    if judged + left_out >= min(_FEWEST_EXAMPLES, law.examples):
        return None
    left = f"only {judged} of its examples" if judged else "no examples"
    return f"{law.name} was left with {left}: {tally.why_unjudged}"


def _add_remarks(run: LawRun, remarks: Remarks) -> None:
    tally, failure = run.examples.tally, run.examples.failure
    remarks.notes += run.notes
    remarks.declared = run.subject.declared(tally.judged)
    remarks.unjudged = run.subject.gaps
    for sizes in map(
        run.subject.sizes_of, tally.held if run.law.own_oracle or run.law.oracle else ()
    ):
        for name, size in sizes.items():
            remarks.largest[name] = max(size, remarks.largest.get(name, 0))
    if failure and isinstance(failure.error, RaisedError):
        remarks.raised = failure.error.raised
    # The smallest example lies at a bug's boundary, where a large error looks like a rounding.
    first = run.examples.before_shrinking
    is_a_wrong_figure = first is not None and isinstance(first.error, DisagreementError)
    if failure and first and is_a_wrong_figure and str(first.error) != str(failure.error):
        remarks.first_found = str(first.error)
    if failure and isinstance(failure.error, DeviceLostError):
        remarks.lost_device = True

    for excused in tally.excused:
        if isinstance(excused.error, HungError | DeviceLostError):
            remarks.stopped_early = True
            remarks.lost_device = isinstance(excused.error, DeviceLostError)
            what = "fault" if remarks.lost_device else "hang"
            remarks.warnings.append(
                f"{run.law.name} stopped at an excused {what}, so the rest was not tried."
            )

    for message, error in tally.why_not_applicable.items():
        if isinstance(error, MissingKeyError):
            remarks.warnings.append(f"{message}, so a law that reads it was not applied.")
        elif isinstance(error, UnsupportedError):
            remarks.unsupported.setdefault(error.feature, message)
        elif isinstance(error, LimitError):
            remarks.warnings.append(f"{message}. That is roofproof's limit, and no verdict.")

    _add_to_the_ledger(run, remarks)
    if not failure and not run.model:
        remarks.scopes_that_held = [
            (entry.scope, entry.reason)
            for entry in run.own_entries
            if entry.scope and any(map(entry.covers, tally.held))
        ]
    if run.settings.write_known:
        if run.law.kind in KERNEL_KINDS and run.law.domains:
            remarks.held_examples = tally.held
        kept = run.entries_to_keep
        remarks.stale_entries = [entry for entry in run.own_entries if entry not in kept]


def _excused(run: LawRun) -> list[Excused]:
    by_entry = defaultdict[tuple[str, str], list[Failure]](list)
    for failure in run.examples.tally.excused:
        entry = run.entry_for(failure.example, failure.error) or KnownFailure(
            "Found by --write-known."
        )
        by_entry[entry.reason, entry.scope].append(failure)
    return [
        Excused(reason=reason, scope=scope, examples=len(failures), first=str(failures[0].error))
        for (reason, scope), failures in by_entry.items()
    ]


def _add_to_the_ledger(run: LawRun, remarks: Remarks) -> None:
    tally = run.examples.tally

    def model_of(example: Example) -> str:
        return run.model.name if run.model else str(family_of(example) or NO_MODEL)

    remarks.judged_models = set(map(model_of, tally.judged))
    for example in tally.declined:
        _note_why_unjudged(run, model_of(example), str(tally.why_declined))
    for example, error in tally.not_applicable:
        _note_why_unjudged(run, model_of(example), str(error))
    if run.law.oracle:
        for failure in tally.excused:
            for function in run.law.functions:
                remarks.ledger.answers[Topic(function, model_of(failure.example))].is_excused = True

    exempt = {each.topic.model for each in remarks.ledger.exemptions}
    remarks.does_not_apply = not tally.declined and bool(tally.not_applicable)
    for example, error in tally.not_applicable:
        is_out_of_reach = isinstance(error, OutOfReachError) and not isinstance(error, LimitError)
        if not (is_out_of_reach or model_of(example) in exempt):
            remarks.does_not_apply = False


def _note_why_unjudged(run: LawRun, model: str, why: str) -> None:
    """A law that needs an option, or scales another's answer, does not explain a whole function."""
    law = run.law
    if law.oracle and law.oracle != PLAIN_ANSWER and law.needs == law.functions:
        for function in law.functions:
            run.subject.ledger.answers[Topic(function, model)].why_unjudged = why


def _families_of(examples: list[Example]) -> set[str]:
    return {str(family) for family in map(family_of, examples) if family}


def _save(run: LawRun, failure: Failure) -> str | None:
    if not (run.folder and failure.can_be_saved):
        return None
    try:
        return str(counterexamples.save(run.folder, failure.example, failure.attachments))
    except WriteError:  # the report still shows the counterexample
        return None

"""Runs one law on one subject, in this process, and gives the verdict."""

import time
from collections import defaultdict
from collections.abc import Iterator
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
    NoOracleError,
    OracleError,
    blame_for,
    describe,
    reason_for,
)
from roofproof.harness.known import narrowing
from roofproof.harness.known.entries import KnownFailure, family_of
from roofproof.harness.known.scopes import ScopeError
from roofproof.harness.running import counterexamples
from roofproof.harness.running.attack import Failure
from roofproof.harness.running.outcome import Excused, Outcome, Remarks, Status
from roofproof.harness.running.plan import GivenModel
from roofproof.harness.running.trying import LawRun
from roofproof.sanitizer.devices import NeedsInterpreterError
from roofproof.spec.errors import BadInputError
from roofproof.spec.writing import WriteError

_FEWEST_EXAMPLES = 5
_ENDS_THE_RUN = (MisfitError, NeedsInterpreterError, ScopeError, WriteError)
_STALE = "this is listed as a known failure, but it passes: remove the entry"


class _Verdict(NamedTuple):
    status: Status
    reason: str | None = None
    blame: Blame | None = None


def run_law(law: Law, subject: Subject, model: GivenModel | None = None) -> Outcome:
    if not __debug__:
        raise BadInputError("the laws are assertions, which -O and PYTHONOPTIMIZE switch off")
    started, run = time.perf_counter(), LawRun(law, subject, model)
    attack, remarks = run.attack, Remarks()
    if missing := subject.why_skipped(law.needs):
        verdict, remarks.lacks = _Verdict("skipped", missing), True
        remarks.warnings += subject.misspellings()
    else:
        with attack.running():
            try:
                run.try_examples()
            except BadInputError:
                raise
            except Exception as error:  # in a strategy
                attack.failure = Failure(attack.fixed, error, {})
        if attack.failure and isinstance(attack.failure.error, _ENDS_THE_RUN):
            raise attack.failure.error
        verdict = _verdict(run, remarks)
        _remark_on(run, remarks)
    remarks.warnings += compatibility_warnings()
    if undeclared := subject.undeclared():
        remarks.notes.append(f"Untested, as {subject.name} declares none: {', '.join(undeclared)}.")
    shown = attack.failure or next(iter(attack.excused), None)
    return Outcome(
        name=law.name,
        statement=law.statement,
        subject=subject.name,
        model=model.name if model else None,
        examples=attack.examples,
        held=len(attack.held),
        declined=attack.declined,
        families=sorted({str(family_of(each)) for each in attack.held if family_of(each)}),
        excused=[*_excused(run)],
        counterexample=shown.example if shown else None,
        saved=_save(run) if verdict.status == "failed" else None,
        seconds=round(time.perf_counter() - started, 3),
        authority=law.authority,
        remarks=remarks,
        **verdict._asdict(),
    )


def _verdict(run: LawRun, remarks: Remarks) -> _Verdict:
    attack = run.attack
    if run.model and attack.failure and (why := _why_the_model_is_to_blame(run, attack.failure)):
        attack.failure, attack.examples = None, 0
        remarks.warnings.append(f"{run.model.name} was not judged by every law: {why}")
        return _Verdict("skipped", why)
    if attack.failure:
        return _failed(run, attack.failure.error)
    if run.stale and not run.settings.write_known:
        return _Verdict("failed", _STALE, "subject")
    if attack.excused:
        reasons = (
            f"Only for {each['scope']}: {each['reason']}" if each["scope"] else each["reason"]
            for each in _excused(run)
        )
        return _Verdict("known", " ".join(reasons))
    if not attack.examples:
        return _unexercised(run, remarks)
    # A search may well miss a narrow scope, and a model or a family may well be one that passes.
    is_partial = run.model or run.settings.families or run.settings.write_known
    if not is_partial and any(not entry.scope for entry in run.own_entries):
        return _Verdict("failed", _STALE, "subject")
    return _Verdict("passed")


def _failed(run: LawRun, error: Exception) -> _Verdict:
    reason, blame = reason_for(error), blame_for(error)
    if run.law.source and blame == "roofproof":
        reason = f"the law itself, in {run.law.source[0]}, raised {describe(error)}"
    if run.came_from:
        reason += f" (this example was saved by an earlier run, in {run.came_from})"
    return _Verdict("failed", reason, blame)


def _why_the_model_is_to_blame(run: LawRun, failure: Failure) -> str | None:
    """A subject may well crash on a config that transformers cannot run either."""
    from roofproof.properties.oracles.forward import why_it_cannot_run

    assert run.model
    if isinstance(failure.error, OracleError):
        return f"transformers cannot run it: {failure.error}"
    if isinstance(failure.error, DisagreementError) and run.law.authority == "framework":
        return None
    why = why_it_cannot_run(run.model.config)
    return why and f"transformers cannot run it: {why}"


def _unexercised(run: LawRun, remarks: Remarks) -> _Verdict:
    attack = run.attack
    asked = run.settings.families
    why = attack.why_unjudged or (
        f"it has no example of {', '.join(asked)}" if asked else "it has no examples"
    )
    if not attack.declined:
        return _Verdict("skipped", why)
    if whole := next((entry for entry in run.entries if not entry.scope), None):
        return _Verdict("known", whole.reason)
    if run.subject.declines_everything():
        return _Verdict("failed", f"nothing was exercised: {why}", "subject")
    if run.law.domains and not run.model and _is_left_with_few(run):
        remarks.warnings.append(f"{run.law.name} was left with no examples: {why}")
    return _Verdict("skipped", why)


def _is_left_with_few(run: LawRun) -> bool:
    """By the subject's declining, and not for the law's own preconditions."""
    attack, fewest = run.attack, min(_FEWEST_EXAMPLES, run.law.examples)
    own = attack.not_applicable if run.law.kind == "calculator" else 0
    return bool(attack.declined) and attack.examples + own < fewest


def _remark_on(run: LawRun, remarks: Remarks) -> None:
    attack, law = run.attack, run.law
    remarks.notes += run.notes
    remarks.declared = run.subject.declared([*attack.held, *(e.example for e in attack.excused)])
    for kind, name in ((HungError, "hang"), (DeviceLostError, "fault")):
        if any(isinstance(each.error, kind) for each in attack.excused):
            remarks.stopped_early = True
            remarks.warnings.append(
                f"{law.name} stopped at an excused {name}, so the rest was not tried."
            )
    failures = filter(None, [attack.failure, *attack.excused])
    remarks.lost_device = any(isinstance(each.error, DeviceLostError) for each in failures)
    for message, error in attack.unjudged_for.items():
        if isinstance(error, MissingKeyError):
            remarks.warnings.append(f"{message}, so a law that reads it was not applied.")
        elif isinstance(error, LimitError):
            remarks.warnings.append(f"{message}. That is roofproof's limit, and no verdict.")
        elif isinstance(error, NoOracleError) and run.model:
            remarks.warnings.append(f"{run.model.name} was not judged by every law: {message}")
    if (
        attack.examples
        and _is_left_with_few(run)
        and law.domains
        and not (run.model or attack.failure)
    ):
        remarks.warnings.append(
            f"{law.name} was left with only {attack.examples} of its examples: "
            f"{attack.why_unjudged}"
        )
    judged = {family_of(each) for each in (*attack.held, *(e.example for e in attack.excused))}
    if law.domains and not attack.failure:
        declined = {family_of(each) for each in attack.declined_examples} - judged - {None}
        remarks.declined_families = sorted(map(str, declined))
        question = getattr(run.subject, "last_question", "")
        remarks.declining = f"{run.subject.name}.{question}" if question else run.subject.name
    if not (run.model or attack.failure):
        remarks.scopes_that_held = [
            (entry.scope, entry.reason)
            for entry in run.own_entries
            if entry.scope and any(map(entry.covers, attack.held))
        ]
    if run.settings.write_known:
        _observe(run, remarks)


def _observe(run: LawRun, remarks: Remarks) -> None:
    """An entry with no scope is to be replaced, so it is taken to excuse nothing."""
    scoped = [entry for entry in run.entries if entry.scope and entry not in run.stale]
    left = [f for f in run.attack.excused if not any(e.covers(f.example) for e in scoped)]
    remarks.observations = narrowing.observe(run.law, run.attack.held, left)
    remarks.stale_entries = [entry for entry in run.own_entries if entry not in scoped]


def _excused(run: LawRun) -> Iterator[Excused]:
    by_entry = defaultdict[tuple[str, str], list[Failure]](list)
    for failure in run.attack.excused:
        entry = run.entry_for(failure.example) or KnownFailure("Found by --write-known.")
        by_entry[entry.reason, entry.scope].append(failure)
    for (reason, scope), failures in by_entry.items():
        yield Excused(
            reason=reason, scope=scope, examples=len(failures), first=str(failures[0].error)
        )


def _save(run: LawRun) -> str | None:
    failure = run.attack.failure
    if not (run.folder and failure and run.law.domains.keys() <= failure.example.keys()):
        return None
    try:
        return str(counterexamples.save(run.folder, failure.example, failure.attachments))
    except WriteError:  # the report still shows the counterexample
        return None

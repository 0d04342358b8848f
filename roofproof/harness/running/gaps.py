"""Finds the gaps of a run: each model, family, law or feature that was named and not judged."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

from roofproof.harness.known.accepted_gaps import Gap
from roofproof.harness.running.coverage import Coverage, Decline
from roofproof.harness.running.outcome import Outcome
from roofproof.harness.running.trials import Expectations
from roofproof.spec.errors import BadInputError
from roofproof.text import counted

_MOST_DECLINED = 1 / 3  # of a named family's configs


def gaps_in_models(
    expected: Expectations, outcomes: Sequence[Outcome], coverage: Coverage
) -> Iterator[Gap]:
    """One for each model or family, with every function that went unjudged on it."""
    subject = outcomes[0].subject
    option = "--model" if expected.named_models else "--families"
    for name in expected.named_models or expected.named_families:
        by_cause = defaultdict[str, list[str]](list)
        for hole in coverage.holes:
            function, figure, _, model = hole.cell
            if model == name and hole.is_a_gap:
                by_cause[hole.reason].append(f"{function}.{figure}" if figure else function)
        declines = [
            each
            for each in coverage.declines
            if each.topic.model == name and each.share > _MOST_DECLINED
        ]
        reasons = [f"{', '.join(what)} went unjudged: {why}" for why, what in by_cause.items()]
        reasons += _why_declined(subject, declines)
        functions = [what.partition(".")[0] for each in by_cause.values() for what in each]
        functions += [each.topic.function for each in declines]
        if not reasons and (why := _why_no_law_judged(name, outcomes, coverage)):
            reasons.append(why)
        if reasons:
            remedy = f"leave it out of {option}"
            if declines:
                remedy = f"make {subject} answer it, {remedy}"
            yield Gap(name, "; ".join(reasons), remedy, subject, tuple(dict.fromkeys(functions)))


def _why_declined(subject: str, declines: Sequence[Decline]) -> Iterator[str]:
    by_cause = defaultdict[tuple[str, str], list[str]](list)
    for each in declines:
        what = "it" if each.share == 1 else f"{each.share:.0%} of its configs"
        by_cause[what, each.reason].append(each.topic.function)
    for (what, why), functions in by_cause.items():
        yield f"{subject} declines {what} in {', '.join(functions)}{why and f': {why}'}"


def _why_no_law_judged(name: str, outcomes: Sequence[Outcome], coverage: Coverage) -> str | None:
    """Also where the laws that were chosen have no oracle, and so owe no cell."""
    if any(each.status == "failed" for each in outcomes):
        return None
    if any(each.topic.model == name for each in coverage.ledger.exemptions):
        return None
    if any(name in each.remarks.judged_models for each in outcomes):
        return None
    own = [each for each in outcomes if each.model in (name, None) and not each.remarks.lacks]
    why = next((each.reason for each in own if each.status == "skipped"), None)
    return f"no law judged it: {why}" if why else "no law judged it"


def gaps_in_laws(expected: Expectations, outcomes: Sequence[Outcome]) -> Iterator[Gap]:
    """Raises BadInputError if a law that was named needs something that no subject has."""
    for name in expected.named_laws:
        own = [each for each in outcomes if each.name == name]
        if not own or any(each.status != "skipped" for each in own):
            continue
        able = [each for each in own if not each.remarks.lacks]
        if not able:
            raise BadInputError(f"the law {name} cannot run: {own[0].reason}")
        if any(each.remarks.unsupported or each.remarks.unjudged for each in able):
            continue  # that is a gap already, under the name of its cause
        if unjudged := [each for each in able if not each.remarks.does_not_apply]:
            reason = f"it judged no example: {unjudged[0].reason}"
            yield Gap(name, reason, "leave it out of --law", unjudged[0].subject)


def gaps_in_the_simulation(outcomes: Sequence[Outcome]) -> Iterator[Gap]:
    """One for each feature of one kernel that roofproof could not run."""
    laws = defaultdict[str, list[Outcome]](list)
    for each in outcomes:
        for feature in each.remarks.unsupported:
            laws[feature].append(each)
    for feature, own in laws.items():
        reason = (
            f"{own[0].remarks.unsupported[feature]}. That is roofproof's limit, and left examples "
            f"of {counted(len(own), 'law')} unjudged"
        )
        yield Gap(feature, reason, "steer the kernel around it", own[0].subject)


def gaps_in_shapes(outcomes: Sequence[Outcome]) -> Iterator[Gap]:
    """One for each shape or model that one kernel was given."""
    for each in outcomes:
        for name, reason in each.remarks.unjudged.items():
            remedy = "make the kernel take it, leave it out"
            yield Gap(name, f"{each.subject} was not judged: {reason}", remedy, each.subject)


def gaps_in_features(outcomes: Sequence[Outcome]) -> Iterator[Gap]:
    """`outcomes` are those of one kernel, under every law."""
    subject, was_met = outcomes[0].subject, dict[str, bool]()
    for each in outcomes:
        for feature, met in each.remarks.declared.items():
            was_met[feature] = met or was_met.get(feature, False)
    for feature, met in was_met.items():
        if not met:
            reason = f"{subject} declares it, and no example with it was judged"
            yield Gap(feature, reason, "make the kernel take it, stop declaring it", subject)

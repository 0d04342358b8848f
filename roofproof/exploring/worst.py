"""The search for a function's largest error. It takes its examples and its oracle from a law."""

import math

import hypothesis
from hypothesis import Phase

from roofproof.exploring import space
from roofproof.exploring.finding import Finding, finding_of
from roofproof.properties.harness.attack import Attack
from roofproof.properties.harness.calculator import CalculatorSubject
from roofproof.properties.harness.declaration import examples_of
from roofproof.properties.harness.errors import DisagreementError
from roofproof.properties.harness.settings import Example
from roofproof.request import all_laws
from roofproof.spec.arguments import choice
from roofproof.spec.errors import BadInputError
from roofproof.spec.questions import Config
from roofproof.spec.schema import VARIABLES


def worst(
    function: str, calculator: CalculatorSubject, fixed: Example, model: Config | None, count: int
) -> Finding:
    laws = {law.needs[0]: law for law in all_laws().values() if law.measures_error}
    function = choice("function", function, laws)
    law = laws[function]
    if missing := calculator.lacks(function):
        raise BadInputError(missing)
    fields = {key: value for key, value in fixed.items() if key not in VARIABLES}
    for unused in fixed.keys() - fields.keys() - law.domains.keys():
        raise BadInputError(f"--set {unused} changes nothing for {function}; leave it out")
    given = {key: fixed[key] for key in fixed.keys() & law.domains.keys()}
    given |= {"config": model} if model else {}
    domains = {**law.domains, **({"config": space.models(fields, ())} if fields else {})}
    disagreements: list[tuple[DisagreementError, Example]] = []

    def judge(example: Example) -> None:
        """A wrong figure steers the search. Any other violation ends it: no error is worse."""
        distance = 0.0
        try:
            law.judge(calculator, example)
        except DisagreementError as error:
            disagreements.append((error, example))
            distance = _distance(error)
        if hypothesis.currently_in_test_context():
            hypothesis.target(distance)

    attack = Attack(calculator, judge, given)
    with attack.running():
        if attack.none_fails(() if fields else law.pinned[: 1 if model else None]):
            examples = examples_of(domains, calculator.settings, given)
            attack.search(examples, count, phases=(Phase.generate, Phase.target))
    found = finding_of(attack)
    if disagreements and not found.counterexample:
        error, found.counterexample = max(disagreements, key=lambda each: _distance(each[0]))
        share = (error.got - error.want) / error.want if error.want else None
        found.reason = str(error)
        found.values = {function: error.got, "oracle": error.want, "error": share}
    return found


def _distance(error: DisagreementError) -> float:
    """As a factor, so that half counts as much as double."""
    return abs(math.log(max(error.got, 1e-9) / max(error.want, 1e-9)))

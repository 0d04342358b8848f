"""Ways to plant a fault in a sound calculator."""

import copy
import types

from roofproof import impl
from roofproof.spec.schema import QUESTIONS
from tests.faults import Fault


def sound():
    answered = QUESTIONS.keys() & vars(impl).keys()
    return types.SimpleNamespace(**{name: getattr(impl, name) for name in answered})


def fault(law, function, broken):
    """`broken` is given the sound function, and then the call's arguments."""

    def make():
        calculator, right = sound(), getattr(impl, function)
        setattr(calculator, function, lambda *given, **options: broken(right, *given, **options))
        return calculator

    return Fault("calculator", law, make)


def misreading(law, function, *dropped, **changed):
    """The function sees a config without some keys, or with others. A value may be a function."""

    def broken(right, config, *given, **options):
        seen = {key: value for key, value in config.items() if key not in dropped}
        seen |= {key: new(config) if callable(new) else new for key, new in changed.items()}
        return right(seen, *given, **options)

    return fault(law, function, broken)


def scaling(law, function, factor):
    """`factor` is given the call's arguments."""
    return fault(law, function, lambda right, *given: right(*given) * factor(*given))


def altering(law, function, path, change):
    """One entry of the answer changes. `change` is given the entry and the call's options."""

    def broken(right, *given, **options):
        answer = table = copy.deepcopy(right(*given, **options))
        *parents, key = path.split(".")
        for parent in parents:
            table = table[parent]
        if key in table:
            table[key] = change(table[key], **options)
        return answer

    return fault(law, function, broken)


def overriding(law, function="training_memory", **options):
    return fault(law, function, lambda right, config, **given: right(config, **given | options))

"""A few configs of one family that between them vary each of its keys, whatever the seed.

A *style* fixes the structure of each config, and the seed picks the values. A style only aims the
draws. Every key can still take any of its cases, so Hypothesis shrinks each key by itself.
"""

from collections.abc import Callable, Iterator, Sequence

from roofproof.harness.sampling.cases import Choose
from roofproof.properties.strategies.keys import OMITTED, Drawn, Key, Keys, Values

Style = Callable[[str, Key], Sequence[Values]]
"""From a key to the cases that it should take in this config."""


def any_case(name: str, key: Key) -> Sequence[Values]:
    return key.cases


def all_on(name: str, key: Key) -> Sequence[Values]:
    return [key.on]


def all_large(name: str, key: Key) -> Sequence[Values]:
    return [key.large or key.on]


def full_size(name: str, key: Key) -> Sequence[Values]:
    return [key.full or key.large or key.on]


def all_omitted(name: str, key: Key) -> Sequence[Values]:
    return [key.unset[:1] or key.on]


def on_but_unset(name: str, key: Key) -> Sequence[Values]:
    """So that the defaults of a feature's sizes count too. A key that may be null is null."""
    if key.off or not key.unset:
        return [key.on]
    return [key.unset[-1:]]


def switching_off(*names: str) -> Style:
    return lambda name, key: [key.off if name in names and key.off else key.on]


def with_keys(choose: Choose, config: Drawn, steps: Sequence[Keys], style: Style) -> Drawn:
    config = dict(config)
    for name, key in _each_key(steps, config):
        cases = _every_case(key)
        aim = [cases.index(case) for case in style(name, key)]
        _set(config, name, choose(*cases, aim=aim))
    return config


def styles_for(steps: Sequence[Keys]) -> list[Style]:
    """Everything on, everything large, the defaults, each switch off alone, and all of them off."""
    switches: list[str] = []
    config: Drawn = {}
    for name, key in _each_key(steps, config):
        if key.off and name not in switches:
            switches.append(name)
        _set(config, name, key.on[0])
    styles = [all_on, all_large, all_omitted, on_but_unset, *map(switching_off, switches)]
    if len(switches) > 1:
        styles.append(switching_off(*switches))
    return styles


def _each_key(steps: Sequence[Keys], config: Drawn) -> Iterator[tuple[str, Key]]:
    """A key may depend on the earlier ones, so set each in `config` before taking the next."""
    for keys in steps:
        for name, key in keys.items():
            yield name, key if isinstance(key, Key) else key(config)


def _every_case(key: Key) -> list[Values]:
    """The usual cases come first, since shrinking moves toward the first."""
    cases = list(key.cases)
    for case in (key.unset[:1], key.unset[-1:], key.on, key.off, key.large, key.full):
        if case and case not in cases:
            cases.append(case)
    return cases


def _set(config: Drawn, name: str, value: object) -> None:
    if value is OMITTED:
        config.pop(name, None)
    else:
        config[name] = value

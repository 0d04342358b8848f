"""A few configs of one family that between them move each of its keys, whatever the seed.

The structure of each is fixed by a *style*, and the seed picks the values.
"""

from collections.abc import Callable, Iterator, Sequence

from roofproof.harness.sampling.cases import Choose, Dealer
from roofproof.properties.strategies.keys import OMITTED, Drawn, Key, Keys, Values

Style = Callable[[str, Key], Sequence[Values]]
"""From a key to the cases that it may take in this config."""


def any_case(name: str, key: Key) -> Sequence[Values]:
    return key.cases


def all_on(name: str, key: Key) -> Sequence[Values]:
    return [key.on]


def all_large(name: str, key: Key) -> Sequence[Values]:
    return [key.large or key.on]


def all_omitted(name: str, key: Key) -> Sequence[Values]:
    return [key.unset[:1] or key.on]


def on_but_unset(name: str, key: Key) -> Sequence[Values]:
    """So that the defaults of a feature's sizes count too. A key that may be null is null."""
    return [key.on if key.off else key.unset[-1:] or key.on]


def switching_off(*names: str) -> Style:
    return lambda name, key: [key.off if name in names and key.off else key.on]


def with_keys(choose: Choose, config: Drawn, steps: Sequence[Keys], style: Style) -> Drawn:
    config = dict(config)
    for name, key in (item for keys in steps for item in keys.items()):
        config[name] = choose(*style(name, key if isinstance(key, Key) else key(config)))
        if config[name] is OMITTED:
            del config[name]
    return config


def styles_for(steps: Sequence[Keys]) -> Iterator[Style]:
    """Everything on; each switch off alone, and then all; and the defaults."""
    switches: dict[str, None] = {}

    def noting_switches(name: str, key: Key) -> Sequence[Values]:
        if key.off:
            switches[name] = None
        return [key.on]

    with_keys(Dealer(0), {}, steps, noting_switches)
    yield from (all_on, all_large, all_omitted, on_but_unset)
    yield from map(switching_off, switches)
    if len(switches) > 1:
        yield switching_off(*switches)

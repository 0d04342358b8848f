"""What can be turned off in an example. If its failure then goes away, the bug needs that."""

import copy
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from roofproof.harness.known.entries import family_of
from roofproof.harness.known.scopes import Facts
from roofproof.harness.settings import Example

_OMITTED = object()
_MANY = 256  # of an operator's size. A bug that needs far more is one of scale

# The value at which each of these arguments asks for nothing special.
_LOWEST = {
    **dict.fromkeys(("tp", "pp", "dp", "degree", "gpus", "batch", "chats"), 1),
    **dict.fromkeys(("q_len", "group", "kv_heads"), 1),
    **dict.fromkeys(("window", "softcap", "shared_prefix", "rope_theta"), 0),
}
_PLAIN = {"bits": 16, "kv_bits": 16, "cache": "bf16", "layout": "contiguous", "page_size": 16}
_SCALES = {"k_scale": 1.0, "v_scale": 1.0}
# Each GPU differs from the next in everything, so a change of GPU would show no cause.
_NO_CAUSES = ("gpu", "entry", "model_type", "text_config")


class Need(NamedTuple):
    """A condition without which a failure goes away."""

    condition: str  # such as cache == 'e4m3'
    wider: str  # for a bug that also needs it with another value: cache != 'bf16'


class Switch(NamedTuple):
    need: Need
    changes: Mapping[str, Any]
    simplifies: bool = True  # False if the changes turn something else on


def _switch(condition: str, changes: Mapping[str, Any], wider: str = "") -> Switch:
    return Switch(Need(condition, wider or condition), changes)


def switches_of(
    example: Example, seen: Sequence[Example], names: Collection[str], *, has_a_given_model: bool
) -> list[Switch]:
    """The most general come first. `seen` are the run's examples, and `names` all that a `when`
    may use."""
    if "sizes" in example:
        return list(_of_an_operator(example, seen))
    facts = Facts(example)
    switches = list(_of_the_arguments(facts, [Facts(each).arguments for each in seen], names))
    if "config" not in example:
        return switches
    if not has_a_given_model:  # its keys never vary, and it may be slow to build
        relatives = [Facts(each).keys for each in seen if family_of(each) == family_of(example)]
        varied = {key for keys in relatives for key in keys if key in names}
        switches += _of_the_config(facts, sorted(varied.difference(_NO_CAUSES)))
    return switches + [each for each in _of_relations(facts) if each.changes.keys() <= set(names)]


def _of_an_operator(example: Example, seen: Sequence[Example]) -> Iterator[Switch]:
    """A change that the operator does not declare is not judged, and so shows no cause."""
    if example.get("upstream") == "expanded":
        yield _switch("upstream == 'expanded'", {"upstream": "dense"})
    sizes = {name: x for name, x in example["sizes"].items() if name.isidentifier()}
    for name, value in sizes.items():
        if type(value) is int:
            if value > 0 and value & (value - 1):  # it is no power of two
                yield _switch(f"gcd({name}, 2**40) < {name}", {name: 1 << value.bit_length()})
        elif others := {each["sizes"][name] for each in seen} - {value}:
            plain = min(others, key=str)
            yield _switch(f"{name} == {value!r}", {name: plain}, f"{name} != {plain!r}")
    for name, value in sizes.items():
        if type(value) is int and value > 4 * _MANY:
            yield _switch(f"{name} > {_MANY}", {name: _MANY})


def _of_the_arguments(
    facts: Facts, seen: Sequence[Mapping[str, Any]], names: Collection[str]
) -> Iterator[Switch]:
    for name, value in facts.arguments.items():
        if name in _NO_CAUSES or name not in names:
            continue
        is_optional = any(name not in arguments for arguments in seen)
        if value is True:
            yield _switch(name, {name: False})
        elif value is False and is_optional:
            yield _switch(f"{name} == False", {name: True})
        elif name in _LOWEST and value != _LOWEST[name]:
            yield _switch(f"{name} > {_LOWEST[name]}", {name: _LOWEST[name]})
        elif name in _SCALES and value != 1:
            yield _switch(f"{name} != 1", {name: 1.0})
        elif name in _PLAIN and value != _PLAIN[name]:
            changes = {name: _PLAIN[name], **(_SCALES if name == "cache" else {})}
            yield _switch(f"{name} == {value!r}", changes, f"{name} != {_PLAIN[name]!r}")
        elif isinstance(value, str) and is_optional:
            yield _switch(f"{name} == {value!r}", {name: _OMITTED}, f"given({name!r})")
        elif isinstance(value, str):
            others = {each[name] for each in seen if isinstance(each[name], str)} - {value}
            if others:
                yield _switch(f"{name} == {value!r}", {name: min(others)}, f"given({name!r})")
        elif is_optional and name not in _LOWEST | _PLAIN and value is not False:
            yield _switch(f"given({name!r})", {name: _OMITTED})


def _of_the_config(facts: Facts, keys: Sequence[str]) -> Iterator[Switch]:
    for key in keys:
        # Spelling out a default leaves the model as it was.
        default = facts.value_of(key)
        is_null = key in facts.keys and facts.keys[key] is None
        if is_null:
            spelt_out = default if isinstance(default, int) else _OMITTED
            yield _switch(f"null({key!r})", {key: spelt_out}, f"not given({key!r})")
        elif key not in facts.keys and isinstance(default, int):
            yield _switch(f"not given({key!r})", {key: default})
    for key in keys:
        value = facts.value_of(key)
        if value is True:
            yield _switch(key, {key: False})
        elif value is False:
            yield _switch(f"not {key}", {key: True})._replace(simplifies=False)
        elif isinstance(facts.keys.get(key), str):
            yield _switch(f"{key} == {value!r}", {key: _OMITTED}, f"given({key!r})")
        elif isinstance(facts.keys.get(key), list | dict):
            yield _switch(f"given({key!r})", {key: _OMITTED})


def _of_relations(facts: Facts) -> Iterator[Switch]:
    """What calculators most often take for granted."""
    heads, tokens = facts.value_of("num_attention_heads"), facts.value_of("tokens")
    grouped = "num_key_value_heads < num_attention_heads"
    if facts.satisfy(grouped):
        yield _switch(grouped, {"num_key_value_heads": heads})
    for name in ("tp", "degree"):
        if facts.satisfy(f"{name} > num_key_value_heads and num_attention_heads % {name} == 0"):
            changes = {"num_key_value_heads": facts.value_of(name)}
            yield _switch(f"{name} > num_key_value_heads", changes)

    own_head_size = "head_dim * num_attention_heads != hidden_size"
    if facts.satisfy(own_head_size):
        yield _switch(own_head_size, {"hidden_size": facts.value_of("head_dim") * heads})

    for window in ("sliding_window", "attention_chunk_size"):
        # A shorter sequence would also end a bug that is about long ones, so the window grows.
        reached = f"tokens >= {window}"
        if facts.satisfy(reached):
            condition = f"tokens > {window}" if facts.satisfy(f"tokens > {window}") else reached
            yield _switch(condition, {window: 4 * tokens}, reached)


def turned_off(example: Example, switch: Switch) -> Example:
    changed = copy.deepcopy(example)
    for name, value in switch.changes.items():
        for holder in _holders_of(name, changed):
            if value is _OMITTED:
                holder.pop(name, None)
            else:
                holder[name] = value
    return changed


def _holders_of(name: str, example: Example) -> list[dict[str, Any]]:
    """The dicts that have that name. One that none has is a key of the language model's config."""
    arguments = {key: value for key, value in example.items() if key != "config"}
    if name in arguments:
        return [example]
    if holders := [each for each in _dicts_within(arguments) if name in each]:
        return holders
    if "config" not in example:
        return []
    config = example["config"]
    inner = config.get("text_config") or config
    return [inner, config] if name in config else [inner]


def _dicts_within(values: Mapping[str, Any]) -> Iterator[dict[str, Any]]:
    for value in values.values():
        if isinstance(value, dict):
            yield value
            yield from _dicts_within(value)

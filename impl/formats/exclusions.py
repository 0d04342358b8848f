"""Which modules a checkpoint leaves unquantized. Each library writes that list in its own way."""

import re

from roofproof.spec.arguments import show
from roofproof.spec.errors import BadInputError

_PREFIXES = ("model.", "model.language_model.", "language_model.model.", "language_model.")
# What checkpoints call a part that the inventory calls by the first name.
_OTHER_NAMES = (
    ("mlp.", "feed_forward."),
    ("mlp.", "block_sparse_moe."),
    ("shared_expert.", "shared_experts."),
    ("experts.", "experts.0."),
    ("linear_attn.", "mamba."),
    ("linear_attn.", "mixer."),
    ("self_attn.", "mixer."),
    ("mlp.", "mixer."),
)
# These are tried only if an entry has the word, since each multiplies the spellings.
_RARE_NAMES = (
    *(("layers.", f"transformer.{name}.") for name in ("h", "blocks")),
    *(("layers.", f"{name}.layers.") for name in ("gpt_neox", "decoder", "backbone")),
    *(
        (".self_attn.", f".{name}.")
        for name in ("attn", "attention", "self_attention", "cross_attn")
    ),
    (".mlp.", ".ffn."),
    (".mlp.fc", ".fc"),
    ("project_", "decoder.project_"),
)


class Exclusions:
    """An entry is a run of whole dotted parts, perhaps with `*` in it, or `re:` and a pattern."""

    def __init__(self, entries: object) -> None:
        entries = entries or []
        if not isinstance(entries, list) or not all(isinstance(entry, str) for entry in entries):
            raise BadInputError(
                f"the unquantized modules must be a list of names, not {show(entries)}"
            )
        self._plain = {
            entry for entry in entries if "*" not in entry and not entry.startswith("re:")
        }
        patterns = [_pattern(entry) for entry in entries if entry not in self._plain]
        try:
            self._patterns = re.compile("|".join(patterns)) if patterns else None
        except (re.error, OverflowError) as error:
            raise BadInputError(f"an unquantized module's pattern is not valid: {error}") from None
        self._last_parts = {entry.rpartition(".")[2] for entry in self._plain}
        rare = (pair for pair in _RARE_NAMES if any(pair[1].strip(".") in e for e in entries))
        self._other_names = (*_OTHER_NAMES, *rare)
        self._answers: dict[str, bool] = {}
        self.by_layer = any(char.isdigit() for entry in entries for char in entry)

    def __contains__(self, path: str) -> bool:
        """`path` is as the inventory has it: layers.3.mlp.up_proj."""
        if not (self._plain or self._patterns):
            return False
        if path not in self._answers:
            names = {path}
            for ours, theirs in self._other_names:
                names |= {name.replace(ours, theirs) for name in names}
            spelled = (prefix + name for name in names for prefix in _PREFIXES)
            self._answers[path] = any(map(self._matches, spelled))
        return self._answers[path]

    def _matches(self, name: str) -> bool:
        parts = name.split(".")
        ends = [index + 1 for index, part in enumerate(parts) if part in self._last_parts]
        runs = (".".join(parts[start:end]) for end in ends for start in range(end))
        return not self._plain.isdisjoint(runs) or bool(
            self._patterns and self._patterns.match(name)
        )


def _pattern(entry: str) -> str:
    if entry.startswith("re:"):
        return f"(?:{entry.removeprefix('re:')})"
    wildcard = ".*".join(map(re.escape, re.split(r"\*+", entry)))
    return rf"(?:(?:.*\.)?{wildcard}(?:\.|$))"

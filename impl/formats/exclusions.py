"""The lists of modules in a quantization_config. Each library matches them in its own way."""

import re
from collections.abc import Sequence
from enum import Enum, auto

from roofproof.spec.arguments import show
from roofproof.spec.errors import BadInputError

TEXT_PREFIXES = ("model.",)
MULTIMODAL_PREFIXES = (
    "model.",
    "model.language_model.",
    "language_model.model.",
    "language_model.",
    "thinker.model.",
)
# The inventory's name for a part, a checkpoint's, and the families that use the second.
_OTHER_NAMES = (
    ("experts.", "experts.0.", ""),
    ("experts.0.gate_up_proj", "experts.0.gate_proj", ""),
    ("shared_expert.", "shared_experts.", "deepseek|glm|kimi|nemotron"),
    ("mlp.", "feed_forward.", "llama4|bamba"),
    ("mlp.", "block_sparse_moe.", "mixtral|phimoe|minimax"),
    *(
        (f"0.{ours}_proj", f"0.w{number}", "mixtral|phimoe|minimax")
        for number, ours in enumerate(("gate", "down", "up"), 1)
    ),
    ("linear_attn.", "mamba.", "bamba"),
    *((part, "mixer.", "mamba|nemotron_h") for part in ("linear_attn.", "self_attn.", "mlp.")),
    ("layers.", "backbone.layers.", "mamba|nemotron_h"),
    ("layers.", "transformer.h.", "gpt2|gpt_bigcode|bloom|falcon"),
    ("layers.", "transformer.blocks.", "mpt"),
    ("layers.", "gpt_neox.layers.", "gpt_neox"),
    ("layers.", "decoder.layers.", "opt"),
    (".self_attn.", ".attn.", "gpt2|gpt_bigcode|mpt"),
    (".self_attn.", ".attention.", "gpt_neox"),
    (".self_attn.", ".self_attention.", "bloom|falcon"),
    (".self_attn.", ".cross_attn.", "mllama"),
    (".mlp.", ".ffn.", "mpt"),
    (".mlp.fc", ".fc", "opt"),
    ("project_", "decoder.project_", "opt"),
)


class Matching(Enum):
    """What a plain entry matches. One that starts with `re:` is always a pattern."""

    PARTS = auto()  # a run of whole dotted parts, perhaps with `*`: a parent covers its children
    WHOLE = auto()  # the whole name, as in compressed-tensors


class Exclusions:
    def __init__(
        self,
        entries: object,
        matching: Matching = Matching.PARTS,
        family: str = "",
        prefixes: Sequence[str] = MULTIMODAL_PREFIXES,
    ) -> None:
        entries = entries or []
        if not isinstance(entries, list) or not all(isinstance(entry, str) for entry in entries):
            raise BadInputError(
                f"the unquantized modules must be a list of names, not {show(entries)}"
            )
        self._is_whole = matching is Matching.WHOLE
        self._prefixes = ("", *(prefixes if self._is_whole else MULTIMODAL_PREFIXES))
        self._plain = {
            entry
            for entry in entries
            if not entry.startswith("re:") and (self._is_whole or "*" not in entry)
        }
        patterns = [_pattern(entry) for entry in entries if entry not in self._plain]
        try:
            self._patterns = re.compile("|".join(patterns)) if patterns else None
        except (re.error, OverflowError) as error:
            raise BadInputError(f"an unquantized module's pattern is not valid: {error}") from None
        self._last_parts = {entry.rpartition(".")[2] for entry in self._plain}
        written = "" if self._is_whole else " ".join(entries)
        self._other_names = [
            (ours, theirs)
            for ours, theirs, families in _OTHER_NAMES
            if re.match(families, family) or theirs.strip(".") in written
        ]
        self._answers: dict[str, bool] = {}
        self.by_layer = any(re.search(r"\d", entry) for entry in entries)

    def __contains__(self, path: str) -> bool:
        """`path` is as the inventory has it: layers.3.mlp.up_proj."""
        if not (self._plain or self._patterns):
            return False
        if path not in self._answers:
            names = {path}
            for ours, theirs in self._other_names:
                names |= {name.replace(ours, theirs) for name in names}
            # A layer's name always has a prefix, unless its family's spelling brought one.
            spelled = {prefix + name for name in names for prefix in self._prefixes}
            self._answers[path] = any(self.names(n) for n in spelled if not n.startswith("layers."))
        return self._answers[path]

    def names(self, name: str, *, or_a_parent: bool = True) -> bool:
        """`name` is as the checkpoint has it."""
        if name in self._plain or (self._patterns and self._patterns.match(name)):
            return True
        parts = [] if self._is_whole else name.split(".")
        ends = [index + 1 for index, part in enumerate(parts) if part in self._last_parts]
        ends = [end for end in ends if or_a_parent or end == len(parts)]
        return any(
            ".".join(parts[start:end]) in self._plain for end in ends for start in range(end)
        )


def _pattern(entry: str) -> str:
    if entry.startswith("re:"):
        return f"(?:{entry.removeprefix('re:')})"
    wildcard = ".*".join(map(re.escape, re.split(r"\*+", entry)))
    return rf"(?:(?:.*\.)?{wildcard}(?:\.|$))"

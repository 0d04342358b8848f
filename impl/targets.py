"""Which matrices LoRA adapts."""

from collections.abc import Collection, Sequence

from roofproof.spec.arguments import choice, show
from roofproof.spec.calculator import Targets
from roofproof.spec.recipe import ALL_LINEAR


def resolve_targets(targets: Targets, matrices: Collection[str]) -> set[str]:
    """The names among `matrices` that `targets` means. `q` is short for `q_proj`."""
    names = targets.split(",") if isinstance(targets, str) else targets
    if not isinstance(names, Sequence) or not names:
        raise ValueError(f"targets must be {ALL_LINEAR} or a list such as q,v, not {show(targets)}")
    meanings = {ALL_LINEAR: set(matrices)}
    meanings |= {name.removesuffix("_proj").lower(): {name} for name in matrices}
    meanings |= {name.lower(): {name} for name in matrices}
    return {m for name in names for m in meanings[choice("target", str(name).strip(), meanings)]}

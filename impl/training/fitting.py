"""The largest step that fits a GPU, and the changes that would make a step fit."""

from collections.abc import Callable, Mapping
from typing import Any, TypedDict

from roofproof.spec.recipe import Recipe

Total = Callable[[Recipe], int]
_GUESSES = 12  # before the search falls back on halving
# Those that do not change the trained model come first.
_CHANGES: tuple[dict[str, Any], ...] = (
    {"keep_logits": False},
    {"eager_attention": False},
    {"checkpointing": True},
    {"fused_ce": True},
    {"sharding": "fsdp"},
    {"optimizer": "adamw"},
    {"optimizer": "adamw_8bit"},
    {"precision": "bf16"},
    {"method": "lora"},
    {"method": "qlora"},
)


class Change(TypedDict):
    options: dict[str, Any]
    total: int


def largest_within(total: Total, recipe: Recipe, option: str, capacity: int) -> int:
    """The total is nearly linear, so the secant method finds the limit in a few dry runs."""
    fits, too_large, tries = 0, 2**40, list[tuple[int, int]]()
    guess = getattr(recipe, option)
    while fits + 1 < too_large:
        guess = min(max(guess, fits + 1), too_large - 1)
        change: dict[str, Any] = {option: guess}
        tries.append((guess, total(recipe._replace(**change))))
        fits, too_large = (guess, too_large) if tries[-1][1] <= capacity else (fits, guess)
        (x0, y0), (x1, y1) = tries[max(0, len(tries) - 2)], tries[-1]
        if y0 != y1 and len(tries) < _GUESSES:
            guess = x1 + (capacity - y1) * (x1 - x0) // (y1 - y0)
        else:
            guess = min(4 * fits, (fits + too_large) // 2)
    return fits


def changes_that_fit(
    total: Total, recipe: Recipe, smaller: Mapping[str, int], capacity: int
) -> list[Change]:
    def fitting(options: dict[str, Any]) -> Change | None:
        changed = recipe._replace(**options)
        size = total(changed) if changed != recipe else capacity + 1
        return {"options": options, "total": size} if size <= capacity else None

    shrunk = ({option: most} for option, most in smaller.items() if most)
    more_gpus = ({"gpus": recipe.gpus * 2**n, "sharding": "fsdp"} for n in range(1, 11))
    found = [*map(fitting, (*_CHANGES, *shrunk))]
    if not any(found):
        found = [next(filter(None, map(fitting, more_gpus)), None)]
    return [change for change in found if change]

"""Steps of the built-in kernel for compute-sanitizer to watch.

compute-sanitizer --tool racecheck python -m roofproof.tracking.gpu.long_steps

They are short enough for it, but take the main loop around its buffers and the merge through
several turns.
"""

from typing import Any

from roofproof.contracts.fused_step import step_of_shape
from roofproof.contracts.fused_step_judging import assert_within_bound
from roofproof.contracts.shapes import Case, NamedShape
from roofproof.tracking.gpu.settings import gluon, one_launch

_LONG_SPLITS = {"most_splits": 3}
_MANY_TURNS = {"merged_at_once": 4}


def launches() -> list[tuple[NamedShape, dict[str, Any]]]:
    listed = []
    for layer in ("full", "sliding"):
        for q_len in (1, 8):
            shape = Case(layer, batch=2, q_len=q_len, context=2500).shape()
            settings = [_LONG_SPLITS, _MANY_TURNS, _LONG_SPLITS | one_launch.changes]
            if q_len > 1:
                settings.append(_LONG_SPLITS | gluon.changes)
            listed += [(shape, each) for each in settings]
    return listed


def main() -> None:
    from roofproof.impl import attention

    for shape, settings in launches():
        step = step_of_shape(shape, "cuda")
        assert_within_bound(step, attention.step(step, **settings))
        print(f"{shape.name} with {settings}: within the bound", flush=True)


if __name__ == "__main__":
    main()

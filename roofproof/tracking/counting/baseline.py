"""The committed file of counts, and how a run compares with it."""

import importlib.metadata
import json
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from roofproof.sanitizer.gpu.hardware import DEFAULT_GPU
from roofproof.spec.arguments import count, show
from roofproof.spec.errors import BadInputError
from roofproof.spec.files import read_json

FORMAT = 1
MORE_IS_WORSE = (
    "launches",
    "bytes",
    "cache_line_bytes",
    "busiest_program_bytes",
    "flops",
    "registers",
    "spill_bytes",
    "shared_bytes",
)
# One long program moves fewer bytes than many short ones, and would otherwise look like a gain.
FEWER_IS_WORSE = ("busy_multiprocessors",)
_COMPARED = MORE_IS_WORSE + FEWER_IS_WORSE
Figures = Mapping[str, Any]


class Change(NamedTuple):
    name: str
    figure: str
    before: int
    after: int

    @property
    def is_worse(self) -> bool:
        return (self.after > self.before) == (self.figure in MORE_IS_WORSE)


class Baseline(NamedTuple):
    triton: str
    gpu: str
    shapes: Mapping[str, Figures]

    def name_of(self, shape: Figures) -> str | None:
        """Its own, or the one that it had before it was renamed."""
        if shape["name"] in self.shapes:
            return str(shape["name"])
        for name, saved in self.shapes.items():
            if saved["fingerprint"] == shape["fingerprint"]:
                return name
        return None


def triton_version() -> str:
    return importlib.metadata.version("triton")


def as_text(shapes: Sequence[Figures], gpu: str) -> str:
    """Nothing in it changes between two runs of one kernel."""
    in_order = sorted(shapes, key=lambda shape: shape["name"])
    document = {"format": FORMAT, "triton": triton_version(), "gpu": gpu, "shapes": in_order}
    return json.dumps(document, indent=1, sort_keys=True) + "\n"


def read_baseline(path: str) -> Baseline:
    document = read_json(path)
    if document.get("format", FORMAT) != FORMAT:
        raise BadInputError(
            f"{path} has format {show(document['format'])}, and this release reads {FORMAT}"
        )
    try:
        shapes = {str(shape["name"]): _read_figures(shape) for shape in document["shapes"]}
        return Baseline(str(document["triton"]), str(document.get("gpu", DEFAULT_GPU)), shapes)
    except (KeyError, TypeError, BadInputError) as error:
        why = f"it has no {error}" if isinstance(error, KeyError) else error
        raise BadInputError(f"{path} is not as `roofproof cost --save` writes it: {why}") from None


def _read_figures(shape: Figures) -> Figures:
    figures = {"fingerprint": shape["fingerprint"]}
    for key in _COMPARED:
        figures[key] = count(key, shape[key], minimum=0)
    return figures


def changes(baseline: Baseline, shapes: Sequence[Figures], threshold: float) -> Iterator[Change]:
    """Each figure that moved by more than the threshold, either way."""
    for shape in shapes:
        if (saved_as := baseline.name_of(shape)) is None:
            continue
        name, old = shape["name"], baseline.shapes[saved_as]
        if old["fingerprint"] != shape["fingerprint"]:
            raise BadInputError(
                f"{name} had other sizes or another contract when it was saved; save it again"
            )
        for figure in _COMPARED:
            if abs(shape[figure] - old[figure]) > threshold * old[figure]:
                yield Change(name, figure, old[figure], shape[figure])

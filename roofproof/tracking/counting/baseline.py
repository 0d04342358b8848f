"""The committed file of counts."""

import importlib.metadata
import json
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from roofproof.sanitizer.gpu.hardware import DEFAULT_GPU
from roofproof.spec.arguments import count, show
from roofproof.spec.errors import BadInputError
from roofproof.spec.files import read_json
from roofproof.tracking.counting.rule import COUNTS
from roofproof.tracking.counting.work import Figures, launches_of

FORMAT = 1  # a shape may lack `by_launch` and `by_line`


class Baseline(NamedTuple):
    file: str
    triton: str
    gpu: str
    shapes: Mapping[str, Figures]

    def name_of(self, shape: Figures) -> str | None:
        """The name under which its sizes were saved, which may have been another."""
        names = [
            name
            for name, saved in self.shapes.items()
            if saved["fingerprint"] == shape["fingerprint"]
        ]
        return shape["name"] if shape["name"] in names else next(iter(names), None)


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
        shapes = {str(shape["name"]): _checked(shape) for shape in document["shapes"]}
        if not shapes:
            raise BadInputError("it has no shapes")
        if len(shapes) < len(document["shapes"]):
            raise BadInputError("two shapes have one name")
        gpu = str(document.get("gpu", DEFAULT_GPU))
        return Baseline(path, str(document["triton"]), gpu, shapes)
    except (KeyError, TypeError, AttributeError, ValueError) as error:
        why = f"it has no {error}" if isinstance(error, KeyError) else error
        raise BadInputError(f"{path} is not as `roofproof cost --save` writes it: {why}") from None


def read_baseline_of(gpu: str, path: str) -> Baseline:
    baseline = read_baseline(path)
    if baseline.gpu != gpu:
        raise BadInputError(f"{path} was counted with --gpu {baseline.gpu}, and this run has {gpu}")
    return baseline


def _checked(shape: Figures) -> Figures:
    if not isinstance(shape["fingerprint"], str):
        raise BadInputError(f"{show(shape['fingerprint'])} is no fingerprint")
    counts = {key: count(key, shape[key], minimum=0) for key in COUNTS}
    if "by_launch" in shape and len(launches_of(shape)) != max(1, counts["launches"]):
        raise BadInputError("by_launch does not list each of the launches")
    for figure, lines in shape.get("by_line", {}).items():
        for each in lines.values():
            count(f"a line's {figure}", each, minimum=0)
    return {**shape, **counts}

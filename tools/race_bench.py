"""TritonRaceBench's labelled launches as pytest tests, for `tools.suites`."""

import importlib
from typing import Any

import pytest

_CORPUS = importlib.import_module("evaluation.kernels.tritonracebench").CORPUS
_LABELLED = [launch for launch in _CORPUS.specs if launch.expected]


@pytest.mark.parametrize("launch", _LABELLED, ids=lambda each: f"{each.expected}:{each.name}")
def test_launch(launch: Any) -> None:
    launch.kernel_fn[launch.grid](*launch.make_args(0), **launch.constexprs)

"""A solution to kernelbench.com's paged attention task, called as the task calls it.

export KERNELBENCH_SOLUTION=solution.py PYTHONPATH=path/to/03_paged_attention
roofproof check --attention examples/kernelbench_attention.py:decode --gpu rtx-pro-6000

The solutions are public/runs/*_solution.py.txt in the site's repository, and the task is in
benchmarks/hard/problems-h100. Each call builds a new `Model`, so state kept in one is not tested.
A group that a kernel rejects is declined, and so is any other scale if its own is fixed.
"""

import math
import os
import re
import sys
from importlib.machinery import SourceFileLoader
from pathlib import Path
from types import ModuleType
from typing import Any

import torch
from torch import Tensor
from triton.errors import TritonError

from roofproof.spec.attention.supports import supports

_PATH = os.environ["KERNELBENCH_SOLUTION"]
_solution = sys.modules["solution"] = ModuleType("solution")
_solution.__file__ = _PATH
SourceFileLoader("solution", _PATH).exec_module(_solution)
# The task has one scale. Scaling q instead would round it, so the model's own scale is changed.
_SCALES_READ = set(re.findall(r"self\.(scale\w*)\b(?! =)", Path(_PATH).read_text("utf-8")))


@supports(cache=["bf16"], head_dims=[64, 128], page_sizes=[16], max_q_len=1)
def decode(
    q: Tensor, k: Tensor, v: Tensor, table: Tensor, lengths: Tensor, _: Tensor, *, sm_scale: float
) -> Any:
    """As in the task, `seq_len` is the longest request, and the table is just wide enough."""
    (requests, heads, size), (page_size, kv_heads) = q.shape, k.shape[1:3]
    longest, factor = int(lengths.max()), sm_scale * math.sqrt(size)
    if not _SCALES_READ and not math.isclose(factor, 1):
        raise NotImplementedError("its scale is fixed")
    model = _solution.Model(requests, heads, kv_heads, size, longest, page_size).to(q.device).eval()
    for name in _SCALES_READ:
        setattr(model, name, getattr(model, name) * factor)
    table = table[:, : -(-longest // page_size)].clone(memory_format=torch.contiguous_format)
    try:
        with torch.no_grad():
            return model(q, torch.cat([k, v], -1), table, lengths)
    except TritonError as error:  # the task's groups are 4 and 8
        if (heads // kv_heads).bit_count() > 1 and "power of 2" in str(error):
            raise NotImplementedError("its group must be a power of 2") from None
        raise

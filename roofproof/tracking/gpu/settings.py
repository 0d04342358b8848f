"""The built-in kernel under each setting that is not its default, as a subject.

roofproof bench --kernel triton --versus roofproof.tracking.gpu.settings:one_launch
"""

from typing import Any

import torch

from roofproof.spec.attention.step import Step


class Setting:
    def __init__(self, **changes: Any) -> None:
        self.changes = changes

    def __call__(self, step: Step) -> torch.Tensor:
        from roofproof.impl import attention  # Triton must be imported after the device is chosen

        return attention.step(step, **self.changes)


one_launch = Setting(launches=1)
no_overlap = Setting(overlaps=False)
rope_table = Setting(rope_table=True)
more_registers = Setting(most_registers=None)
fp16_keys = Setting(e4m3_keys=False)
fp8_queries = Setting(fp8_queries=True)
gluon = Setting(gluon=True)

SETTINGS = {name: each for name, each in dict(globals()).items() if isinstance(each, Setting)}

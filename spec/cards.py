"""GPUs: memory, bandwidth and dense peak rates. docs/gpus.md gives the sources."""

import math
from typing import NamedTuple

from roofproof.spec.arguments import amount, choice, suggestion
from roofproof.spec.errors import BadInputError

GIB = 2**30
# What the driver keeps from CUDA: 0.36 to 0.57 GiB on the recent GPUs where both are known.
_USUAL_DRIVER_SHARE_GIB = 0.5


class Card(NamedTuple):
    """One GPU, in the units of its data sheet. A GPU file has these keys."""

    name: str
    memory_mib: float  # as nvidia-smi reports it
    bandwidth_gb_s: float
    bf16_tflops: float  # dense: data sheets often lead with the sparse rate, which is double
    fp8_tflops: float | None = None
    link_gb_s: float | None = None  # to other GPUs, in one direction
    cuda_memory_gib: float | None = None  # as torch.cuda.mem_get_info reports it

    @property
    def memory_bytes(self) -> int:
        """What a CUDA process can use; estimated where `cuda_memory_gib` is not known."""
        estimate = max(0, self.memory_mib / 1024 - _USUAL_DRIVER_SHARE_GIB)
        return int((self.cuda_memory_gib or estimate) * GIB)

    @property
    def nominal_bytes(self) -> int:
        """The advertised size: its memory rounded up to whole GiB."""
        return math.ceil(self.memory_mib / 1024) * GIB

    @property
    def bandwidth(self) -> float:
        return self.bandwidth_gb_s * 1e9

    @property
    def peak_flops(self) -> float:
        return self.bf16_tflops * 1e12


CARDS = {
    card.name: card
    for card in (
        Card("t4", 15360, 320, 65, None, None, 14.74),  # fp16: it has no bf16
        Card("l4", 23034, 300, 121, 242),
        Card("a10g", 23028, 600, 70),
        Card("l40s", 46068, 864, 362, 733, None, 44.42),
        Card("rtx-3090", 24576, 936, 71, None, 56.25, 23.58),
        Card("rtx-4090", 24564, 1008, 165.2, 330.3, None, 23.63),
        Card("rtx-5090", 32607, 1792, 209.5, 419, None, 31.4),
        Card("a100-40gb", 40960, 1555, 312, None, 300, 39.56),
        Card("a100-pcie-40gb", 40960, 1555, 312, None, 300),
        Card("a100-80gb", 81920, 2039, 312, None, 300, 79.25),
        Card("a100-pcie-80gb", 81920, 1935, 312, None, 300),
        Card("h100", 81559, 3350, 989, 1979, 450, 79.19),
        Card("h100-pcie", 81559, 2000, 756, 1513, 300),
        Card("h200", 143771, 4800, 989, 1979, 450, 139.8),
        Card("b200", 183359, 7700, 2250, 4500, 900, 178.35),
        Card("mi300x", 196592, 5300, 1307, 2610, 448),
    )
}
_OTHER_NAMES = {
    "a100": "a100-80gb",
    "a100-sxm-40gb": "a100-40gb",
    "a100-sxm-80gb": "a100-80gb",
    "h100-sxm": "h100",
    "h100-80gb": "h100",
    "h200-sxm": "h200",
    "b200-sxm": "b200",
}


def find_card(gpu: str | Card) -> Card:
    """A GPU by name (a bare name is the SXM part), or from a TOML file."""
    if isinstance(gpu, Card):
        return gpu
    name = str(gpu)
    if name.lower().endswith(".toml"):
        return _read_card(name)
    return CARDS[choice("gpu", _OTHER_NAMES.get(name.lower(), name), CARDS)]


def _read_card(path: str) -> Card:
    from roofproof.spec.files import read_toml

    table = read_toml(path)
    for key in table:
        if key not in Card._fields:
            raise BadInputError(f"{path}: unknown key {key!r}; {suggestion(key, Card._fields)}")
    name = str(table.pop("name", path))
    for key in Card._fields[1:]:
        if key not in table and key not in Card._field_defaults:
            raise BadInputError(f"{path}: {key} is missing")
    card = Card(name, **{k: amount(f"{path}: {k}", v, positive=True) for k, v in table.items()})
    if not 0 < card.memory_bytes <= card.nominal_bytes:
        raise BadInputError(
            f"{path}: memory_mib is too small; it is in MiB, as nvidia-smi gives it"
        )
    return card

"""What each GPU reports of itself, from the vendors' architecture guides and data sheets."""

from typing import NamedTuple

from roofproof.spec.cards import find_card
from roofproof.spec.errors import BadInputError

DEFAULT_GPU = "h200"
REGISTERS_PER_MULTIPROCESSOR = 2**16


class _Architecture(NamedTuple):
    shared_kib: int  # of one multiprocessor
    most_shared_kib: int  # that one program may ask for
    threads: int  # that one multiprocessor holds
    amd_name: str | None = None
    amd_capability: tuple[int, int] | None = None


_ARCHITECTURES = {
    "turing": _Architecture(64, 64, 1024),
    "ampere": _Architecture(164, 163, 2048),
    "ampere-rtx": _Architecture(100, 99, 1536),
    "ada": _Architecture(100, 99, 1536),
    "hopper": _Architecture(228, 227, 2048),
    "blackwell": _Architecture(228, 227, 2048),
    "blackwell-ultra": _Architecture(228, 227, 2048),
    "blackwell-rtx": _Architecture(100, 99, 1536),
    "cdna3": _Architecture(64, 64, 2048, "gfx942", (9, 4)),
    "cdna4": _Architecture(160, 160, 2048, "gfx950", (9, 5)),
}
# The name that the driver gives, the multiprocessors, and the L2 cache in MiB.
_MODELS = {
    "t4": ("Tesla T4", 40, 4),
    "l4": ("NVIDIA L4", 58, 48),
    "a10g": ("NVIDIA A10G", 80, 6),
    "l40s": ("NVIDIA L40S", 142, 96),
    "rtx-3090": ("NVIDIA GeForce RTX 3090", 82, 6),
    "rtx-4090": ("NVIDIA GeForce RTX 4090", 128, 72),
    "rtx-5090": ("NVIDIA GeForce RTX 5090", 170, 96),
    "rtx-a6000": ("NVIDIA RTX A6000", 84, 6),
    "rtx-pro-6000": ("NVIDIA RTX PRO 6000 Blackwell Workstation Edition", 188, 128),
    "a100-40gb": ("NVIDIA A100-SXM4-40GB", 108, 40),
    "a100-pcie-40gb": ("NVIDIA A100-PCIE-40GB", 108, 40),
    "a100-80gb": ("NVIDIA A100-SXM4-80GB", 108, 40),
    "a100-pcie-80gb": ("NVIDIA A100 80GB PCIe", 108, 40),
    "h20": ("NVIDIA H20", 78, 60),
    "h100": ("NVIDIA H100 80GB HBM3", 132, 50),
    "h100-pcie": ("NVIDIA H100 PCIe", 114, 50),
    "h100-nvl": ("NVIDIA H100 NVL", 132, 60),
    "h200": ("NVIDIA H200", 132, 60),
    "b200": ("NVIDIA B200", 148, 126),
    "b300": ("NVIDIA B300 SXM6 AC", 148, 126),
    "gb200": ("NVIDIA GB200", 152, 126),
    "mi300x": ("AMD Instinct MI300X", 304, 4),
    "mi355x": ("AMD Instinct MI355X", 256, 4),
}


class Gpu(NamedTuple):
    name: str  # as --gpu takes it
    full_name: str
    capability: tuple[int, int]
    amd_architecture: str | None
    multiprocessors: int
    memory_bytes: int
    l2_bytes: int
    shared_bytes: int  # of one multiprocessor
    most_shared_bytes: int  # that one program may ask for
    threads: int  # that one multiprocessor holds

    @property
    def warp_size(self) -> int:
        return 64 if self.amd_architecture else 32

    @property
    def architecture(self) -> str:
        """As compilers spell it."""
        return self.amd_architecture or f"sm_{self.capability[0]}{self.capability[1]}"


def find_gpu(name: str = DEFAULT_GPU) -> Gpu:
    if name.lower().endswith(".toml"):
        raise BadInputError(
            "a GPU file does not give what a kernel may ask, such as the number of SMs; "
            f"name the nearest of {', '.join(_MODELS)}"
        )
    card = find_card(name)
    full_name, multiprocessors, l2_mib = _MODELS[card.name]
    architecture = _ARCHITECTURES[str(card.architecture)]
    capability = card.capability or architecture.amd_capability
    assert capability
    return Gpu(
        name=card.name,
        full_name=full_name,
        capability=capability,
        amd_architecture=architecture.amd_name,
        multiprocessors=multiprocessors,
        memory_bytes=card.memory_bytes,
        l2_bytes=l2_mib * 2**20,
        shared_bytes=architecture.shared_kib * 2**10,
        most_shared_bytes=architecture.most_shared_kib * 2**10,
        threads=architecture.threads,
    )

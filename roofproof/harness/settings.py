"""How hard a subject is tried."""

from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from roofproof.sanitizer.gpu.hardware import DEFAULT_GPU
from roofproof.spec.arguments import amount
from roofproof.spec.attention.supports import Supports

if TYPE_CHECKING:
    from roofproof.contracts.shapes import GivenShape
    from roofproof.properties.strategies.operator_sizes import Planner

Example = dict[str, Any]
"""A law's arguments. They are plain JSON, so any counterexample can be saved and loaded."""

PROFILES = {"quick": 1, "ci": 3, "deep": 30}  # multiples of each law's own number of examples


@dataclass(frozen=True)
class Settings:
    profile: str = "quick"
    seed: int = 0
    tolerance: float = 0.0  # a fraction, by which a calculator's figures may be off
    any_shape: bool = False
    tight: bool = False
    device: str = "cpu"
    gpu: str = DEFAULT_GPU  # the one that is simulated on a CPU
    timeout: float | None = None  # seconds per call; by default, that of the kind of subject
    shrink: bool = True
    failures_folder: str | None = None  # counterexamples are saved here, and tried first
    families: tuple[str, ...] = ()  # the only model types to judge; with none, the usual ones
    write_known: bool = False  # every violation is excused, and noted for `--write-known`
    supports: Supports = field(default_factory=Supports)  # an attention kernel's declaration
    shapes: tuple["GivenShape", ...] = ()  # an attention kernel is also judged on these
    planner: "Planner | None" = None  # of an operator's sizes
    has_a_real_gpu: bool = False  # only the laws of memory safety have been moved to the CPU
    vllm: bool = False  # laws also ask real vLLM


def checked_timeout(seconds: float | None) -> float | None:
    return None if seconds is None else amount("timeout", seconds, positive=True, maximum=1e6)

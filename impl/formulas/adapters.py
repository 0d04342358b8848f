"""LoRA adapters, as peft places them."""

from collections.abc import Collection, Iterable, Iterator, Sequence

from roofproof.impl.families import read_model
from roofproof.impl.model import Experts, Layer, Model, Role, Tensor
from roofproof.spec.arguments import choice, count, show
from roofproof.spec.errors import BadInputError, NotCoveredError
from roofproof.spec.questions import Config, Targets
from roofproof.spec.recipe import ALL_LINEAR

_PEFT_REFUSES_OUT_PROJ = ("mamba", "nemotron_h")
_EXPERT_MATRICES = {"gate_proj", "up_proj", "down_proj", "gate_up_proj", "gate"}


def lora_parameters(config: Config, rank: int, *, targets: Targets = ALL_LINEAR) -> int:
    """What peft trains: two thin matrices beside each targeted one."""
    model, rank = read_model(config), count("rank", rank)
    names = targeted_names(model, targets)
    adapters = [*_beside(model.before + model.after, rank, names)]
    for layer, repeats in model.runs:
        adapters += (a.times(repeats) for a in layer_adapters(layer, model.hidden, rank, names))
    return sum(adapter.size * adapter.copies for adapter in adapters)


def targeted_names(model: Model, targets: Targets) -> set[str] | None:
    """The matrices' short names, or None for all-linear."""
    linear = {t.short_name: None for t in model.tensors() if t.role in (Role.LINEAR, Role.EXPERT)}
    names = resolve_targets(targets, linear)
    if model.family in _PEFT_REFUSES_OUT_PROJ and "out_proj" in names:
        raise NotCoveredError(f"peft will not adapt the out_proj of {model.family}; name targets")
    if ALL_LINEAR in str(targets).lower():
        return None
    if names & _EXPERT_MATRICES and model.has_experts:
        raise NotCoveredError("with experts, the targets may be all-linear or attention's matrices")
    return names


def resolve_targets(targets: Targets, matrices: Collection[str]) -> set[str]:
    """The names among `matrices` that `targets` means. `q` is short for `q_proj`."""
    names = targets.split(",") if isinstance(targets, str) else targets
    if not isinstance(names, Sequence) or not names:
        raise BadInputError(
            f"targets must be {ALL_LINEAR} or a list such as q,v, not {show(targets)}"
        )
    meanings = {ALL_LINEAR: set(matrices)}
    meanings |= {name.removesuffix("_proj").lower(): {name} for name in matrices}
    meanings |= {name.lower(): {name} for name in matrices}
    return {m for name in names for m in meanings[choice("target", str(name).strip(), meanings)]}


def layer_adapters(
    layer: Layer, hidden: int, rank: int, names: set[str] | None
) -> Iterator[Tensor]:
    yield from _beside(layer.tensors(hidden), rank, names)
    part = layer.feed_forward
    if not isinstance(part, Experts) or names is not None:
        return
    if part.adapts_router:
        yield from _pair("router", hidden, part.total, rank)
    if part.adapts_experts:
        # transformers fuses each expert's gate and up matrices, and peft doubles the rank there.
        width = part.expert.width
        yield from _pair("experts", hidden, 2 * width, 2 * rank * part.total)
        yield from _pair("experts", width, hidden, rank * part.total)


def _beside(tensors: Iterable[Tensor], rank: int, names: set[str] | None) -> Iterator[Tensor]:
    for tensor in tensors:
        if tensor.role is Role.LINEAR and (names is None or tensor.short_name in names):
            outputs, inputs = tensor.shape
            yield from _pair(tensor.name, inputs, outputs, rank)


def _pair(name: str, inputs: int, outputs: int, rank: int) -> tuple[Tensor, Tensor]:
    return Tensor(f"{name}.lora_A", (rank, inputs)), Tensor(f"{name}.lora_B", (outputs, rank))

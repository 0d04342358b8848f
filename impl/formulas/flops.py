"""The FLOPs of a model's matrix products, and the most that a GPU can do per second."""

from collections.abc import Callable, Iterable

from roofproof.impl.families import read_model
from roofproof.impl.model import Attention, Model, Role, Tensor
from roofproof.impl.model.mixers import KvSource
from roofproof.spec.arguments import choice, count, flag
from roofproof.spec.cards import Card, find_card
from roofproof.spec.errors import NotCoveredError
from roofproof.spec.questions import Config

_MULTIPLIED = (Role.LINEAR, Role.EXPERT, Role.ROUTER, Role.HEAD)


def prefill_flops(config: Config, tokens: int) -> int:
    """A prefill's matrix products: attended pairs only, and the head on the last token."""
    return flops_of_prefill(read_model(config), count("tokens", tokens))


def decode_flops(config: Config, tokens: int) -> int:
    """One new token after that many. It attends itself too."""
    return flops_of_decode(read_model(config), count("tokens", tokens, minimum=0))


def training_flops(config: Config, tokens: int, *, causal: bool = True) -> int:
    """One sequence, as MFU counts it. Each product's backward pass is two more of its size."""
    model, tokens, causal = read_model(config), count("tokens", tokens), flag("causal", causal)
    mixing = sum(mixer.prefill_flops(tokens, causal) * n for mixer, n in model.mixers())
    return 3 * (_flops_per_token(model.tensors()) * tokens + mixing)


def peak_flops(gpu: str | Card, dtype: str) -> float:
    """Dense FLOPs per second."""
    card = find_card(gpu)
    peaks = {"bf16": card.bf16_tflops, "fp8": card.fp8_tflops, "fp4": card.fp4_tflops}
    dtype = choice("dtype", dtype, peaks)
    if (tflops := peaks[dtype]) is None:
        raise NotCoveredError(f"the {card.name} has no {dtype.upper()} arithmetic")
    return tflops * 1e12


def flops_of_prefill(model: Model, tokens: int) -> int:
    return prefill_counter(model)(tokens)


def prefill_counter(model: Model) -> Callable[[int], int]:
    """A prefill's FLOPs as a function of its length. The weights are summed only once."""
    *outside_the_layers, head = model.before + model.after
    on_every_token, on_the_last_token = (
        _flops_per_token(outside_the_layers),
        _flops_per_token([head]),
    )
    mixing: list[tuple[Callable[[int], int], int]] = []
    for layer, repeats in model.runs:
        mixer, per_token = layer.mixer, _flops_per_token(layer.tensors(model.hidden))
        if isinstance(mixer, Attention) and mixer.kv == KvSource.EARLIER_LAYER:
            # Such layers come last and cache nothing, so only the last token need pass them.
            on_the_last_token += per_token * repeats
            mixing.append((mixer.decode_flops, repeats))
        elif layer.runs_on_text:
            on_every_token += per_token * repeats
            if mixer:
                mixing.append((mixer.prefill_flops, repeats))

    def flops(tokens: int) -> int:
        mixed = sum(flops_of(tokens) * repeats for flops_of, repeats in mixing)
        return on_every_token * tokens + on_the_last_token + mixed

    return flops


def flops_of_decode(model: Model, tokens: int) -> int:
    mixing = sum(mixer.decode_flops(tokens + 1) * n for mixer, n in model.mixers())
    return _flops_per_token(model.tensors()) + mixing


def _flops_per_token(tensors: Iterable[Tensor]) -> int:
    return sum(2 * tensor.size * tensor.active for tensor in tensors if tensor.role in _MULTIPLIED)

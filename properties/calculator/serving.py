"""What the laws about serving and splitting share."""

import functools
import math
from collections.abc import Callable, Iterator
from typing import Any

from roofproof.contracts.calculator import Band, CalculatorSubject
from roofproof.harness.errors import (
    DeclinedError,
    NotApplicableError,
    RaisedError,
    RefusedError,
    ViolationError,
    require,
)
from roofproof.properties import oracles
from roofproof.properties.calculator import vllm_bounds
from roofproof.properties.oracles.models import unquantized
from roofproof.properties.strategies.configs import UNIFORM
from roofproof.properties.strategies.families import MULTIMODAL
from roofproof.spec.cards import Card
from roofproof.spec.questions import Config

ONE_SEQUENCE = {"gpu": "h100", "context": 1000, "chats": 1}
SPLITS = ("tp", "pp", "dp", "ep")
FOLLOWS_VLLM = "serving_memory[startup_cache_bytes]"  # the need of a law that only a follower obeys
_BLOCKS = (8, 16, 32, 64, 128, 256)  # in tokens
_MOST_SEQUENCES = 1024  # vLLM's largest default for max_num_seqs


class SplitRefusedError(NotApplicableError):
    pass


def follows_vllm(answer: Any) -> bool:
    return "startup_cache_bytes" in answer


def is_multimodal(config: Config) -> bool:
    nested = {"text_config", "vision_config", "thinker_config"}
    return config.get("model_type") in MULTIMODAL or bool(nested & config.keys())


def keeps_a_state(config: Config) -> bool:
    """Of a fixed size, as a recurrent or a convolutional layer does."""
    return oracles.is_recurrent(config) or "conv" in oracles.layer_types(config)


def serve(calculator: CalculatorSubject, config: Config, **arguments: Any) -> Any:
    """The language model alone. A follower of vLLM counts encoders unless it is told not to."""
    needs = ("serving_memory(text_only)", FOLLOWS_VLLM)
    if is_multimodal(config) and not any(map(calculator.lacks, needs)):
        arguments = {"text_only": True, **arguments}
    return calculator.serving_memory(config, **arguments)


def counts_encoders(calculator: CalculatorSubject, config: Config, answer: Any) -> bool:
    """Even through `serve`. Most configs here leave the encoders' sizes out, so none is known."""
    cannot_be_told = calculator.lacks("serving_memory(text_only)")
    return bool(follows_vllm(answer) and is_multimodal(config) and cannot_be_told)


def require_its_own_answer(answer: Any) -> None:
    """For the end of a law whose truth is transformers: a wrong answer has failed by then."""
    require(answer.get("source") != "transformers", "transformers cannot verify its own answer")


def serve_under_a_split(calculator: CalculatorSubject, config: Config, **arguments: Any) -> Any:
    try:
        return asked_under_a_split(functools.partial(serve, calculator), config, **arguments)
    except RefusedError:
        # vLLM also refuses splits for reasons of its own, which the laws on its rows cover.
        is_plain = config.get("model_type") in UNIFORM and not is_multimodal(config)
        is_split = arguments.get("tp", 1) * arguments.get("pp", 1) > 1
        if is_plain or not is_split or calculator.lacks(FOLLOWS_VLLM):
            raise
        raise SplitRefusedError("that split cannot run") from None


def asked_under_a_split(question: Callable[..., Any], config: Config, **arguments: Any) -> Any:
    """A subject may refuse a split, unless the model's own sizes say that it must run."""
    try:
        return question(config, **arguments)
    except RefusedError:
        if _must_run(config, arguments):
            raise
        raise SplitRefusedError("that split cannot run") from None


def _must_run(config: Config, arguments: dict[str, Any]) -> bool:
    """Engines differ on unusual degrees, on uneven stages, and on cutting quantized blocks."""
    tp, pp = arguments.get("tp", 1), arguments.get("pp", 1)
    if tp == pp == 1:
        return True
    if tp not in (1, 2, 4, 8) or pp > 8 or "quant" in arguments or config != unquantized(config):
        return False
    try:
        return not (oracles.dimensions(config).layers % pp or oracles.evenest_split(config) % tp)
    except NotApplicableError:
        return False


def served_split(
    calculator: CalculatorSubject, config: Config, workload: dict[str, Any], tp: int, pp: int = 1
) -> Any:
    """None for a split that the calculator rightly refuses, or has no option for."""
    split = {name: ways for name, ways in (("tp", tp), ("pp", pp)) if ways > 1}
    if any(calculator.lacks(f"serving_memory({name})") for name in split):
        return None
    try:
        return serve_under_a_split(calculator, config, **workload, **split)
    except SplitRefusedError:
        return None


def unless_declined(ask: Callable[..., Any], *arguments: Any, **options: Any) -> Any:
    """None for one declined value of an option, so that a law can go on to the next."""
    try:
        return ask(*arguments, **options)
    except (DeclinedError, SplitRefusedError):
        return None


def unless_it_raises(ask: Callable[..., Any], *arguments: Any, **options: Any) -> Any:
    """For an unusual value, which a calculator need not know."""
    try:
        return ask(*arguments, **options)
    except (DeclinedError, RaisedError):
        return None


def block_size(calculator: CalculatorSubject, config: Config) -> int:
    """The tokens that it rounds a sequence's cache up to, as a paged engine does. Usually 1."""

    def cache(context: int) -> Any:
        return serve(calculator, config, **ONE_SEQUENCE | {"context": context})["bytes"]["kv_cache"]

    one_token, size = cache(1), 1
    while size < _BLOCKS[-1] and cache(2 * size) == one_token:
        size *= 2
    if size < _BLOCKS[0]:
        return 1
    if cache(size + 1) == one_token:  # it never grows, as where every layer has a short window
        layers = oracles.cached_layers(config)
        per_token = sum(layer.bytes_per_token for layer in layers)
        held = (one_token - sum(layer.state_bytes for layer in layers)) / max(1, per_token)
        return int(held) if held in _BLOCKS else size if oracles.window(config) else 1
    calculator.note_convention("serving_memory", f"a cache is whole blocks of {size} tokens")
    return size


def room_for_windows(calculator: CalculatorSubject, config: Config) -> int:
    """By how many bytes one sequence's cache may stray from its layers' shares, where they differ.

    A window may hold one token less, or be rounded to whole blocks.
    """
    if not oracles.window(config) and not keeps_a_state(config):
        return 0
    layers = [layer for layer in oracles.cached_layers(config) if layer.bytes(1)]
    if len(set(layers)) == 1:
        return 0
    if (block := block_size(calculator, config)) > 1:
        return 2 * block * sum(layer.bytes_per_token for layer in layers)
    return sum(layer.bytes_per_token for layer in layers if layer.window)


def paged_cache(config: Config, tokens: int, block: int) -> Iterator[Band]:
    """One sequence's bytes in whole blocks. A window may be exact, or start within a block."""

    def in_blocks(count: int) -> int:
        return -(-count // block) * block

    def cache(held_by_a_window: Callable[[int], int]) -> int:
        size = 0
        for layer in oracles.cached_layers(config):
            count = in_blocks(tokens)
            if layer.window:
                count = min(count, held_by_a_window(layer.window))
            size += layer.state_bytes + layer.bytes_per_token * count
        return size

    yield Band(cache(lambda window: window - 1), cache(lambda window: window))
    for size in (cache(in_blocks), cache(lambda window: in_blocks(window) + block)):
        yield Band(size, size)


def assert_served_cache(
    calculator: CalculatorSubject,
    config: Config,
    answer: Any,
    tokens: int,
    chats: int,
    held: tuple[int, int],
) -> None:
    """`held` is what transformers holds for one sequence: at the least, and with whole windows."""
    bands, cache = [Band(*held)], answer["bytes"]["kv_cache"]
    if follows_vllm(answer):
        bands = vllm_bounds.caches(config, tokens, bands[0])
    is_beyond = all(cache > chats * band.most for band in bands)
    if is_beyond and (block := block_size(calculator, config)) > 1:
        bands = list(paged_cache(config, tokens, block))
    calculator.assert_within_one_of(
        cache, [band.times(chats) for band in bands], "transformers holds", of="the cache"
    )
    require_its_own_answer(answer)


def assert_served_weights(
    calculator: CalculatorSubject, config: Config, answer: Any, parameters: int
) -> None:
    """At 16 bits."""
    band, source = Band(2 * parameters, 2 * parameters), "transformers' parameters take"
    if follows_vllm(answer):
        band = Band(*vllm_bounds.weight_bytes(config, parameters))
        source = "transformers' parameters and vLLM's buffers bound them at"
    if counts_encoders(calculator, config, answer):
        band = band._replace(most=math.inf)
    calculator.assert_within_one_of(answer["bytes"]["weights"], [band], source, of="the weights")


def assert_offered(calculator: CalculatorSubject, answer: Any, card: Card) -> None:
    offered, nominal = offered_bytes(answer), card.nominal_bytes
    if offered <= 0.75 * nominal or (offered > nominal and not is_clamped(answer)):
        raise ViolationError(f"the {card.name}, a GPU of {nominal:,} bytes, offers {offered:,.0f}")
    if is_clamped(answer):
        calculator.note_convention("serving_memory", "the cache budget is clamped at 0")


def check_fits(answer: Any, config: Config, chats: int, shortest: Callable[[], Any]) -> None:
    """`shortest` gives the answer for one token, whose start-up cache is at least one block."""
    fits, cache, budget = answer["fits"], answer["bytes"]["kv_cache"], answer["cache_budget_bytes"]
    said = f"fits is {fits} for a cache of {cache:,} bytes and a budget of {budget:,}"
    least = most = cache
    if follows_vllm(answer):
        startup = answer["startup_cache_bytes"]
        said += f", where one request needs {startup:,} to start"
        least = most = max(cache, startup)
        if not fits and least <= budget:
            # It may count whole blocks, the one that vLLM keeps back, and one for each state.
            block = shortest()["startup_cache_bytes"]
            most = max(least, chats * startup + block)
            if most <= budget and keeps_a_state(config):
                most = max(most, _MOST_SEQUENCES * block)
    if (least > budget) if fits else (most <= budget):
        raise ViolationError(said)


def bytes_beyond_parameters(
    calculator: CalculatorSubject, config: Config, answer: Any, **unsplit: Any
) -> Any:
    """The buffers and padding that a follower of vLLM counts, unsplit and at 16 bits. No format or
    split need shrink them. It is negative where a classifier drops the head.
    `serving_holds_the_real_weights` bounds it."""
    if not follows_vllm(answer):
        return 0
    plain = serve(calculator, unquantized(config), **ONE_SEQUENCE, **unsplit)["bytes"]["weights"]
    return plain - 2 * oracles.parameters(config)


def may_stop_short(max_context: int, config: Config, fits: Callable[[int], bool]) -> bool:
    """At the model's own limit, or anywhere if the cache stops growing at a size that fits."""
    if max_context == oracles.setting(config, "max_position_embeddings"):
        return True
    return oracles.cache_stops_growing(config) and fits((oracles.window(config) or 0) + 1)


def require_a_wide_dense_model(config: Config) -> None:
    """In such a model, norms, biases and scales are a negligible part of the weights."""
    is_wide = oracles.dimensions(config).hidden >= 4096 and not oracles.has_experts(config)
    require(is_wide, "it applies only to dense models at least 4,096 wide")


def is_clamped(answer: Any) -> bool:
    """A budget may stop at 0 where even an empty cache does not fit."""
    return bool(answer["cache_budget_bytes"] == 0)


def offered_bytes(answer: Any) -> Any:
    """The memory that one GPU offers, according to the answer. If it is clamped, at most that."""
    return answer["cache_budget_bytes"] + answer["bytes"]["total"] - answer["bytes"]["kv_cache"]

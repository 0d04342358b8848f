"""Prefill and decode time: two FLOPs and two bytes for each parameter."""

from roofproof.impl.course.model import NOTE, DenseModel, read_dense_model
from roofproof.impl.formulas.roofline import first_bound_by_arithmetic, summarize_passes, timed_pass
from roofproof.spec.arguments import count, flag
from roofproof.spec.cards import Card, find_card
from roofproof.spec.questions import Config, Pass, PassTimes


class CoursePassTimes(PassTimes):
    attention_share: float  # of the prefill's weight FLOPs
    first_arithmetic_matrix_tokens: int | None  # for one hidden × hidden matrix on its own


def prefill_flops(config: Config, tokens: int, *, extras: bool = False) -> int:
    return _prefill_flops(read_dense_model(config), count("tokens", tokens), flag("extras", extras))


def pass_times(
    config: Config, *, gpu: str | Card = "h100", prompt: int = 1000, extras: bool = False
) -> CoursePassTimes:
    """`extras` adds attention's FLOPs and the cache's bytes."""
    model, card = read_dense_model(config), find_card(gpu)
    prompt, extras = count("prompt", prompt), flag("extras", extras)
    size = model.parameters(square_attention=True)

    def timed(flops: int, cached_tokens: int) -> Pass:
        cache = 2 * model.cache_values_per_token * cached_tokens if extras else 0
        return timed_pass(flops, 2 * size + cache, card.peak_flops, card.bandwidth)

    def prefill(tokens: int) -> Pass:
        return timed(_prefill_flops(model, tokens, extras), tokens)

    def one_matrix(tokens: int) -> Pass:
        weights, inputs_and_outputs = model.hidden**2, 2 * tokens * model.hidden
        flops, traffic = 2 * tokens * weights, 2 * (weights + inputs_and_outputs)
        return timed_pass(flops, traffic, card.peak_flops, card.bandwidth)

    decode = timed(2 * size + (_attention_flops(model, prompt) if extras else 0), prompt)
    notes = [NOTE, "These times are best cases."]
    return {
        **summarize_passes(prefill, prompt, decode, card.peak_flops / card.bandwidth, notes),
        "attention_share": _attention_flops(model, _causal_pairs(prompt)) / (2 * size * prompt),
        "first_arithmetic_matrix_tokens": first_bound_by_arithmetic(one_matrix),
    }


def _prefill_flops(model: DenseModel, tokens: int, extras: bool) -> int:
    attention = _attention_flops(model, _causal_pairs(tokens)) if extras else 0
    return 2 * model.parameters(square_attention=True) * tokens + attention


def _attention_flops(model: DenseModel, pairs: int) -> int:
    return 4 * model.layers * model.hidden * pairs


def _causal_pairs(tokens: int) -> int:
    return tokens * (tokens + 1) // 2

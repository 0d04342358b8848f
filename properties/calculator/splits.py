"""What one GPU may hold when a model is split. Engines differ, so each gives several bands."""

import itertools
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from roofproof.contracts.calculator import Band
from roofproof.properties import oracles
from roofproof.properties.calculator import tensors, vllm_bounds
from roofproof.spec.questions import Config

_VOCABULARY_PADDING = 64  # rows


def share_of_the_cache(config: Config, tokens: int, tp: int) -> Band:
    """Tensor parallelism divides KV heads and recurrent states, and never a latent."""
    layers = oracles.cached_layers(config)
    whole = sum(layer.bytes(tokens) for layer in layers)
    heads = sum(layer.token_bytes(tokens) * layer.share_of_heads(tp) for layer in layers)
    state = sum(layer.state_bytes for layer in layers) / tp
    groups = oracles.setting(config, "n_groups", "mamba_n_groups") or tp
    # A rank holds at least one whole group of a Mamba 2 layer's convolution.
    most_state = state if groups % tp == 0 else 1.5 * state
    return Band((heads + state) / whole, (heads + most_state) / whole)


def weights_on_a_rank(config: Config, tp: int, *, follows_vllm: bool) -> Iterator[Band]:
    """In bytes, at 16 bits."""
    text, parameters = oracles.text_config(config), oracles.parameters(config)
    padding = 2 * _VOCABULARY_PADDING * text.hidden_size
    least = 2 * parameters / tp
    most = least + 2 * (tensors.replicated_at_most(config, tp) + padding)
    kept_whole, growths = [0], {1.0}
    if follows_vllm:
        growths = vllm_bounds.growths_of_split_experts(config, tp)
        if not text.base_model_tp_plan:  # vLLM may then leave the MLPs whole, or everything
            kept_whole += [tensors.dense_mlps(config), parameters - tensors.lookups(config)]
    for whole, lookups, growth in itertools.product(
        kept_whole, {0, tensors.lookups(config)}, growths
    ):
        more = (whole + lookups) * (1 - 1 / tp) + tensors.routed_experts(config) * (growth - 1) / tp
        yield Band(least + 2 * more, most + 2 * more)


class Stage(NamedTuple):
    weights: float  # in values
    cache: float  # as a share of the whole model's


def stages(config: Config, tokens: int, pp: int) -> Iterator[Stage]:
    """Each stage that a calculator may report as one GPU's, and the usual averages."""
    layers = tensors.by_layer(config)
    caches = [layer.bytes(tokens) for layer in oracles.cached_layers(config)]
    outside = oracles.parameters(config) - sum(layers)
    head = tensors.head(config)
    is_tied = head == oracles.table_parameters(config)
    embeddings = outside if is_tied else outside - head

    most_layers = -(-len(layers) // pp) / len(layers)
    for share in (1 / pp, most_layers):
        yield Stage(share * (sum(layers) + outside), share)
        yield Stage(share * sum(layers) + outside, share)

    for cuts in _ways_to_cut(len(layers), pp):
        own = [slice(start, end) for start, end in itertools.pairwise(cuts)]
        # Some engines keep the embedding on every stage, and some the head too.
        for first_only, last_only, everywhere in (
            (embeddings, head, 0),
            (0, outside - embeddings, embeddings),
            (0, 0, outside),
        ):
            ends = [first_only, *[0] * (pp - 2), last_only]
            yield from _fullest(
                [
                    Stage(sum(layers[part]) + end + everywhere, sum(caches[part]) / sum(caches))
                    for part, end in zip(own, ends, strict=True)
                ]
            )


def _ways_to_cut(layers: int, pp: int) -> Iterator[list[int]]:
    """Spare layers go to the first stages, to the last, or as in vLLM to those before the last."""
    each, spare = divmod(layers, pp)
    for first_spare in {0, pp - spare, pp - spare - 1}:
        sizes = [each + 1 if 0 <= n - first_spare < spare else each for n in range(pp)]
        yield [0, *itertools.accumulate(sizes)]


def _fullest(every: Sequence[Stage]) -> list[Stage]:
    """Those with the most weights or the most cache, and the last, which also samples."""
    weights, cache = max(stage.weights for stage in every), max(stage.cache for stage in every)
    return [
        stage
        for stage in every
        if stage.weights > 0.99 * weights or stage.cache == cache or stage is every[-1]
    ]

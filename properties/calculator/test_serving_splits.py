"""Serving memory when a model is split over several GPUs."""

from roofproof.contracts.calculator import Band
from roofproof.harness.declaring.law import law
from roofproof.harness.errors import RefusedError, require
from roofproof.harness.ledger import PLAIN_ANSWER
from roofproof.harness.sampling.cases import cases
from roofproof.properties import oracles
from roofproof.properties.calculator import splits, tensors, vllm_bounds
from roofproof.properties.calculator.serving import (
    ONE_SEQUENCE,
    bytes_beyond_parameters,
    follows_vllm,
    require_its_own_answer,
    room_for_windows,
    serve,
    served_split,
    unless_declined,
)
from roofproof.properties.oracles.models import unquantized
from roofproof.properties.strategies.configs import configs
from roofproof.properties.strategies.edges import on_edge_configs
from roofproof.properties.strategies.shapes import DEEP, PRODUCTION
from roofproof.properties.strategies.workloads import tensor_degrees
from roofproof.spec.presets import preset

TWO_LAYERS = preset("llama-3.1-8b") | {"num_hidden_layers": 2}
TOKENS = 8192  # past the usual windows
CHATS = 13  # which no number of replicas divides
LONG_SEQUENCE = ONE_SEQUENCE | {"context": TOKENS}


def answers_under(calculator, config, name, *counts):
    """By number of GPUs. Two is always among them, since nearly every model can be halved."""
    answers = {}
    for count in sorted({2, *counts}, reverse=True):
        tp, pp = (count, 1) if name == "tp" else (1, count)
        answers[count] = unless_declined(served_split, calculator, config, LONG_SEQUENCE, tp, pp)
    require(any(answers.values()), "that split cannot run")
    return {count: answer for count, answer in answers.items() if answer}


@law(
    authority="convention",
    oracle=PLAIN_ANSWER,
    needs="serving_memory(tp)",
    config=configs(shapes=PRODUCTION),
    degree=tensor_degrees,
    pinned=[
        *({"config": preset("llama-3.1-70b"), "degree": degree} for degree in (2, 8, 32)),
        *on_edge_configs(degree=4),
    ],
    examples=20,
)
def test_the_cache_splits_no_finer_than_its_heads(calculator, config, degree):
    """Tensor parallelism divides each layer's cache by min(tp, its KV heads), divides a recurrent
    state, and never divides a latent cache."""
    whole = serve(calculator, config, **LONG_SEQUENCE)["bytes"]["kv_cache"]
    for tp, split in answers_under(calculator, config, "tp", degree).items():
        want = splits.share_of_the_cache(config, TOKENS, tp).times(whole)
        calculator.assert_agrees(
            split["bytes"]["kv_cache"],
            want.least,
            "one rank's heads hold",
            up_to=want.most,
            within=room_for_windows(calculator, config) + 1,
            of=f"the cache with tp={tp}",
        )


@law(
    authority="convention",
    oracle="transformers",
    needs="serving_memory(tp)",
    config=configs(shapes=PRODUCTION),
    degree=tensor_degrees,
    pinned=[{"config": TWO_LAYERS, "degree": degree} for degree in (2, 32)],
    examples=8,
)
def test_ranks_share_the_weights(calculator, config, degree):
    """Each tensor-parallel rank holds its share of the matrices. Only norms, biases, routers, KV
    heads and the projections to a latent may be replicated. A calculator that follows vLLM may add
    vLLM's buffers and padding."""
    config = unquantized(config)
    for tp, split in answers_under(calculator, config, "tp", degree).items():
        beyond = bytes_beyond_parameters(calculator, config, split)
        bands = splits.weights_on_a_rank(config, tp, follows_vllm=follows_vllm(split))
        calculator.assert_within_one_of(
            split["bytes"]["weights"],
            [band.widened_by(beyond if beyond > 0 else beyond / tp) for band in bands],
            "transformers' tensors bound them at",
            of=f"the weights with tp={tp}",
        )
        require_its_own_answer(split)


@law(
    authority="convention",
    oracle=PLAIN_ANSWER,
    needs="serving_memory(pp)",
    config=configs(shapes=DEEP),
    stages=cases(range(4, 9), range(9, 33)),
    pinned=[{"config": preset("llama-3.2-1b"), "stages": stages} for stages in (4, 16)],
    examples=5,
)
def test_stages_share_the_layers(calculator, config, stages):
    """A pipeline stage holds the weights and the cache of its own layers, with the embedding or the
    head. A calculator may report the fullest stage, the last, or an even share."""
    config = unquantized(config)
    whole = serve(calculator, config, **LONG_SEQUENCE)["bytes"]
    parameters, layers = oracles.parameters(config), len(tensors.by_layer(config))
    beyond = whole["weights"] - 2 * parameters  # such as an engine's buffers, on every stage
    counts = (min(count, layers) for count in (3, stages))
    for pp, answer in answers_under(calculator, config, "pp", *counts).items():
        possible, got = list(splits.stages(config, TOKENS, pp)), answer["bytes"]
        room = room_for_windows(calculator, config) + 1  # a share may be rounded to a byte
        if follows_vllm(answer) and vllm_bounds.is_sparse_latent(config):
            room += got["kv_cache"] / 25  # an indexer's keys are narrower than transformers'
        weights = {
            stage: Band(0.995, 1.005).times(2 * stage.weights).widened_by(beyond)
            for stage in possible
        }
        calculator.assert_within_one_of(
            got["weights"],
            weights.values(),
            "a stage's tensors take",
            of=f"the weights with pp={pp}",
        )
        # Less than an even share is the cache of one particular stage, which has its own weights.
        nearest = min(band.distance_to(got["weights"]) for band in weights.values())
        shares = (
            stage.cache * whole["kv_cache"]
            for stage, band in weights.items()
            if stage.cache >= 0.999 / pp or band.distance_to(got["weights"]) == nearest
        )
        calculator.assert_within_one_of(
            got["kv_cache"],
            [Band(share - room, share + room) for share in shares],
            "a stage's layers hold",
            of=f"the cache with pp={pp}",
        )


@law(
    authority="convention",
    oracle=PLAIN_ANSWER,
    needs="serving_memory",
    config=configs(shapes=PRODUCTION),
    pinned=[{"config": TWO_LAYERS}],
    examples=4,
)
def test_replicas_and_experts_are_split_whole(calculator, config):
    """Under dp, a GPU holds its share of the sequences or all of them, and its share of the
    experts' weights or all of them. With ep, it holds its share of the experts, rounded up."""
    config, workload = unquantized(config), ONE_SEQUENCE | {"chats": CHATS}
    tried = _replica_splits(calculator)
    require(tried, "it takes no dp, and no ep beside tp or dp")
    for split, without in tried:
        try:
            before, after = (
                unless_declined(serve, calculator, config, **workload, **options)
                for options in (without, split)
            )
        except RefusedError:  # as for ep on a dense model
            continue
        if not (before and after):
            continue
        words = ", ".join(f"{name}={value}" for name, value in split.items())
        cache, replicas = before["bytes"]["kv_cache"], split.get("dp", 1)
        caches = {cache, cache / replicas, cache / CHATS * -(-CHATS // replicas)}
        calculator.assert_within_one_of(
            after["bytes"]["kv_cache"],
            [Band(size, size) for size in caches],
            "its sequences hold",
            of=f"the cache with {words}",
        )
        calculator.assert_within_one_of(
            after["bytes"]["weights"],
            _with_split_experts(config, before["bytes"]["weights"], split),
            "its share of the experts gives",
            of=f"the weights with {words}",
        )


def _replica_splits(calculator):
    """Each with the options that it is compared with."""
    takes = calculator.options_taken("serving_memory", dict.fromkeys(("tp", "dp", "ep")))
    tried = [{"dp": 2}, {"dp": 8}, {"dp": 3, "ep": True}, {"dp": 2, "ep": True}]
    tried += [{"tp": 2, "ep": True}, {"tp": 16, "ep": True}, {"tp": 2, "dp": 4, "ep": True}]
    return [
        (split, {"tp": split["tp"]} if "tp" in split else {})
        for split in tried
        if split.keys() <= takes.keys()
    ]


def _with_split_experts(config, before, split):
    experts = 2 * tensors.routed_experts(config)
    count = oracles.setting(config, "num_experts", "num_local_experts", "n_routed_experts") or 2
    tp = split.get("tp", 1)
    ranks = tp * split.get("dp", 1)
    # With tp, dp and ep together, vLLM may keep the other MLPs whole and split the tokens.
    kept_whole = 2 * tensors.unrouted_mlps(config) * (1 - 1 / tp) if ranks > tp else 0
    for growth in vllm_bounds.growths_of_split_experts(config, tp):
        held_before = growth / tp
        if split.get("ep"):
            shares = {1 / ranks, -(-count // ranks) / count}
        else:
            growths = vllm_bounds.growths_of_split_experts(config, ranks)
            shares = {1, *(each / ranks for each in growths)}
        for held in shares:
            band = Band(0.995, 1.005).times(before + experts * (held - held_before))
            yield band.widened_by(kept_whole)

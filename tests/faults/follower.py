"""A sound follower of vLLM for unquantized Llamas, written apart from `impl`.

Unlike `impl`, it fits a workload by the larger of its cache and one request's start-up cache.
"""

import bisect

from roofproof.spec.cards import GIB, find_card
from tests.faults.textbook import Llama


def up_to_a_multiple(number, step):
    return number + -number % step


class Rank:
    def __init__(self, config, tp):
        model = Llama(config)
        if "quantization_config" in config or "Classif" in str(config.get("architectures")):
            raise NotImplementedError("only unquantized models that generate text")
        vocabulary = up_to_a_multiple(model.head // model.hidden, 64)
        heads_are_even = max(tp, model.kv_heads) % min(tp, model.kv_heads) == 0
        if model.heads % tp or model.mlp % tp or vocabulary % tp or not heads_are_even:
            raise ValueError(f"tp {tp} does not divide the model")
        keys = model.keys // min(tp, model.kv_heads)
        per_layer = model.hidden * (2 * keys + (2 * model.queries + 3 * model.mlp) // tp)
        tables = model.tables // model.head * vocabulary // tp * model.hidden
        self.weights = 2 * (model.layers * per_layer + tables + model.body - model.matrices)
        self.values_per_token = 2 * model.layers * keys


class Follower:
    def serving_memory(
        self, config, *, gpu, context, chats, kv_bits=None, tp=1, block_size=None, utilization=0.9
    ):
        def cache(rank, tokens):
            return rank.values_per_token * tokens * (kv_bits or 16) // 8

        def startup(rank, tokens):
            return cache(rank, up_to_a_multiple(tokens, block_size or 64))

        def budget(rank):
            return int(utilization * find_card(gpu).memory_bytes) - rank.weights - 2 * GIB

        def fits(rank, tokens=context, sequences=chats):
            return max(sequences * cache(rank, tokens), startup(rank, tokens)) <= budget(rank)

        def fits_on(count):
            try:
                return fits(Rank(config, count))
            except ValueError:
                return False

        def most(holds):
            return bisect.bisect(range(1, 2**40), False, key=lambda n: not holds(n))

        own = Rank(config, tp)
        parts = {"weights": own.weights, "kv_cache": chats * cache(own, context)}
        parts |= {"activations": GIB, "overhead": GIB}
        return {
            "bytes": parts | {"total": sum(parts.values())},
            "cache_budget_bytes": budget(own),
            "cache_budget_range_bytes": (budget(own) - GIB, budget(own) + GIB),
            "startup_cache_bytes": startup(own, context),
            "fits": fits(own),
            "cards_needed": next(filter(fits_on, range(1, 129)), None),
            "chats_that_fit": most(lambda n: fits(own, sequences=n)),
            "max_context": most(lambda n: fits(own, tokens=n)),
        }

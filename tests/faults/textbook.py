"""A sound calculator for Llama, written apart from `impl` and with other conventions.

It offers a share of the nominal memory, has a flat overhead, pads nothing, gives each GPU an even
share of the weights, and leaves a new token's own key out of its FLOPs.
"""

import bisect
import math

from roofproof.spec.cards import find_card


class Llama:
    def __init__(self, config):
        if config["model_type"] != "llama":
            raise NotImplementedError("only Llama")
        self.hidden, self.layers = config["hidden_size"], config["num_hidden_layers"]
        self.heads, self.mlp = config["num_attention_heads"], config.get("intermediate_size", 11008)
        self.kv_heads = config.get("num_key_value_heads") or self.heads
        size = config.get("head_dim") or self.hidden // self.heads
        self.queries, self.keys = self.heads * size, self.kv_heads * size
        self.head = config.get("vocab_size", 32000) * self.hidden
        self.tables = self.head * (1 if config.get("tie_word_embeddings") else 2)
        self.matrices = (
            self.layers * self.hidden * (2 * self.queries + 2 * self.keys + 3 * self.mlp)
        )
        biases = config.get("attention_bias", 0) * (self.queries + 2 * self.keys + self.hidden)
        biases += config.get("mlp_bias", 0) * (2 * self.mlp + self.hidden)
        self.body = self.matrices + self.layers * (biases + 2 * self.hidden) + self.hidden
        self.cache_per_token = 4 * self.layers * self.keys

    def flops(self, tokens, pairs, heads):
        return (
            2 * (self.matrices * tokens + self.head * heads)
            + 4 * self.layers * self.queries * pairs
        )


class Textbook:
    def parameters(self, config):
        return Llama(config).body + Llama(config).tables

    active_parameters = parameters

    def kv_cache_bytes(self, config, tokens):
        return Llama(config).cache_per_token * tokens

    def training_flops(self, config, tokens, *, causal=True):
        pairs = tokens * (tokens + 1) // 2 if causal else tokens**2
        return 3 * Llama(config).flops(tokens, pairs, tokens)

    def decode_flops(self, config, tokens):
        return Llama(config).flops(1, tokens, 1)

    def serving_memory(self, config, *, gpu, context, chats, kv_bits=16, tp=1, utilization=0.9):
        def split(ranks):
            model = Llama(config)
            if model.heads % ranks or max(ranks, model.kv_heads) % min(ranks, model.kv_heads):
                return None
            per_token = model.cache_per_token * kv_bits // 16 // min(ranks, model.kv_heads)
            weights = math.ceil(2 * self.parameters(config) / ranks)
            budget = int(utilization * find_card(gpu).nominal_bytes) - weights - 2**30
            return weights, per_token, budget

        if not (own := split(tp)):
            raise ValueError("tp must divide the heads")
        weights, per_token, budget = own
        cache = per_token * context * chats
        splits = ((n, split(n)) for n in range(1, 129))
        enough = (n for n, each in splits if each and each[1] * context * chats <= each[2])
        parts = {"weights": weights, "kv_cache": cache, "activations": 0, "overhead": 2**30}
        return {
            "bytes": parts | {"total": sum(parts.values())},
            "cache_budget_bytes": budget,
            "fits": cache <= budget,
            "cards_needed": next(enough, None),
            "chats_that_fit": max(0, budget // (per_token * context)),
            "max_context": max(0, budget // (per_token * chats)),
        }

    def pass_times(self, config, *, gpu, prompt, batch=1, kv_bits=16):
        model, card = Llama(config), find_card(gpu)

        def timed(flops, cached):
            moved = (
                2 * (model.body + model.head)
                + batch * cached * model.cache_per_token * kv_bits // 16
            )
            arithmetic, memory = batch * flops / card.peak_flops, moved / card.bandwidth
            return {
                "flops": batch * flops,
                "bytes": moved,
                "intensity": batch * flops / moved,
                "seconds": max(arithmetic, memory),
                "bound": "arithmetic" if arithmetic > memory else "memory",
                "busy": arithmetic / max(arithmetic, memory),
            }

        def prefill(tokens):
            return timed(model.flops(tokens, tokens * (tokens + 1) // 2, 1), tokens)

        first = bisect.bisect(range(1, 2**30), False, key=lambda n: prefill(n)["bound"] != "memory")
        decode = timed(self.decode_flops(config, prompt), prompt)
        return {
            "prefill": prefill(prompt),
            "decode": decode,
            "ridge": card.peak_flops / card.bandwidth,
            "tokens_per_second": 1 / decode["seconds"],
            "prefill_in_decode_steps": prefill(prompt)["seconds"] / decode["seconds"],
            "first_arithmetic_prompt": first + 1,
        }

"""Faults planted in a sound calculator."""

import math
import types

from roofproof import impl
from roofproof.impl import course
from roofproof.properties import oracles
from roofproof.spec.cards import find_card
from roofproof.spec.schema import QUESTIONS
from tests.faults import Fault
from tests.faults.planting import altering, fault, misreading, overriding, scaling
from tests.faults.serving import DRAWN_FOLLOWER_FAULTS
from tests.faults.training import TRAINING_FAULTS

CACHE, PARAMETERS = "cache_matches_transformers", "parameters_match_transformers"
FLOPS, WEIGHTS = "prefill_flops_match_torch", "weight_bytes_match_transformers"
FLOORS, RATIO = "a_pass_takes_the_larger_floor", "ulysses_over_ring_follows_the_heads"
FIRST, TRAINED = "the_first_arithmetic_prompt_is_the_first", "training_flops_match_torch"
PEAK, IDLE_KEYS = "the_training_peak_is_the_traced_one", "idle_keys_change_no_answer"


def zero():
    return types.SimpleNamespace(**dict.fromkeys(QUESTIONS, lambda *given, **options: 0))


def with_sparse_peak(right, config, gpu, prompt):
    card = find_card(gpu)
    return right(config, gpu=card._replace(bf16_tflops=2 * card.bf16_tflops), prompt=prompt)


def without_the_mask(right, config, tokens):
    """Only where there is a window. A calculator that never halves follows a convention."""
    flops = right(config, tokens)
    if config.get("sliding_window"):
        flops += impl.training_flops(config, tokens, causal=False) // 3
        flops -= impl.training_flops(config, tokens) // 3
    return flops


def heads(config):
    return config.get("num_attention_heads", 32)


def with_latents_expanded(right, config, tokens):
    return right(config, tokens) * (2 if "kv_lora_rank" in config else 1)


def all_experts(config):
    total = config.get("num_local_experts") or config.get("num_experts")
    return config | {"num_experts_per_tok": total} if total else config


def with_all_experts_active(right, config, tokens):
    return right(all_experts(config), tokens)


def with_all_bytes_divided_by_tp(right, config, tp=1, **options):
    times, unsplit = right(config, tp=tp, **options), right(config, **options)
    times["decode"]["bytes"] = unsplit["decode"]["bytes"] / tp
    return times


def with_an_h200_for_an_h20(right, config, **options):
    return right(config, **options | ({"gpu": "h200"} if options.get("gpu") == "h20" else {}))


def within_the_limit(config, tokens):
    return min(tokens, oracles.setting(config, "max_position_embeddings") or tokens)


def with_no_split_beside_a_window(right, config, tokens, degree):
    answer = right(config, tokens, degree)
    if (oracles.window(config) or tokens) < tokens:
        return answer | {"kv_cache": right(config, tokens, 1)["kv_cache"]}
    return answer


def in_batches_of_256(right, config, batch=1, **options):
    times = right(config, batch=batch, **options)
    weights = right(config, gpu=options["gpu"], prompt=1)["decode"]["bytes"]
    times["decode"]["bytes"] += (batch - 1) // 256 * weights
    return times


def with_fp4_on_every_gpu(right, config, *, gpu, **options):
    card = find_card(gpu)
    return right(config, gpu=card._replace(fp4_tflops=4 * card.bf16_tflops), **options)


def without_the_spare_layers(right, config, pp=1, **options):
    answer, layers = right(config, **options), oracles.text_config(config).num_hidden_layers
    answer["bytes"]["weights"] /= pp
    answer["bytes"]["kv_cache"] *= layers // pp / layers
    return answer


def with_no_end_of_experts(right, config, batch=1, **options):
    """Only in a large batch, so that no small one shows it."""
    times = right(config, batch=batch, **options)
    if batch > 8 and oracles.has_experts(config):
        times["decode"]["bytes"] += 8 * oracles.parameters(config)
    return times


def with_decode_bound_by_memory(right, config, *, gpu, **options):
    times = right(config, gpu=gpu, **options)
    if times["decode"]["bound"] == "arithmetic" and options.get("batch", 1) > 1:
        times["decode"]["seconds"] = times["decode"]["bytes"] / find_card(gpu).bandwidth
    return times


def with_a_link_in_bits(right, config, *, gpu, **options):
    card = find_card(gpu)
    return right(config, gpu=card._replace(link_gb_s=card.link_gb_s / 8), **options)


def searching_at_16_bits(right, config, **options):
    plain = {name: value for name, value in options.items() if name not in ("bits", "quant")}
    return right(config, **options) | {"cards_needed": right(config, **plain)["cards_needed"]}


def with_no_cache_below_8_bits(right, config, kv_bits=16, **options):
    return right(config, kv_bits=max(8, kv_bits), **options)


def with_splits_that_crash(right, config, tp=1, **load):
    math.log(2 - tp)
    return right(config, **load)


def with_state_in_activations(right, config, **recipe):
    answer = right(config, **recipe)
    answer["bytes"]["activations"] += answer["bytes"]["optimizer"]
    answer["bytes"]["optimizer"] = 0
    return answer


def with_the_outer_defaults(right, config):
    nested = config.get("text_config")
    defaults = {"model_type": nested.get("model_type", "llama")} if nested else config
    return right(defaults)


def with_the_cache_over_all_gpus(right, config, tp=1, **load):
    answer = right(config, tp=tp, **load)
    answer["bytes"]["kv_cache"] = right(config, **load)["bytes"]["kv_cache"] // tp
    return answer


CALCULATOR_FAULTS = {
    "returns zero": Fault("calculator", "weight_bytes_rise_with_bits", zero),
    # From public reports.
    "head size taken as hidden / heads": misreading(CACHE, "kv_cache_bytes", head_dim=None),
    "null head size crashes": fault(
        CACHE, "kv_cache_bytes", lambda right, c, n: right(c | {"_": c.get("head_dim", 1) + 0}, n)
    ),
    "cache counted per query head": misreading(CACHE, "kv_cache_bytes", num_key_value_heads=heads),
    "sliding layers charged in full": misreading(
        CACHE, "kv_cache_bytes", "layer_types", sliding_window=None
    ),
    "bytes scaled from the config's dtype": scaling(
        WEIGHTS, "weight_bytes", lambda c, bits: 2 if c.get("torch_dtype") == "float32" else 1
    ),
    "packed weights counted as parameters": scaling(
        PARAMETERS, "parameters", lambda c: 0.5 if "quantization_config" in c else 1
    ),
    "causal mask ignored beside a window": fault(FLOPS, "prefill_flops", without_the_mask),
    "sparse peak taken for dense": fault(FLOORS, "pass_times", with_sparse_peak),
    "decode reads the cache once per query head": misreading(
        "decode_reads_the_cache_once", "pass_times", num_key_value_heads=heads
    ),
    "latent cache counted as K plus V": fault(CACHE, "kv_cache_bytes", with_latents_expanded),
    "recurrent layers given a growing cache": misreading(
        CACHE, "kv_cache_bytes", full_attention_interval=1
    ),
    "text_config ignored": fault(PARAMETERS, "parameters", with_the_outer_defaults),
    "cache divided by more GPUs than KV heads": fault(
        "the_cache_splits_no_finer_than_its_heads", "serving_memory", with_the_cache_over_all_gpus
    ),
    # Reading the config.
    "shared expert left out": misreading(
        PARAMETERS, "parameters", shared_expert_intermediate_size=0
    ),
    "dense first layers ignored": misreading(PARAMETERS, "parameters", first_k_dense_replace=0),
    "every expert active": fault(FLOPS, "prefill_flops", with_all_experts_active),
    "tied head counted twice": misreading(PARAMETERS, "parameters", tie_word_embeddings=False),
    "omitted tie taken as true": misreading(
        PARAMETERS, "parameters", tie_word_embeddings=lambda c: c.get("tie_word_embeddings", True)
    ),
    "biases ignored": misreading(PARAMETERS, "parameters", "attention_bias"),
    "a window that is switched off": misreading(CACHE, "kv_cache_bytes", use_sliding_window=True),
    "max_window_layers ignored": misreading(CACHE, "kv_cache_bytes", max_window_layers=0),
    "window ignored in FLOPs": misreading(
        FLOPS, "prefill_flops", "layer_types", sliding_window=None
    ),
    "n_shared_experts read as 1": misreading(PARAMETERS, "parameters", n_shared_experts=1),
    "mlp_bias taken from attention_bias": misreading(
        PARAMETERS, "parameters", mlp_bias=lambda c: c.get("attention_bias", False)
    ),
    "Falcon's multi_query ignored": misreading(CACHE, "kv_cache_bytes", "multi_query"),
    "shared KV layers ignored": misreading(CACHE, "kv_cache_bytes", "num_kv_shared_layers"),
    "at most 64 layers": scaling(
        PARAMETERS, "parameters", lambda c: min(1, 64 / c.get("num_hidden_layers", 1))
    ),
    "one family 2% high": scaling(
        CACHE, "kv_cache_bytes", lambda c, n: 1.02 if c["model_type"] == "minimax_m2" else 1
    ),
    # Arithmetic.
    "values forgotten in the cache": scaling(CACHE, "kv_cache_bytes", lambda c, n: 0.5),
    "cache wraps at 32 bits": fault(
        CACHE, "kv_cache_bytes", lambda right, c, n: right(c, n) % 2**32
    ),
    "a window taken for a ring that empties": fault(
        "cache_never_shrinks",
        "kv_cache_bytes",
        lambda right, c, n: right(c, n % (c.get("sliding_window") or n + 1)),
    ),
    "embedding quantized too": fault(
        WEIGHTS, "weight_bytes", lambda right, c, bits: impl.parameters(c) * bits // 8
    ),
    "weights in GiB-sized GB": scaling(
        "weights_take_two_bytes_a_parameter", "weight_bytes", lambda c, bits: 1e9 / 2**30
    ),
    "adapters on attention alone": fault(
        "adapters_match_peft", "lora_parameters", lambda right, c, r: right(c, r, targets="q,k,v,o")
    ),
    "rank capped at 64": fault(
        "adapters_are_linear_in_rank", "lora_parameters", lambda right, c, r: right(c, min(r, 64))
    ),
    "FLOPs stop at 32k tokens": fault(
        "later_tokens_cost_no_less", "prefill_flops", lambda right, c, n: right(c, min(n, 2**15))
    ),
    "head run on every token": fault(
        FLOPS, "prefill_flops", lambda right, c, n: right(c, n) + (n - 1) * c.get("vocab_size", 1)
    ),
    # Long context.
    "Ulysses sends its own share too": scaling(
        "ulysses_over_ring_is_five_over_the_degree",
        "ulysses_bytes",
        lambda c, n, p: p / max(1, p - 1),
    ),
    "Ulysses as wide as the hidden size": fault(
        RATIO, "ulysses_bytes", lambda right, *given: course.ulysses_bytes(*given)
    ),
    "logits not split": fault(
        "linear_terms_shrink_by_the_degree",
        "sequence_bytes",
        lambda right, c, n, p: right(c, n, p) | {"logits": right(c, n, 1)["logits"]},
    ),
    "logits in fp32": altering(
        "sequence_terms_are_their_tensors", "sequence_bytes", "logits", lambda size: 2 * size
    ),
    "Ulysses forgets the way back": scaling(
        "ulysses_sends_what_real_ulysses_sends", "ulysses_bytes", lambda c, n, p: 0.75
    ),
    "Ring takes a hop too many": scaling(
        "ring_sends_what_a_real_ring_sends", "ring_bytes", lambda c, n, p: p / max(1, p - 1)
    ),
    "Ring sends a block for each query head": misreading(
        "real_processes_attend_rightly_with_that_traffic", "ring_bytes", num_key_value_heads=heads
    ),
    "a sequence's cache counted per query head": misreading(
        "a_sequence_holds_the_real_cache", "sequence_bytes", num_key_value_heads=heads
    ),
    # Time.
    "floors added": altering(FLOORS, "pass_times", "prefill.seconds", lambda s, **_: 1.01 * s),
    "bound flips back": altering(
        "the_bound_flips_at_most_once",
        "pass_times",
        "prefill.bound",
        lambda bound, prompt, **_: "memory" if prompt > 10**5 else bound,
    ),
    "the timed prefill has no attention": fault(
        "the_timed_prefill_is_the_real_one",
        "pass_times",
        lambda right, c, **o: course.pass_times(c, **o),
    ),
    "decode reads the whole embedding": altering(
        "decode_reads_and_multiplies_each_weight_once",
        "pass_times",
        "decode.bytes",
        lambda n, **_: n + 2**20,
    ),
    "weights read once per request": altering(
        "a_batch_shares_its_weights", "pass_times", "decode.bytes", lambda n, batch, **_: n * batch
    ),
    "decode does no attention": overriding(
        "decode_attends_the_whole_prompt", "pass_times", prompt=1
    ),
    "prefill reads half the weights": altering(
        "decode_reads_and_multiplies_each_weight_once",
        "pass_times",
        "prefill.bytes",
        lambda n, **_: n // 2,
    ),
    "a rate taken from milliseconds": altering(
        FLOORS, "pass_times", "tokens_per_second", lambda n, **_: n / 1000
    ),
    "a batch reads one request's cache": altering(
        "a_batch_shares_its_weights",
        "pass_times",
        "decode.bytes",
        lambda n, batch, prompt, **_: n - (batch - 1) * prompt,
    ),
    **{
        f"{option} ignored in timing": overriding(
            "each_option_halves_its_part_of_a_step", "pass_times", **{option: usual}
        )
        for option, usual in (("bits", None), ("quant", None), ("kv_bits", 16), ("tp", 1))
    },
    "the first arithmetic prompt is negative": altering(
        FIRST, "pass_times", "first_arithmetic_prompt", lambda n, **_: -7
    ),
    "the first arithmetic prompt is the ridge": altering(
        FIRST, "pass_times", "first_arithmetic_prompt", lambda n, **_: n and n * 0.97
    ),
    "a prefill counted in its own steps": altering(
        "rates_follow_from_the_times", "pass_times", "prefill_in_decode_steps", lambda n, **_: 1 / n
    ),
    "no time at all under tp": altering(
        "times_follow_under_any_options",
        "pass_times",
        "decode.seconds",
        lambda s, tp=1, **_: s if tp == 1 else 1e-30,
    ),
    "a batch's FLOPs not split by tp": altering(
        "pass_options_combine",
        "pass_times",
        "decode.flops",
        lambda n, tp=1, batch=1, **_: n * (tp if batch > 1 else 1),
    ),
    "a decode step divides the cache past its KV heads": fault(
        "each_option_scales_a_pass_in_every_family", "pass_times", with_all_bytes_divided_by_tp
    ),
    "decode runs every expert": fault(
        "the_timed_decode_is_the_real_one",
        "pass_times",
        lambda right, c, **o: right(all_experts(c), **o),
    ),
    "decode reads one expert": misreading(
        "a_pass_reads_the_weights_that_it_uses", "pass_times", num_experts_per_tok=1
    ),
    # FLOPs and MFU.
    "six FLOPs per parameter": fault(
        TRAINED, "training_flops", lambda _, c, n: 6 * impl.parameters(c) * n
    ),
    "the embedding counted as a product": fault(
        TRAINED,
        "training_flops",
        lambda right, c, n: right(c, n) + 6 * n * c.get("vocab_size", 0) * c.get("hidden_size", 0),
    ),
    "window ignored in training FLOPs": misreading(
        TRAINED, "training_flops", "layer_types", sliding_window=None
    ),
    "causal ignored": fault(
        "unmasked_training_flops_match_torch",
        "training_flops",
        lambda right, c, n, causal: right(c, n),
    ),
    "decode attends half the prompt": fault(
        "decode_flops_match_torch", "decode_flops", lambda right, c, n: right(c, n // 2)
    ),
    "shared experts taken as routed": misreading(
        "active_parameters_match_transformers", "active_parameters", n_shared_experts=0
    ),
    "FP8 at the bf16 peak": fault(
        "fp8_doubles_the_peak", "peak_flops", lambda right, gpu, _: right(gpu, "bf16")
    ),
    # Serving.
    "every rank holds all the weights": altering(
        "ranks_share_the_weights", "serving_memory", "bytes.weights", lambda n, tp=1, **_: n * tp
    ),
    "pp ignored": overriding("stages_share_the_layers", "serving_memory", pp=1),
    "the cache shrinks with the weights' bits": altering(
        "an_option_changes_only_its_own_part",
        "serving_memory",
        "bytes.kv_cache",
        lambda n, bits=None, **_: n * (bits or 16) // 16,
    ),
    "dp divides a dense model's weights": altering(
        "replicas_and_experts_are_split_whole",
        "serving_memory",
        "bytes.weights",
        lambda n, dp=1, **_: n // dp,
    ),
    **{
        f"the H20 is taken for an H200, in {function}": fault(
            law, function, with_an_h200_for_an_h20
        )
        for law, function in (
            ("every_gpu_offers_its_own_memory", "serving_memory"),
            ("every_gpu_has_its_own_roofline", "pass_times"),
            ("every_gpu_fits_its_own_batch", "training_memory"),
        )
    },
    "the format ignored under tp and pp together": fault(
        "serving_options_combine",
        "serving_memory",
        lambda right, c, **o: right(
            c, **o | ({"bits": None, "quant": None} if "tp" in o and "pp" in o else {})
        ),
    ),
    "6-bit values packed five to a word": fault(
        "weight_bytes_match_transformers",
        "weight_bytes",
        lambda right, c, bits: right(c, 8) * 0.8 if bits == 6 else right(c, bits),
    ),
    **{
        f"{function} stops at the config's limit": fault(
            IDLE_KEYS, function, lambda right, c, tokens: right(c, within_the_limit(c, tokens))
        )
        for function in ("kv_cache_bytes", "prefill_flops")
    },
    "draft layers multiply the FLOPs": scaling(
        IDLE_KEYS, "training_flops", lambda c, _: 1 + c.get("num_nextn_predict_layers", 0)
    ),
    "the weights are read again for every 256 sequences": fault(
        "a_batch_shares_its_weights", "pass_times", in_batches_of_256
    ),
    "4-bit weights run at four times the bf16 peak on any GPU": fault(
        "every_gpu_has_its_own_roofline", "pass_times", with_fp4_on_every_gpu
    ),
    "the layers that pp leaves over have no cache": fault(
        "stages_share_the_layers", "serving_memory", without_the_spare_layers
    ),
    "a replica's share of the sequences is rounded down": fault(
        "replicas_and_experts_are_split_whole",
        "serving_memory",
        lambda right, c, chats, dp=1, **o: right(c, chats=max(dp, chats - chats % dp), dp=dp, **o),
    ),
    "a batch reads more experts than there are": fault(
        "each_option_scales_a_pass_in_every_family", "pass_times", with_no_end_of_experts
    ),
    "a decode step is always bound by memory": fault(
        "every_gpu_has_its_own_roofline", "pass_times", with_decode_bound_by_memory
    ),
    "FSDP shards over a power of two": fault(
        "fsdp_divides_the_state",
        "training_memory",
        lambda right, c, gpus=1, **o: right(c, gpus=2 ** int(math.log2(gpus)), **o),
    ),
    "QLoRA is never sharded": fault(
        "fsdp_divides_the_state",
        "training_memory",
        lambda right, c, **o: right(c, **o | ({"gpus": 1} if o["method"] == "qlora" else {})),
    ),
    "GPUs that share a sequence hold the same shard": fault(
        "fsdp_divides_the_state",
        "training_memory",
        lambda right, c, gpus=1, degree=1, **o: right(c, gpus=max(1, gpus // degree), **o),
    ),
    "the cards of one replica": altering(
        "the_cards_needed_suffice_when_they_are_full",
        "serving_memory",
        "cards_needed",
        lambda n, dp=1, **_: n and n // dp,
    ),
    "kv_bits=16 leaves a checkpoint's FP8 cache": fault(
        "an_fp8_cache_takes_half",
        "serving_memory",
        lambda right, c, kv_bits=None, **o: right(c, kv_bits={16: None}.get(kv_bits, kv_bits), **o),
    ),
    "AWQ's packed words counted as parameters": scaling(
        IDLE_KEYS, "parameters", lambda c: c.get("quantization_config", {}).get("bits", 32) / 32
    ),
    "a window's model keeps every layer's cache on each rank": fault(
        "linear_terms_shrink_by_the_degree", "sequence_bytes", with_no_split_beside_a_window
    ),
    "an 8-bit cache puts the matrices at the FP8 peak": altering(
        "wide_matrices_run_at_their_own_peak",
        "pass_times",
        "prefill.seconds",
        lambda seconds, kv_bits=16, **_: seconds * kv_bits / 16,
    ),
    "a link's bytes per second read as bits": fault(
        "the_link_adds_at_most_its_all_reduces", "pass_times", with_a_link_in_bits
    ),
    "the search for GPUs forgets the formats": fault(
        "the_cards_needed_suffice_when_they_are_full", "serving_memory", searching_at_16_bits
    ),
    "ranks capped at 256": fault(
        "adapters_are_linear_in_rank",
        "lora_parameters",
        lambda right, c, rank: right(c, min(rank, 256)),
    ),
    **{
        f"a 4-bit cache taken for an 8-bit one, in {function}": fault(
            law, function, with_no_cache_below_8_bits
        )
        for law, function in (
            ("an_unusual_width_is_refused_or_right", "serving_memory"),
            ("each_option_scales_a_pass_in_every_family", "pass_times"),
        )
    },
    "experts divided by tp, and not by dp": fault(
        "replicas_and_experts_are_split_whole",
        "serving_memory",
        lambda right, c, **o: right(c, **o | ({"dp": 1} if "tp" in o else {})),
    ),
    "quant ignored": overriding(
        "a_format_takes_its_bits_and_its_scales", "serving_memory", quant=None
    ),
    "utilization ignored": overriding(
        "utilization_is_a_share_of_the_card", "serving_memory", utilization=0.9
    ),
    "kv_bits ignored": overriding("an_fp8_cache_takes_half", "serving_memory", kv_bits=16),
    "bits ignored in serving": overriding(
        "serving_holds_the_real_weights", "serving_memory", bits=16
    ),
    "overhead left out of the total": altering(
        "serving_parts_sum_to_the_total", "serving_memory", "bytes.total", lambda n, **_: n - 2**20
    ),
    "one cache for all sequences": altering(
        "serving_holds_the_real_cache",
        "serving_memory",
        "bytes.kv_cache",
        lambda n, chats, **_: n // chats,
    ),
    "everything fits": altering(
        "a_load_fits_when_its_cache_is_within_budget",
        "serving_memory",
        "fits",
        lambda _, **__: True,
    ),
    "chats rounded up": altering(
        "the_chats_that_fit_do_fit", "serving_memory", "chats_that_fit", lambda n, **_: n + 1
    ),
    "context one short": altering(
        "the_longest_context_does_fit",
        "serving_memory",
        "max_context",
        lambda n, **_: max(0, n - 1),
    ),
    "a spare GPU": altering(
        "the_cards_needed_suffice", "serving_memory", "cards_needed", lambda n, **_: n and n + 1
    ),
    "chats ignored": overriding("serving_memory_never_falls", "serving_memory", chats=1),
    "every split crashes": fault(
        "ranks_share_the_weights", "serving_memory", with_splits_that_crash
    ),
    "kv_bits ignored under tp": fault(
        "serving_options_combine",
        "serving_memory",
        lambda right, c, **o: right(c, **o | ({"kv_bits": 16} if o.get("tp", 1) > 1 else {})),
    ),
    "the format ignored under tp": fault(
        "serving_options_combine",
        "serving_memory",
        lambda right, c, **o: right(
            c, **o | ({"bits": None, "quant": None} if o.get("tp", 1) > 1 else {})
        ),
    ),
    "what fits ignores an 8-bit cache": altering(
        "what_fits_follows_under_any_options",
        "serving_memory",
        "chats_that_fit",
        lambda n, kv_bits=16, **_: n * kv_bits // 16,
    ),
    # Training.
    "the optimizer's state counted as activations": fault(
        "training_buckets_hold_their_tensors", "training_memory", with_state_in_activations
    ),
    "overhead ignored": overriding("overhead_is_added_as_given", overhead=1.5e9),
    "FSDP keeps all the state": altering(
        "fsdp_divides_the_state",
        "training_memory",
        "state_bytes",
        lambda n, gpus=1, sharding="ddp", **_: n * (gpus if sharding == "fsdp" else 1),
    ),
    "degree ignored": overriding("a_shared_sequence_divides_the_activations", degree=1),
    "a bucket counted twice": altering(
        "training_buckets_sum_to_the_total",
        "training_memory",
        "bytes.weights",
        lambda n, **_: 2 * n,
    ),
    "batch ignored": overriding("training_memory_never_falls", batch=1),
    "q_proj,v_proj gives no adapters": altering(
        "targeted_adapters_match_peft",
        "training_memory",
        "adapter_parameters",
        lambda n, targets="", **_: 0 if "_proj" in targets else n,
    ),
    "state without the optimizer's": altering(
        "state_does_not_grow_with_the_sequence",
        "training_memory",
        "state_bytes",
        lambda n, **_: n // 2,
    ),
    "a batch too many": altering(
        "the_largest_step_does_fit", "training_memory", "max_batch", lambda n, **_: n + 1
    ),
    "the loss taken for fused": overriding(PEAK, fused_ce=True),
    "checkpointing taken for granted": overriding(PEAK, checkpointing=True),
    "eager attention taken for flash": overriding(PEAK, eager_attention=False),
    "foreach AdamW needs no buffer": overriding(PEAK, optimizer="adamw"),
    "FSDP shards no weights": overriding("the_sharded_peak_is_the_traced_one", sharding="zero2"),
    "bf16 Adam's moments in fp32": overriding("optimizer_state_is_the_real_one", precision="mixed"),
    "NF4 without its scales": altering(
        "four_bit_weights_are_bitsandbytes",
        "training_memory",
        "bytes.weights",
        lambda n, **_: n * 4 / 4.127,
    ),
    "frozen weights in fp32": altering(
        "frozen_weights_are_the_real_ones", "training_memory", "bytes.weights", lambda n, **_: 2 * n
    ),
}
CALCULATOR_FAULTS |= TRAINING_FAULTS | DRAWN_FOLLOWER_FAULTS

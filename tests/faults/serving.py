"""Faults of a calculator that follows vLLM. roofproof itself once had most of them."""

import copy

from roofproof.properties.calculator.serving import is_multimodal
from roofproof.spec.cards import GIB
from roofproof.spec.errors import SplitError
from tests.faults.planting import altering, fault, misreading, overriding

WEIGHTS, STARTUP = "recorded_vllm_weights", "recorded_vllm_startup_cache"
SPLITS, FITS = "recorded_vllm_splits", "what_fits_starts_in_vllm"


def serving(law, broken):
    return fault(law, "serving_memory", broken)


def misreading_the_format(law, change):
    def broken(right, config, **options):
        if described := config.get("quantization_config"):
            config = config | {"quantization_config": change(copy.deepcopy(described))}
        return right(config, **options)

    return serving(law, broken)


def with_parents_as_prefixes(described):
    listed = described.get("ignore", [])
    children = [rf"re:{name}\..*" for name in listed if not name.startswith("re:")]
    return described | {"ignore": listed + children} if listed else described


def without_a_cache_format(described):
    return {key: value for key, value in described.items() if not key.startswith("kv_cache")}


def with_the_logical_cache_as_startup(where):
    def broken(right, config, **options):
        answer = right(config, **options)
        if where(config.get("text_config") or config):
            answer["startup_cache_bytes"] = answer["bytes"]["kv_cache"] // options["chats"]
        return answer

    return broken


def with_half_of_the_16_bit_cache(right, config, kv_bits=None, **options):
    answer = right(config, kv_bits=kv_bits, **options)
    if kv_bits == 8 and "index_topk" in config:
        wide = right(config, kv_bits=16, **options)
        answer["startup_cache_bytes"] = wide["startup_cache_bytes"] // 2
        answer["bytes"]["kv_cache"] = wide["bytes"]["kv_cache"] // 2
    return answer


def refusing(where):
    def broken(right, config, **options):
        if where(config, options.get("tp", 1)):
            raise SplitError("that cannot run")
        return right(config, **options)

    return broken


def with_every_split_accepted(right, config, **options):
    try:
        return right(config, **options)
    except SplitError:
        return right(config, **options | {"tp": 1, "pp": 1, "dp": 1, "ep": False})


def fitting_by(needed):
    def broken(right, config, **options):
        answer = right(config, **options)
        return answer | {"fits": needed(answer) <= answer["cache_budget_bytes"]}

    return broken


def with_nvlinks_buffers_everywhere(right, config, **options):
    answer = right(config, **options)
    if options.get("tp", 1) > 1:
        answer["bytes"]["overhead"] = right(config, **options | {"tp": 1})["bytes"]["overhead"]
        answer["bytes"]["overhead"] += int(1.85 * GIB)
    return answer


def with_encoders_left_out(right, config, **options):
    return right(config, **options | {"text_only": is_multimodal(config)})


# Recorded rows or pinned examples catch these.
FOLLOWER_FAULTS = {
    "an ignored parent covers its children": misreading_the_format(
        "an_ignored_parent_leaves_its_children_quantized", with_parents_as_prefixes
    ),
    "an ignored parent covers its children, by vLLM's rows": misreading_the_format(
        WEIGHTS, with_parents_as_prefixes
    ),
    "max_num_batched_tokens ignored": overriding(
        STARTUP, "serving_memory", max_num_batched_tokens=None
    ),
    "a sliding layer starts with only its window": serving(
        STARTUP, with_the_logical_cache_as_startup(lambda text: text.get("sliding_window"))
    ),
    "the checkpoint's cache format ignored": misreading_the_format(STARTUP, without_a_cache_format),
    "a sparse latent cache halved at 8 bits": serving(STARTUP, with_half_of_the_16_bit_cache),
    "recurrent state held once, unpadded": serving(
        STARTUP, with_the_logical_cache_as_startup(lambda text: "linear_key_head_dim" in text)
    ),
    "no block for each of max_num_seqs": serving(
        "each_sequence_has_a_block_of_state", fitting_by(lambda got: got["startup_cache_bytes"])
    ),
    "encoders left out": serving(WEIGHTS, with_encoders_left_out),
    "architectures ignored": misreading(WEIGHTS, "serving_memory", "architectures"),
    "ModelOpt priced at 16 bits": misreading_the_format(
        WEIGHTS, lambda described: None if described["quant_method"] == "modelopt" else described
    ),
    "a split that cuts an expert's blocks is refused": serving(
        SPLITS,
        refusing(lambda c, tp: "quantization_config" in c and c.get("num_experts") and tp == 8),
    ),
    "a Falcon as transformers saves it is refused": serving(
        "serving_holds_the_real_weights",
        refusing(lambda c, _: {"num_kv_heads", "num_key_value_heads"} <= c.keys()),
    ),
    "every split accepted": serving(SPLITS, with_every_split_accepted),
    "NVLink's buffers on PCIe": serving(
        "tensor_parallelism_over_pcie_takes_little", with_nvlinks_buffers_everywhere
    ),
    "fits by the logical cache alone": serving(
        FITS, fitting_by(lambda got: got["bytes"]["kv_cache"])
    ),
    "fits only with twice the start-up cache": serving(
        FITS, fitting_by(lambda got: 2 * got["startup_cache_bytes"])
    ),
    "max_context past what starts": altering(
        FITS, "serving_memory", "max_context", lambda n, context, **_: max(n, context)
    ),
    "block_size ignored": overriding(STARTUP, "serving_memory", block_size=None),
    "a node too many": altering(
        "the_cards_needed_suffice",
        "serving_memory",
        "cards_needed",
        lambda n, **_: n + 8 if n and n >= 8 else n,
    ),
    "dp ignored": overriding(WEIGHTS, "serving_memory", dp=1),
}

# The search catches these with no pinned example.
DRAWN_FOLLOWER_FAULTS = {
    "a sparse latent cache halved at 8 bits, as held": serving(
        "an_fp8_cache_takes_half", with_half_of_the_16_bit_cache
    ),
    "a range that misses its budget": altering(
        "the_budget_lies_in_its_range",
        "serving_memory",
        "cache_budget_range_bytes",
        lambda ends, **_: [ends[0] - GIB, ends[0] - 1],
    ),
}

# Only real vLLM catches these, so tests/properties/test_live_vllm.py tries them where it is set up.
LIVE_FAULTS = {
    "weights 2% high": altering(
        "weights_match_vllm", "serving_memory", "bytes.weights", lambda n, **_: n * 1.02
    ),
    "the start-up cache 2% low": altering(
        "startup_cache_matches_vllm",
        "serving_memory",
        "startup_cache_bytes",
        lambda n, **_: n * 0.98,
    ),
    "every split refused": serving("splits_match_vllm", refusing(lambda _, tp: tp > 1)),
}

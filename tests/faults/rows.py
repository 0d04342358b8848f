"""Faults for the laws on recorded and published rows, which have no search."""

import types

from roofproof import impl
from roofproof.spec.cards import find_card
from tests.faults import Fault
from tests.faults.planting import altering, fault, misreading
from tests.faults.serving import FOLLOWER_FAULTS
from tests.faults.training import EVERY_FAMILY_FAULTS


def with_all_the_nominal_memory(right, config, *, gpu, context, chats):
    answer = right(config, gpu=gpu, context=context, chats=chats)
    sizes = answer["bytes"]
    sizes |= {"activations": 0, "overhead": 0, "total": sizes["weights"] + sizes["kv_cache"]}
    return answer | {"cache_budget_bytes": find_card(gpu).nominal_bytes - sizes["weights"]}


def without_options(law, broken):
    def serving_memory(config, *, gpu, context, chats):
        return broken(impl.serving_memory, config, gpu=gpu, context=context, chats=chats)

    return Fault("calculator", law, lambda: types.SimpleNamespace(serving_memory=serving_memory))


def slightly_high(law, function, path=None, factor=1.02):
    if path:
        return altering(law, function, path, lambda n, **_: n * factor)
    return fault(law, function, lambda right, *given, **options: right(*given, **options) * factor)


def in_fp8(config):
    return config.get("quantization_config") and {"quant_method": "fp8"}


def with_only_attention_listed(config):
    described = config.get("quantization_config") or {}
    listed = [path for path in described.get("ignored_layers", ()) if "attn" in path]
    return described | {"modules_to_not_convert": listed} if listed else described


ROW_FAULTS = {
    **FOLLOWER_FAULTS,
    **EVERY_FAMILY_FAULTS,
    **{
        f"an AWQ checkpoint taken for FP8, in {function}": misreading(
            law, function, quantization_config=in_fp8
        )
        for law, function in (
            ("a_checkpoint_is_served_in_its_format", "serving_memory"),
            ("a_checkpoint_is_read_in_its_format", "pass_times"),
        )
    },
    "the checkpoint's format overrides bits": fault(
        "bits_take_the_place_of_a_checkpoints_format",
        "pass_times",
        lambda right, c, bits, **o: right(
            c, bits=None if "quantization_config" in c else bits, **o
        ),
    ),
    "every described format is FP8": misreading(
        "a_described_format_saves_its_bytes", "serving_memory", quantization_config=in_fp8
    ),
    "only attention can be left unquantized": misreading(
        "unquantized_modules_are_found_by_their_paths",
        "serving_memory",
        quantization_config=with_only_attention_listed,
    ),
    "nothing set aside, and all the nominal memory": without_options(
        "the_cache_budget_is_possible", with_all_the_nominal_memory
    ),
    "the H100 NVL has the SXM's peak": fault(
        "every_gpu_has_its_own_peak",
        "peak_flops",
        lambda right, gpu, dtype: right(gpu.replace("h100-nvl", "h100"), dtype),
    ),
    "sparse peaks": slightly_high("peak_flops_are_the_published_ones", "peak_flops", factor=2),
    "a floor that engines beat": slightly_high(
        "no_engine_beats_the_floor", "pass_times", "decode.seconds", 1.1
    ),
    **{
        f"2% high on {law}": slightly_high(law, function)
        for law, function in {
            "real_models_parameters": "parameters",
            "real_models_cache": "kv_cache_bytes",
            "recorded_parameters": "parameters",
            "recorded_active_parameters": "active_parameters",
            "recorded_weight_bytes": "weight_bytes",
            "recorded_cache": "kv_cache_bytes",
            "recorded_adapters": "lora_parameters",
            "recorded_prefill_flops": "prefill_flops",
            "recorded_training_flops": "training_flops",
            "recorded_unmasked_training_flops": "training_flops",
            "recorded_decode_flops": "decode_flops",
        }.items()
    },
    **{
        f"{factor - 1:.0%} high on {law}": slightly_high(law, function, path, factor)
        for law, function, path, factor in (
            ("recorded_training_peaks", "training_memory", "bytes.total", 1.02),
            ("recorded_sharded_peaks", "training_memory", "bytes.total", 1.04),
            ("recorded_served_cache", "serving_memory", "bytes.kv_cache", 1.02),
            ("recorded_served_weights", "serving_memory", "bytes.weights", 1.05),
            ("recorded_sequence_cache", "sequence_bytes", "kv_cache", 1.02),
            ("recorded_timed_prefill", "pass_times", "prefill.flops", 1.02),
            ("recorded_timed_decode", "pass_times", "decode.flops", 1.02),
            ("recorded_pass_bytes", "pass_times", "decode.bytes", 1.02),
            ("peaks_match_published_runs", "training_memory", "bytes.total", 1.05),
            ("weights_match_vllm_logs", "serving_memory", "bytes.weights", 1.05),
            ("weights_match_published_checkpoints", "serving_memory", "bytes.weights", 1.15),
        )
    },
}

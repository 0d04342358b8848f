"""Faults planted in a sound calculator's precision policies and expected decode time."""

import types

from roofproof import impl
from roofproof.impl.search import largest
from roofproof.properties.oracles import peaks
from roofproof.spec.cards import find_card
from roofproof.spec.recipe import Recipe
from tests.faults import Fault
from tests.faults.planting import altering, fault

MASTER, ZERO2 = "the_master_peak_is_the_traced_one", "a_zero2_fit_has_room_for_deepspeed"
AUTOCAST = "the_peak_follows_cudas_autocast"
PEAKS, SHARDED_PEAKS = "recorded_peaks_of_every_family", "recorded_sharded_peaks_of_every_family"
STATES = "recorded_training_state_of_every_family"
ORDERED = "expected_decode_is_no_faster_than_its_floor"
TOUCHED = "expected_decode_reads_the_experts_touched"


def taking_master_for(other):
    def broken(right, config, precision="bf16", **recipe):
        return right(config, precision=other if precision == "master" else precision, **recipe)

    return fault(MASTER, "training_memory", broken)


def fitting_in_bf16(*keys):
    """Those keys of the verdict rest on FSDP's own total."""

    def broken(right, config, gpu=None, **recipe):
        answer = right(config, gpu=gpu, **recipe)
        if gpu is None:
            return answer

        def fits(**change):
            return right(config, **recipe | change)["bytes"]["total"] <= find_card(gpu).memory_bytes

        def most(name):
            return largest(lambda n: fits(**{name: n}), 2**20)

        return answer | {key: fits() if key == "fits" else most(key[4:]) for key in keys}

    return fault(ZERO2, "training_memory", broken)


def following_the_cpus_autocast():
    def training_memory(config, **recipe):
        total = peaks.peak_under_the_cpus_autocast(config, Recipe(**recipe))
        return {"bytes": {"total": total, "overhead": 0}}

    return types.SimpleNamespace(training_memory=training_memory)


def high_only_on(law, path, option, value):
    """By 10%, for one family under one value of one option."""

    def broken(right, config, **recipe):
        is_there = config["model_type"] == "granite" and recipe.get(option) == value
        return scaled(right(config, **recipe), path, 1.1 if is_there else 1)

    return fault(law, "training_memory", broken)


def changing(law, change):
    """`change` is given the recipe, and returns the options that the calculator takes instead."""
    return fault(law, "training_memory", lambda right, c, **step: right(c, **step | change(step)))


def with_a_frozen_base_in_bf16(step):
    return {"precision": "bf16"} if step["method"] == "lora" else {}


def with_qlora_at_rank_16(step):
    return {"rank": 16} if step["method"] == "qlora" else {}


def within_one_node(step):
    return {"gpus": min(8, step["gpus"])} if "gpus" in step else {}


def scaled(answer, path, factor):
    key = path.removeprefix("bytes.")
    if key == path:
        return answer | {key: answer[key] * factor}
    return answer | {"bytes": answer["bytes"] | {key: answer["bytes"][key] * factor}}


def expecting(law, seconds):
    """`seconds` is given a function from a batch to the sound decode step, and the batch."""

    def broken(right, config, batch=1, **options):
        answer = right(config, batch=batch, **options)
        expected = seconds(lambda n: impl.pass_times(config, batch=n, **options)["decode"], batch)
        return answer | {"decode": answer["decode"] | {"expected_seconds": expected}}

    return fault(law, "pass_times", broken)


def with_no_expert_shared(decode, batch):
    added = decode(2)["expected_seconds"] - decode(2)["seconds"]
    return decode(batch)["seconds"] + (batch - 1) * added


EVERY_FAMILY_FAULTS = {
    "LoRA's base stays in bf16 under mixed": changing(STATES, with_a_frozen_base_in_bf16),
    "QLoRA ignores the rank": changing(STATES, with_qlora_at_rank_16),
    "the state is sharded within one node": changing(STATES, within_one_node),
    "FSDP ignores the optimizer": changing(
        STATES, lambda step: {"optimizer": "adamw"} if step.get("sharding") == "fsdp" else {}
    ),
    "one family's peak is high under Lion": high_only_on(PEAKS, "bytes.total", "optimizer", "lion"),
    "one family's peak is high under zero2": high_only_on(
        SHARDED_PEAKS, "bytes.total", "sharding", "zero2"
    ),
    "one family's adapters are high under FSDP": high_only_on(
        STATES, "adapter_parameters", "sharding", "fsdp"
    ),
}
TRAINING_FAULTS = {
    "the state is 10% high": altering(
        "training_state_is_the_traced_one", "training_memory", "state_bytes", lambda n, **_: 1.1 * n
    ),
    "master keeps a whole bf16 copy on each rank": taking_master_for("mixed"),
    "master keeps its state in bf16": taking_master_for("bf16"),
    "zero2 fits only with its state in bf16": fitting_in_bf16("fits", "max_batch", "max_seq_len"),
    "zero2's largest batch rests on bf16 state": fitting_in_bf16("max_batch"),
    "LayerNorm follows the CPU's autocast": Fault(
        "calculator", AUTOCAST, following_the_cpus_autocast
    ),
    "the expected decode time beats the floor": altering(
        ORDERED, "pass_times", "decode.expected_seconds", lambda seconds, **_: 0.9 * seconds
    ),
    "every model is expected to be slower": altering(
        ORDERED, "pass_times", "decode.expected_seconds", lambda seconds, **_: 1.1 * seconds
    ),
    "a batch touches one token's experts": expecting(TOUCHED, lambda at, n: at(n)["seconds"]),
    "no two tokens share an expert": expecting(TOUCHED, with_no_expert_shared),
}

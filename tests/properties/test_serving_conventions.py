"""Serving calculators that make other choices than ours pass, and their wrong twins fail."""

import pytest

from roofproof import impl
from roofproof.spec.cards import find_card
from tests.faults.textbook import Llama, Textbook
from tests.harness.test_gate import LLAMA, gate_of, having, printed


def planner(block=1, past_the_kv_heads=False):
    """It clamps its budget at 0, and searches over tp alone, in powers of two, though it has pp."""

    def one_gpu(config, gpu, context, tp, pp, utilization):
        model = Llama(config)
        if (
            model.heads % tp
            or max(tp, model.kv_heads) % min(tp, model.kv_heads)
            or pp > model.layers
        ):
            raise ValueError("that split does not divide the model")
        ways = tp if past_the_kv_heads else min(tp, model.kv_heads)
        per_block = model.cache_per_token * block / ways / pp
        weights = 2 * Textbook().parameters(config) / tp / pp
        budget = max(0, utilization * find_card(gpu).nominal_bytes - weights - 2**30)
        return weights, per_block * -(-context // block), per_block, budget

    def serving_memory(config, *, gpu, context, chats, tp=1, pp=1, utilization=0.9):
        def fits_on(count):
            try:
                _, cache, _, budget = one_gpu(config, gpu, context, count, 1, utilization)
            except ValueError:
                return False
            return chats * cache <= budget

        weights, cache, per_block, budget = one_gpu(config, gpu, context, tp, pp, utilization)
        parts = {"weights": weights, "kv_cache": chats * cache, "activations": 0, "overhead": 2**30}
        return {
            "bytes": parts | {"total": sum(parts.values())},
            "cache_budget_bytes": budget,
            "fits": chats * cache <= budget,
            "cards_needed": next(filter(fits_on, (2**n for n in range(8))), None),
            "chats_that_fit": int(budget // cache),
            "max_context": int(budget // (chats * per_block)) * block,
        }

    return having(serving_memory=serving_memory)


@pytest.mark.parametrize(("block", "named"), [(1, "clamped at 0"), (16, "blocks of 16 tokens")])
def test_a_planner_with_other_conventions_is_verified(block, named):
    gate = gate_of(planner(block), strict=True, **LLAMA)
    lines = printed(gate)
    assert gate.is_green, lines
    assert lines[0].startswith("VERIFIED "), lines
    assert any(
        line.startswith("  convention of serving_memory") and named in line for line in lines
    )


def test_its_cache_may_not_be_divided_past_the_kv_heads():
    law = "the_cache_splits_no_finer_than_its_heads"
    assert not gate_of(planner(past_the_kv_heads=True), laws=[law], **LLAMA).is_green


@pytest.mark.parametrize("family", ["qwen3_moe", "glm4_moe", "minimax_m2", "deepseek_v3", "falcon"])
def test_that_is_caught_in_every_family(family):
    def serving_memory(config, *, gpu, context, chats, tp=1):
        workload = {"gpu": gpu, "context": context, "chats": chats}
        answer = impl.serving_memory(config, **workload, tp=tp)
        whole = impl.serving_memory(config, **workload)["bytes"]["kv_cache"]
        return answer | {"bytes": answer["bytes"] | {"kv_cache": whole / tp}}

    law = "the_cache_splits_no_finer_than_its_heads"
    (outcome,) = gate_of(
        having(serving_memory=serving_memory), laws=[law], families=[family]
    ).outcomes
    assert (outcome.status, outcome.blame) == ("failed", "subject")


def test_a_pass_may_be_bound_by_compute():
    def pass_times(config, *, gpu, prompt):
        times = impl.pass_times(config, gpu=gpu, prompt=prompt)
        for name in ("prefill", "decode"):
            times[name]["bound"] = times[name]["bound"].replace("arithmetic", "compute")
        return times

    assert gate_of(having(pass_times=pass_times), **LLAMA).is_green


@pytest.mark.parametrize(("refuses_any", "is_green"), [(False, True), (True, False)])
def test_ulysses_may_refuse_to_replicate_kv_heads(refuses_any, is_green):
    def ulysses_bytes(config, tokens, degree):
        if Llama(config).kv_heads % degree or (refuses_any and degree > 1):
            raise ValueError("the degree must divide the KV heads")
        return impl.ulysses_bytes(config, tokens, degree)

    assert gate_of(having(ulysses_bytes=ulysses_bytes), **LLAMA).is_green == is_green

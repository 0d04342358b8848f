"""The functions that return a dict, on one recorded model of each family at production size.

The live laws draw such a model of only one family, since each takes a second to trace.
"""

import functools

from roofproof.golden.data import examples_of
from roofproof.golden.recorded.test_any_calculator import FILE
from roofproof.harness.declaring.law import law
from roofproof.properties.calculator import byte_counts, flop_counts
from roofproof.properties.calculator.conventions import assert_counted
from roofproof.properties.calculator.serving import (
    ONE_SEQUENCE,
    assert_served_cache,
    assert_served_weights,
    serve,
)
from roofproof.properties.oracles.forward import ForwardPass
from roofproof.properties.oracles.work import Work

CHATS = 64
ROWS = [each for each in examples_of(FILE, "families") if each["row"].get("production")]


def recorded(oracle, needs, repeats):
    return law(authority="framework", oracle=oracle, needs=needs, repeats=repeats, pinned=ROWS)


@recorded("transformers", "serving_memory", "serving_holds_the_real_cache")
def test_recorded_served_cache(calculator, config, tokens, row, **_):
    """At production size, each concurrent sequence holds the cache recorded from transformers."""
    answer = serve(calculator, config, gpu="h100", context=tokens, chats=CHATS)
    held = row["least_cache"], row["cache"]
    assert_served_cache(calculator, config, answer, tokens, CHATS, held)


@recorded("transformers", "serving_memory", "serving_holds_the_real_weights")
def test_recorded_served_weights(calculator, config, row, **_):
    """At production size, served weights are the parameters recorded from transformers."""
    answer = serve(calculator, config, **ONE_SEQUENCE)
    assert_served_weights(calculator, config, answer, row["parameters"])


@recorded("transformers", "sequence_bytes", "a_sequence_holds_the_real_cache")
def test_recorded_sequence_cache(calculator, config, tokens, row, **_):
    """At production size, a sequence on one rank holds the cache recorded from transformers."""
    got = calculator.sequence_bytes(config, tokens, 1)["kv_cache"]
    calculator.assert_agrees(
        got, row["least_cache"], "transformers held", up_to=row["cache"], of="the cache"
    )


@recorded("torch", "pass_times", "the_timed_prefill_is_the_real_one")
def test_recorded_timed_prefill(calculator, config, tokens, row, **_):
    """At production size, the prefill FLOPs in `pass_times` are those recorded from torch."""
    whole, shortened = (Work.from_json(row.get(key, row["work"])) for key in ("work", "shortened"))
    count = functools.partial(flop_counts.prefill_flops, whole, shortened)
    _assert_counted(calculator, flop_counts.TIMED_PREFILL, config, tokens, count)


@recorded("torch", "pass_times", "decode_attends_the_whole_prompt")
def test_recorded_timed_decode(calculator, config, tokens, row, **_):
    """At production size, the decode FLOPs in `pass_times` are those recorded from torch."""
    count = functools.partial(flop_counts.decode_flops, Work.from_json(row["work"]))
    _assert_counted(calculator, flop_counts.TIMED_DECODE, config, tokens - 1, count)


@recorded("transformers", "pass_times", "decode_reads_and_multiplies_each_weight_once")
def test_recorded_pass_bytes(calculator, config, tokens, row, **_):
    """At production size, each pass moves the bytes of the recorded weights and cache."""
    real = ForwardPass(row["least_cache"], row["cache"], Work.from_json(row["work"]))
    decode = functools.partial(byte_counts.decode_bytes, real.work)
    prefill = functools.partial(byte_counts.prefill_bytes, real)
    both = byte_counts.BOTH_PASSES
    _assert_counted(calculator, byte_counts.DECODE_BYTES, config, tokens - 1, decode, both)
    _assert_counted(calculator, byte_counts.PREFILL_BYTES, config, tokens, prefill, both)


def _assert_counted(calculator, figure, config, tokens, count, one_of=()):
    got = figure.ask(calculator.pass_times, config, tokens)
    assert_counted(calculator, figure, got, count, one_of)

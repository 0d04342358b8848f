"""A run is green only if it verified what it was asked to, and red only if the subject is wrong."""

import json
import time
from types import SimpleNamespace

import pytest

from roofproof import impl
from roofproof.harness.options import CheckOptions
from roofproof.harness.reporting.report import report
from roofproof.harness.running.gate import judge_run
from roofproof.harness.workers.runner import run
from roofproof.properties.strategies.edges import PLAIN, small
from roofproof.request import all_laws, read_request
from roofproof.spec.attention.reference import reference
from roofproof.spec.attention.step import MUSE_SPARK_SHAPES, shape_of
from roofproof.spec.errors import BadInputError
from tests.faults.planting import sound
from tests.faults.textbook import Textbook

CACHE, GROWS = "cache_matches_transformers", "cache_never_shrinks"
LLAMA = {"families": ["llama"]}


def gate_of(target=None, failures_folder=None, **keywords):
    options = CheckOptions.from_keywords(calculator=target, device="cpu", **keywords)
    request = read_request(options, failures_folder)
    return judge_run(request.expectations, [run(trial) for trial in request.trials])


def having(**functions):
    return SimpleNamespace(**functions)


def statuses(gate):
    return {outcome.name: outcome.status for outcome in gate.outcomes}


def printed(gate, verbose=False):
    sections = report(gate, CheckOptions(), verbose=verbose).sections
    return [line for section in sections for line in section.lines]


def raising(error):
    def function(*given, **options):
        raise error

    return function


def covering_only(*model_types):
    def guarded(function):
        def answer(config, *given, **options):
            if isinstance(config, dict) and config["model_type"] not in model_types:
                raise NotImplementedError("another family")
            return function(config, *given, **options)

        return answer

    return having(**{name: guarded(function) for name, function in vars(sound()).items()})


def test_a_run_in_which_nothing_held_fails_and_shows_what_was_excused(tmp_path):
    (known := tmp_path / "known.toml").write_text(
        f'[{CACHE}]\nreason = "a"\n[{GROWS}]\nreason = "b"'
    )
    gate = gate_of(
        having(kv_cache_bytes=raising(NameError("heads"))), known_failures=known, **LLAMA
    )
    assert "failed" not in statuses(gate).values()
    assert not gate.is_green
    assert any(
        "such as: " in line and "NameError: heads" in line for line in printed(gate, verbose=True)
    )


def test_a_misspelt_function_is_named():
    target = having(kv_cache_byte=impl.kv_cache_bytes, parameters=impl.parameters)
    with pytest.raises(BadInputError, match="is kv_cache_byte meant to be it"):
        gate_of(target, laws=[CACHE, "parameters_match_transformers"], **LLAMA)
    gate = gate_of(target, **LLAMA)
    assert gate.is_green
    assert "is kv_cache_byte meant to be it" in gate.warnings[0]


@pytest.mark.parametrize(
    ("options", "named"),
    [
        ({"laws": [GROWS, "needle_returns_its_value"]}, "is about a kernel"),
        ({"laws": ["cache"]}, r"did you mean \w+ or \w+ or \w+\?$"),
        ({"families": ["lama"]}, "did you mean llama"),
        ({"families": ["qwen3"], "models": ["llama-3.1-8b"]}, "none of the models"),
    ],
)
def test_what_was_asked_for_does_not_vanish(options, named):
    with pytest.raises(BadInputError, match=named):
        gate_of("exact", **options)


def test_a_function_that_declines_everything_fails_under_a_model_too():
    target = having(parameters=impl.parameters, kv_cache_bytes=raising(NotImplementedError))
    gate = gate_of(target, models=["llama-3.2-1b"])
    assert (statuses(gate)[CACHE], gate.is_green) == ("failed", False)


def test_a_kernels_declined_steps_are_drawn_again_and_reported():
    def picky(step):
        if shape_of(step) not in MUSE_SPARK_SHAPES[:2]:
            raise NotImplementedError("that shape")
        return reference(step)

    name = "poison_in_unused_rows_changes_nothing"
    gate = gate_of(kernel=picky, laws=[name, "kernel_is_within_the_fp8_bound"])
    assert min(outcome.examples for outcome in gate.outcomes) >= all_laws()[name].examples
    assert "few were judged" in gate.warnings[-1]


def test_a_tolerance_that_admits_nearly_anything_is_a_warning():
    gate = gate_of(having(parameters=impl.parameters), tolerance=0.6, **LLAMA)
    assert gate.warnings == ["A tolerance of 60% lets nearly any figure pass."]


def test_a_precondition_does_not_come_from_the_subject():
    def sequence_bytes(config, tokens, degree):
        sizes = impl.sequence_bytes(config, tokens, degree)
        is_windowed = impl.kv_cache_bytes(config, 2 * tokens) < 2 * impl.kv_cache_bytes(
            config, tokens
        )
        return sizes | {"kv_cache": 0} if is_windowed and degree > 1 else sizes

    gate = gate_of(
        having(sequence_bytes=sequence_bytes), laws=["linear_terms_shrink_by_the_degree"]
    )
    assert not gate.is_green


def test_a_model_with_no_mlp_has_no_mlp_term(config_file):
    model = config_file(small("nemotron_h", "num_hidden_layers", hybrid_override_pattern="M*"))
    law = ["linear_terms_shrink_by_the_degree"]
    assert gate_of("exact", laws=law, models=[str(model)]).is_green
    assert gate_of("exact", laws=law, seed=101).is_green


@pytest.mark.parametrize("family", ["qwen3", pytest.param("llama", marks=pytest.mark.nightly)])
def test_a_calculator_of_one_family_passes_a_strict_gate(family):
    laws = [name for name, law in all_laws().items() if "serving" in "".join(law.needs)]
    laws = [name for name in laws if "vllm" not in all_laws()[name].needs]  # those are opt-in
    request = read_request(CheckOptions({"calculator": covering_only(family)}, strict=True), None)
    outcomes = [run(trial) for trial in request.trials if trial.law.name in laws]
    assert judge_run(request.expectations, outcomes).is_green
    assert all(each.held for each in outcomes if all_laws()[each.name].domains)


@pytest.mark.parametrize(
    ("question", "key", "law"),
    [
        ("serving_memory", "max_context", "the_longest_context_does_fit"),
        ("pass_times", "ridge", "a_pass_takes_the_larger_floor"),
    ],
)
def test_a_missing_key_skips_its_law_by_name(question, key, law):
    def answer(config, **options):
        return {k: v for k, v in getattr(impl, question)(config, **options).items() if k != key}

    gate = gate_of(having(**{question: answer}), **LLAMA)
    assert (statuses(gate)[law], gate.is_green) == ("skipped", True)
    assert f"returned no {key!r}" in gate.warnings[0]


def test_a_config_that_transformers_cannot_run_is_not_the_subjects_fault(config_file):
    config_file(PLAIN, "models/plain.json")
    config_file({"name": "a package"}, "models/package.json")
    folder = config_file(PLAIN | {"num_key_value_heads": 3}, "models/broken.json").parent
    gate = gate_of(having(kv_cache_bytes=impl.kv_cache_bytes), models=[str(folder)])
    assert "failed" not in statuses(gate).values()
    assert "package.json has no model_type" in gate.warnings[0]
    (gap,) = gate.gaps
    assert gap.name.endswith("broken.json")
    assert "transformers cannot run it" in gap.reason


@pytest.mark.parametrize(
    ("version", "tokens", "named"), [(2, 7, "has format 2"), (1, "seven", "tokens = 'seven'")]
)
def test_a_saved_example_that_is_not_valid_is_not_run(tmp_path, version, tokens, named):
    (tmp_path / CACHE).mkdir()
    saved = {"format": version, "arguments": {"config": PLAIN, "tokens": tokens}}
    (tmp_path / CACHE / "example.json").write_text(json.dumps(saved))
    gate = gate_of("exact", str(tmp_path), laws=[CACHE], strict=True, **LLAMA)
    assert gate.is_green
    assert named in gate.notes[0]


def test_families_limit_the_draws_the_pins_and_the_rows():
    met = set()

    def parameters(config):
        met.add(config["model_type"])
        return impl.parameters(config)

    assert gate_of(having(parameters=parameters), families=["gpt2,qwen3"], strict=True).is_green
    assert met == {"gpt2", "qwen3"}


def test_a_given_model_is_tried_at_its_window_and_its_limit(config_file):
    tried = []

    def kv_cache_bytes(config, tokens):
        tried.append(tokens)
        return impl.kv_cache_bytes(config, tokens)

    model = config_file(small("mistral", sliding_window=100, max_position_embeddings=50_000))
    gate_of(having(kv_cache_bytes=kv_cache_bytes), laws=[CACHE], models=[str(model)])
    short, past_the_window, limit = sorted(tried)
    assert short < 100 < past_the_window < limit == 50_000


def test_the_report_opens_with_the_failure_and_gives_its_cause_once():
    target = having(parameters=impl.parameters, serving_memory=raising(KeyError("gpu")))
    lines = printed(gate_of(target, **LLAMA))
    assert lines[0].startswith("FAILED ")
    assert sum("KeyError" in line for line in lines) == 1
    assert not any("VERIFIED" in line for line in lines)
    assert any(line.startswith("FAILED SimpleNamespace: ") for line in lines)


def test_known_failures_and_skips_are_counted_and_only_listed_on_request():
    course_on = ["llama", "mistral", "falcon"]
    excused = gate_of("course", laws=[CACHE, GROWS], families=course_on)
    gates = [excused, gate_of(having(parameters=impl.parameters), **LLAMA)]
    short, long = (
        "\n".join(line for gate in gates for line in printed(gate, verbose))
        for verbose in (False, True)
    )
    for count in ("of 1 law excused", "declines 1 model type", "laws skipped"):
        assert count in short
    for detail in (f"KNOWN {CACHE}", "DECLINED by kv_cache_bytes: falcon", "has no kv_cache_bytes"):
        assert (detail in short, detail in long) == (False, True)


def test_a_sound_calculator_with_other_conventions_passes():
    gate = gate_of(Textbook(), strict=True)
    assert not [(each.name, each.reason) for each in gate.outcomes if each.status == "failed"]
    assert gate.is_green, gate.warnings
    assert gate.subjects[0].word == "VERIFIED", printed(gate)


def test_a_mistyped_scope_and_an_excused_hang_are_warnings(tmp_path):
    def kv_cache_bytes(config, tokens):
        if config["model_type"] == "mistral":
            time.sleep(30)
        return impl.kv_cache_bytes(config, tokens)

    (known := tmp_path / "known.toml").write_text(
        f'[{GROWS}]\nreason = "It hangs."\nmodel_types = ["mistral", "lama"]'
    )
    target = having(kv_cache_bytes=kv_cache_bytes)
    typo, hang = gate_of(target, laws=[GROWS], known_failures=known, timeout=1).warnings
    assert typo.endswith("did you mean llama?")
    assert "the rest was not tried" in hang


def test_a_training_calculator_with_no_options_is_judged_on_every_example():
    def training_memory(config, *, method, batch, seq_len):
        return impl.training_memory(config, method=method, batch=batch, seq_len=seq_len)

    laws = ["training_buckets_sum_to_the_total"]
    (outcome,) = gate_of(having(training_memory=training_memory), laws=laws, **LLAMA).outcomes
    assert (outcome.status, outcome.declined) == ("passed", 0)


def test_learned_positions_are_no_weights_that_a_format_must_halve(config_file):
    sizes = {"n_embd": 6144, "n_head": 48, "n_layer": 4, "n_positions": 8192, "vocab_size": 49152}
    model = config_file({"model_type": "gpt_bigcode", **sizes})
    laws = ["each_option_halves_its_part_of_a_step"]
    assert gate_of("exact", laws=laws, models=[str(model)]).is_green

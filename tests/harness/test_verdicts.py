"""VERIFIED is earned: each word of a verdict follows from what the ledger holds."""

import dataclasses
import json
import tomllib

import pytest

from roofproof import impl
from roofproof.contracts.calculator import Band
from roofproof.harness.options import CheckOptions
from roofproof.harness.reporting.files import write_known_failures
from roofproof.harness.reporting.report import as_json
from roofproof.harness.running.gate import judge_run
from roofproof.harness.running.loading import load
from roofproof.harness.running.trials import SubjectRef
from roofproof.harness.settings import Settings
from roofproof.harness.workers.runner import run
from roofproof.properties.oracles.models import unquantized
from roofproof.properties.strategies.edges import PLAIN, small
from roofproof.request import read_request
from roofproof.spec.errors import BadInputError
from roofproof.spec.presets import preset
from tests.harness.test_gate import CACHE, GROWS, LLAMA, covering_only, gate_of, having, printed

AWQ = {"quant_method": "awq", "bits": 4, "group_size": 128}
IN_ITS_FORMAT = "a_checkpoint_is_served_in_its_format"
UNRUNNABLE = PLAIN | {"model_type": "no_such_model"}


def word_of(gate):
    (subject,) = gate.subjects
    return subject.word


def gate_without(dropped, target, **keywords):
    """A whole run, in a suite that lacks the laws for which `dropped` is true."""
    request = read_request(CheckOptions.from_keywords(calculator=target, **keywords), None)
    outcomes = [run(trial) for trial in request.trials if not dropped(trial.law)]
    counts = {each.name: 1 for each in outcomes}
    return judge_run(dataclasses.replace(request.expectations, trials_per_law=counts), outcomes)


def declining(function, where):
    def answer(config, *given, **options):
        if where(config, *given):
            raise NotImplementedError("not that one")
        return function(config, *given, **options)

    return answer


def tp_only(config, *, gpu, context, chats, tp=1):
    answer = impl.serving_memory(config, gpu=gpu, context=context, chats=chats, tp=tp)
    del answer["cards_needed"]  # which may count stages
    return answer


def test_agreeing_with_itself_is_only_consistent():
    gate = gate_of(having(kv_cache_bytes=lambda config, tokens: tokens), laws=[GROWS], **LLAMA)
    assert gate.is_green
    assert printed(gate)[0].startswith("CONSISTENT SimpleNamespace: 1 law held")
    assert not any("VERIFIED" in line for line in printed(gate))


def test_scaling_its_own_answer_is_no_outside_truth():
    laws = ["an_fp8_cache_takes_half"]
    assert word_of(gate_of("exact", laws=laws, **LLAMA)) == "CONSISTENT"


@pytest.mark.parametrize("family", ["llama", "mixtral", "gpt2"])
def test_one_law_with_an_oracle_verifies_at_production_size(family):
    gate = gate_of("exact", laws=[CACHE], families=[family])
    assert printed(gate)[0].startswith("VERIFIED exact: ")
    (row,) = as_json(gate, CheckOptions())["subjects"][0]["ledger"]
    assert (row["function"], row["model"]) == ("kv_cache_bytes", family)
    assert (row["oracles"], row["at_production_size"]) == (["transformers"], True)


def test_a_calculator_of_toys_alone_is_not_verified():
    toys_only = declining(impl.parameters, lambda config: config["num_hidden_layers"] > 8)
    gate = gate_of(having(parameters=toys_only), **LLAMA)
    assert (word_of(gate), gate.is_green) == ("PARTLY VERIFIED", True)
    assert "below production size" in printed(gate)[1]


def test_an_option_that_no_law_compares_is_found_and_stated():
    target = having(serving_memory=tp_only)
    assert word_of(gate_of(target, **LLAMA)) == "VERIFIED"
    gate = gate_without(
        lambda law: "serving_memory(tp)" in law.needs or not law.domains, target, **LLAMA
    )
    assert (word_of(gate), gate.is_green) == ("PARTLY VERIFIED", True)
    assert "serving_memory's weights and kv_cache under tp on llama" in printed(gate)[1]


def test_a_named_family_that_no_law_compares_is_a_gap():
    target = having(kv_cache_bytes=impl.kv_cache_bytes)
    gate = gate_without(lambda law: law.oracle, target, **LLAMA)
    assert (word_of(gate), gate.is_green) == ("INCOMPLETE", False)
    assert [(gap.name, gap.functions) for gap in gate.gaps] == [("llama", ("kv_cache_bytes",))]


def test_a_model_that_transformers_cannot_run_is_a_gap(config_file):
    model = str(config_file(UNRUNNABLE))
    gate = gate_of(having(kv_cache_bytes=lambda config, tokens: tokens), models=[model])
    (gap,) = as_json(gate, CheckOptions())["gaps"]
    assert (gap["name"], gate.is_green) == (model, False)
    assert "no class for model_type 'no_such_model'" in gap["reason"]
    assert printed(gate)[0].startswith("INCOMPLETE ")
    assert "leave it out of --model" in printed(gate)[1]


@pytest.mark.parametrize("law", [GROWS, CACHE])
def test_a_declined_model_is_a_gap(config_file, law):
    models = [str(config_file(PLAIN)), "qwen3-4b"]
    (gap,) = gate_of(covering_only("llama"), laws=[law], models=models).gaps
    assert gap.name == "qwen3-4b"
    assert "declines it in kv_cache_bytes: another family" in gap.reason


def is_grouped(config, *_):
    heads = config["num_attention_heads"]
    return (config.get("num_key_value_heads") or heads) < heads


@pytest.mark.parametrize(
    ("where", "gaps"),
    [(is_grouped, ["llama"]), (lambda config, _: "quantization_config" in config, [])],
)
def test_over_a_third_of_a_named_family_declined_is_a_gap(where, gaps):
    gate = gate_of(having(kv_cache_bytes=declining(impl.kv_cache_bytes, where)), **LLAMA)
    assert [gap.name for gap in gate.gaps] == gaps


def test_a_law_whose_short_sequences_are_all_declined_does_not_fail():
    def training_memory(config, *, method, batch, seq_len, rank=16, targets="all-linear"):
        if seq_len < 512:
            raise NotImplementedError("the peak may be outside the loss")
        step = {"method": method, "batch": batch, "seq_len": seq_len}
        return impl.training_memory(config, **step, rank=rank, targets=targets)

    laws = ["targeted_adapters_match_peft"]
    (outcome,) = gate_of(having(training_memory=training_memory), laws=laws, **LLAMA).outcomes
    assert outcome.status == "skipped"


def test_an_error_that_lands_in_another_band_is_not_ruled_out():
    subject = load(SubjectRef("calculator", "exact", impl, Settings()))
    subject.start_a_ledger("transformers", None)
    subject.example = {"config": PLAIN}
    got = subject.parameters(PLAIN)
    own, above, below = (Band(0.99, 1.01).times(got * factor) for factor in (1, 1.1, 0.9))
    subject.assert_within_one_of(got, [own, above], "it is")
    assert not subject.ledger.compared
    subject.assert_within_one_of(got, [own, below], "it is")
    assert subject.ledger.compared


def ignoring_the_format(config, *, gpu, context, chats):
    return tp_only(unquantized(config), gpu=gpu, context=context, chats=chats)


@pytest.mark.parametrize(
    ("function", "described", "word"),
    [
        (tp_only, AWQ, "VERIFIED"),
        (tp_only, AWQ | {"modules_to_not_convert": ["self_attn"]}, "VERIFIED"),
        (ignoring_the_format, AWQ, "FAILED"),
        (ignoring_the_format, {"quant_method": "our_own"}, "INCOMPLETE"),
    ],
)
def test_a_given_checkpoint_is_judged_in_its_own_format(config_file, function, described, word):
    model = config_file(preset("llama-3.2-1b") | {"quantization_config": described})
    laws = ["serving_holds_the_real_weights", IN_ITS_FORMAT]
    assert word_of(gate_of(having(serving_memory=function), models=[model], laws=laws)) == word


def test_with_no_model_given_the_format_may_be_ignored():
    gate = gate_of(having(serving_memory=ignoring_the_format), laws=[IN_ITS_FORMAT], **LLAMA)
    assert gate.is_green
    assert "  convention of serving_memory: quantization_config is ignored" in printed(gate)


def test_a_config_that_leaves_a_size_out_may_be_declined():
    sizes = {"vocab_size", "intermediate_size"}
    target = having(parameters=declining(impl.parameters, lambda config: sizes - config.keys()))
    gate = gate_of(target, families=["qwen3"])
    assert any(each.declined for each in gate.outcomes)
    assert word_of(gate) == "VERIFIED"


def test_a_declined_method_is_no_declined_family():
    def training_memory(config, *, method, batch, seq_len):
        if method != "full":
            raise NotImplementedError("only full fine-tuning")
        return impl.training_memory(config, method=method, batch=batch, seq_len=seq_len)

    laws = ["training_buckets_sum_to_the_total"]
    assert gate_of(having(training_memory=training_memory), laws=laws, **LLAMA).is_green


def test_a_named_law_that_judged_nothing_is_a_gap(config_file):
    law, model = "ulysses_over_ring_is_five_over_the_degree", str(config_file(PLAIN))
    assert [gap.name for gap in gate_of("exact", laws=[GROWS, law], models=[model]).gaps] == [law]


def test_what_nobody_has_an_oracle_for_is_no_gap(config_file):
    model = config_file(small("gemma4_text", num_hidden_layers=6, global_head_dim=8))
    target = having(ring_bytes=lambda config, tokens, degree: 1, parameters=impl.parameters)
    gate = gate_of(target, models=[str(model)])
    assert (word_of(gate), gate.is_green) == ("VERIFIED", True)
    assert any(line.startswith("  no oracle: ring_bytes on ") for line in printed(gate))


def test_what_the_contract_lacks_is_in_the_first_lines():
    def kv_cache_bytes(config, length, dtype_bytes=2):
        return impl.kv_cache_bytes(config, length)

    gate = gate_of(having(count_parameters=impl.parameters, kv_cache_bytes=kv_cache_bytes), **LLAMA)
    assert "count_parameters (is it meant to be parameters?)" in printed(gate)[1]
    assert "kv_cache_bytes's dtype_bytes" in printed(gate)[1]


def test_write_known_accepts_a_gap_and_no_wider_one(tmp_path, config_file):
    known, models = tmp_path / "known.toml", ["llama-3.2-1b", str(config_file(preset("qwen3-4b")))]
    no_qwen = declining(impl.kv_cache_bytes, lambda config, _: config["model_type"] == "qwen3")
    target = having(parameters=impl.parameters, kv_cache_bytes=no_qwen)
    known.write_text("# Ours.\n")
    options = CheckOptions.from_keywords(calculator=target, models=models, write_known=known)
    for _ in range(2):
        request = read_request(options, None)
        gate = judge_run(request.expectations, list(map(run, request.trials)))
        write_known_failures(gate, request.expectations, options)
    (entry,) = tomllib.loads(known.read_text())["gaps"]
    assert (entry["name"], entry["functions"]) == (models[1], ["kv_cache_bytes"])
    assert known.read_text().startswith("# Ours.\n")

    gate = gate_of(target, models=models, known_failures=known)
    assert (word_of(gate), gate.is_green, gate.gaps) == ("PARTLY VERIFIED", True, [])
    assert "placeholder" in gate.warnings[0]
    wider = having(parameters=covering_only("llama").parameters, kv_cache_bytes=no_qwen)
    assert not gate_of(wider, models=models, known_failures=known).is_green
    mended = gate_of(having(parameters=impl.parameters), models=models, known_failures=known)
    assert "Remove its accepted gap" in mended.notes[0]


@pytest.mark.parametrize(
    ("text", "named"),
    [
        ('[gaps]\nname = "a"\nreason = "b"', r"\[\[gaps\]\] table"),
        ('[[gaps]]\nname = "a"', "must have a reason"),
        ('[[gaps]]\nnmae = "a"\nreason = "b"', "did you mean name"),
        (
            '[[gaps]]\nname = "a"\nreason = "b"\nfunctions = ["parameter"]',
            "did you mean parameters",
        ),
    ],
)
def test_a_malformed_gap_is_bad_input(tmp_path, text, named):
    (known := tmp_path / "known.toml").write_text(text)
    with pytest.raises(BadInputError, match=named):
        gate_of("exact", known_failures=known)


def test_a_gap_exits_1_and_reaches_every_report(command, tmp_path, config_file):
    (tmp_path / "mine.py").write_text("def kv_cache_bytes(config, tokens):\n    return tokens\n")
    files = ["--junit=j.xml", "--summary=s.md", "--html=p.html"]
    model = config_file(UNRUNNABLE, "odd.json").name
    ended = command("check", "--calculator=mine.py", "--model", model, "--json", *files)
    assert (ended.status, json.loads(ended.out)["subjects"][0]["verdict"]) == (1, "INCOMPLETE")
    for name in ("j.xml", "s.md", "p.html"):
        assert "GAP odd.json" in (tmp_path / name).read_text()

"""What `--write-known` writes: one entry for each cause, with a limit, that holds on any seed."""

import tomllib
from types import SimpleNamespace

import pytest

from roofproof import impl
from roofproof.harness.known.causes import HELD, OTHER_VIOLATION, Cause, CauseFinder, Observation
from roofproof.harness.known.drafts import LawFindings, drafts_of
from roofproof.harness.known.scopes import Facts
from roofproof.harness.known.switches import Need
from roofproof.harness.options import CheckOptions
from roofproof.harness.reporting.files import write_known_failures
from roofproof.harness.running.gate import judge_run
from roofproof.harness.workers.runner import run
from roofproof.request import all_laws, read_request
from tests.faults.attention import CAP, WINDOW, plain

CACHE, PARAMETERS = "cache_matches_transformers", "parameters_match_transformers"
WEIGHTS = "weight_bytes_match_transformers"
NEEDLE, CENSUS = "needle_returns_its_value", "census_counts_every_token_once"


class Project:
    """Runs the laws in this process."""

    def __init__(self, file):
        self.file, self.options = file, {}

    def write(self, **options):
        """The entries, each with the law that heads it."""
        self.options |= options
        self.gate = self._gate(write_known=self.file)
        tables = tomllib.loads(self.file.read_text())
        tables.pop("gaps", None)
        return [{"law": law, **entry} for law, entries in tables.items() for entry in entries]

    def failures(self, **options):
        outcomes = self._gate(known_failures=self.file, **options).outcomes
        return [each.reason for each in outcomes if each.status == "failed"]

    def assert_green(self, seeds=(0, 11)):
        assert [self.failures(seed=seed) for seed in seeds] == [[]] * len(seeds)

    def _gate(self, **options):
        options = CheckOptions.from_keywords(**self.options | options)
        request = read_request(options, None)
        gate = judge_run(request.expectations, [run(trial) for trial in request.trials])
        write_known_failures(gate, request.expectations, options)
        return gate


@pytest.fixture
def project(tmp_path):
    return Project(tmp_path / "known.toml")


def calculator(**functions):
    return SimpleNamespace(__name__="mine", **functions)


def norms(config):
    facts = Facts({"config": config})
    return facts.value_of("hidden_size") * (2 * facts.value_of("num_hidden_layers") + 1)


def without_norms(change=lambda config, count: count):
    def weight_bytes(config, bits):
        return impl.weight_bytes(config, bits) - norms(config) * bits // 8

    return calculator(
        parameters=lambda config: change(config, impl.parameters(config) - norms(config)),
        weight_bytes=weight_bytes,
    )


def without_layers(config, _):
    return impl.parameters(config | {"num_hidden_layers": 1}) - norms(config)


def test_an_excuse_for_omitted_norms_covers_nothing_else(project):
    laws = [PARAMETERS, "real_models_parameters", WEIGHTS]
    (entry,) = project.write(calculator=without_norms(), families="llama", laws=laws)
    assert (entry["model_types"], list(entry["also"])) == (["llama"], [WEIGHTS])
    assert "when" not in entry
    project.assert_green()

    project.options["laws"] = PARAMETERS
    for change, allowed in [
        (without_layers, f"errors of up to {entry['up_to']}"),
        (lambda config, count: count * 0.97 // 1, "errors of up to 1% at real widths"),
        (lambda config, count: count + 2 * norms(config), "only figures that are too low"),
        (lambda config, count: -1, "only a figure that is off by"),
        (lambda config, count: config["nothing"], "only a figure that is off by"),
    ]:
        (reason,) = project.failures(calculator=without_norms(change))
        assert f"past the limit of the known failure for llama, which excuses {allowed}" in reason


def test_writing_again_widens_nothing_and_keeps_what_the_user_wrote(project):
    project.write(calculator=without_norms(), models="llama-3.2-1b", laws=PARAMETERS)
    ours = project.file.read_text().replace("TODO: say why.", "No norms.")
    ours = f'# Ours.\n[[gaps]]\nname = "x"\nreason = "Kept."\n\n{ours}'
    project.file.write_text(ours)
    project.write()
    assert project.file.read_text() == ours

    old, new = project.write(calculator=without_norms(without_layers))
    assert project.file.read_text().startswith(ours)
    assert (old["up_to"], new["reason"][:4]) == ("1%", "TODO")
    assert any("may be a new bug" in note for note in project.gate.notes)
    project.assert_green(seeds=[0])


def cache_with(**keys):
    def kv_cache_bytes(config, tokens):
        kept = {key: value for key, value in config.items() if key != "layer_types"}
        return impl.kv_cache_bytes(kept | keys, tokens)

    return kv_cache_bytes


def test_two_bugs_get_two_entries_whatever_their_families(project):
    def kv_cache_bytes(config, tokens):
        head_dim = config["hidden_size"] // config["num_attention_heads"]
        return cache_with(sliding_window=None, head_dim=head_dim)(config, tokens)

    subject = calculator(kv_cache_bytes=kv_cache_bytes)
    entries = project.write(calculator=subject, families="llama,mistral,qwen2", laws=CACHE)
    assert {entry["when"]: entry["model_types"] for entry in entries} == {
        "tokens > sliding_window": ["mistral", "qwen2"],
        "head_dim * num_attention_heads != hidden_size": ["llama", "mistral", "qwen2"],
    }
    project.assert_green()


def test_a_family_that_always_fails_is_not_put_down_to_anothers_cause(project):
    def parameters(config):
        is_tied = config.get("tie_word_embeddings", False)
        is_wrong = {"llama": is_tied, "mistral": not is_tied}.get(config["model_type"], True)
        return impl.parameters(config) + is_wrong

    subject, laws = calculator(parameters=parameters), [PARAMETERS, "recorded_parameters"]
    entries = project.write(calculator=subject, families="llama,mistral,qwen3", laws=laws)
    assert {entry.get("when"): entry["model_types"] for entry in entries} == {
        "tie_word_embeddings": ["llama"],
        "not tie_word_embeddings": ["mistral"],
        None: ["qwen3"],
    }


def test_a_crash_gets_its_cause_and_excuses_no_wrong_figure(project):
    def parameters(config):
        return impl.parameters(config) + 0 * config["vocab_size"]

    subject = calculator(parameters=parameters)
    (entry,) = project.write(calculator=subject, families="llama", laws=PARAMETERS)
    assert (entry["when"], entry["raises"]) == ("not given('vocab_size')", "KeyError")
    project.assert_green()
    wrong = calculator(parameters=lambda c: impl.parameters(c) + ("vocab_size" not in c))
    assert "only a KeyError" in project.failures(calculator=wrong)[0]


def test_a_length_is_not_named_as_the_cause(project):
    """The error is within the tolerance on long sequences, which says nothing of its cause."""
    subject = calculator(kv_cache_bytes=lambda c, tokens: impl.kv_cache_bytes(c, tokens + 1))
    (entry,) = project.write(calculator=subject, families="llama", laws=CACHE, tolerance=0.03)
    assert ("when" in entry, "up_to" in entry) == (False, True)
    project.assert_green()


def test_a_cause_is_what_the_example_needs_and_no_threshold(project):
    def serving_memory(config, *, gpu, context, chats):
        answer = impl.serving_memory(config, gpu=gpu, context=context, chats=chats)
        cache = impl.kv_cache_bytes(config, context)  # of one sequence, whatever `chats`
        return answer | {"bytes": answer["bytes"] | {"kv_cache": cache}}

    subject = calculator(serving_memory=serving_memory)
    law = "serving_holds_the_real_cache"
    (entry,) = project.write(calculator=subject, families="llama", laws=law)
    assert entry["when"] == "chats > 1"
    project.assert_green()


def test_a_condition_that_fresh_seeds_refute_is_not_written(project):
    """Turning any one key off seems to mend this, since it depends on the config's every key."""

    def parameters(config):
        return impl.parameters(config) + (len(str(sorted(config.items()))) % 2)

    subject = calculator(parameters=parameters)
    (entry,) = project.write(calculator=subject, families="llama", laws=PARAMETERS)
    assert "when" not in entry
    project.assert_green()


def test_an_overflowing_soft_cap_is_put_down_to_the_soft_cap(project):
    kernel = plain(CAP, "cap * (scores / cap).sinh() / (scores / cap).cosh()")
    (entry,) = project.write(attention=kernel, laws=NEEDLE)
    assert entry["when"] == "softcap > 0"
    (outcome,) = project.gate.outcomes
    assert Facts(outcome.counterexample).satisfy(entry["when"])
    project.assert_green()


@pytest.mark.nightly
def test_one_bug_in_a_kernel_gets_one_entry_for_all_its_laws(project):
    kernel = plain(WINDOW, "position > own - window + 1")
    (entry,) = project.write(attention=kernel, laws=[NEEDLE, CENSUS])
    assert (entry["when"], len(entry["also"])) == ("window > 0", 1)
    project.assert_green()


def test_a_kernels_law_that_never_met_the_condition_shares_the_entry():
    need = Need("layout == 'heads_first'", "layout != 'contiguous'")
    failure = Observation({"workload": {"layout": "heads_first"}}, OTHER_VIOLATION)

    def found(law, layout, *causes):
        held = [{"workload": {"layout": layout}}] * 3
        return LawFindings(law, "mine", True, False, causes, (), held)

    findings = [
        found("failed", "contiguous", Cause(OTHER_VIOLATION, (need,), [failure])),
        found("never met it", "contiguous"),
        found("held under it", "heads_first"),
    ]
    (draft,) = drafts_of(findings, {each.law: each.law for each in findings})
    assert list(draft.limits) == ["failed", "never met it"]


def test_a_bug_with_no_condition_gets_a_counterexample_and_no_when(project):
    kernel = plain("    return out, lse\n", "    return -out, lse\n")
    (entry,) = project.write(attention=kernel, laws=NEEDLE)
    assert ("when" in entry, "counterexample" in entry) == (False, True)
    project.assert_green(seeds=[11])
    assert "remove the entry" in project.failures(attention=plain())[0]
    assert project.write(attention=plain()) == []


def test_a_family_that_was_only_tried_past_its_window_is_not_excused_within_it():
    def judged(example):
        config = example["config"]
        is_wrong = config["model_type"] == "cohere2" or example["tokens"] > config["sliding_window"]
        return Observation(example, OTHER_VIOLATION if is_wrong else HELD)

    lengths = {"mistral": (4, 5, 20, 30), "gemma2": (20, 30, 40), "cohere2": (20, 30, 40)}
    seen = [
        judged({"config": {"model_type": family, "sliding_window": 8}, "tokens": tokens})
        for family, own in lengths.items()
        for tokens in own
    ]
    failures = [each for each in seen if each.ending != HELD]
    finder = CauseFinder(all_laws()[CACHE], judged, has_a_given_model=False)
    assert finder.suspect(failures, seen)
    found = {
        tuple(need.condition for need in cause.needs): cause.families
        for cause in finder.causes(failures, seen, lengths)
    }
    assert found == {("tokens > sliding_window",): {"mistral", "gemma2"}, (): {"cohere2"}}

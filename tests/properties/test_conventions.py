"""Any one convention passes and is named. A mix of them fails, and so does each published bug."""

import dataclasses
import types

import pytest
import transformers

from roofproof import impl
from roofproof.harness.running.trials import GivenModel, SubjectRef, Trial
from roofproof.harness.settings import Settings
from roofproof.harness.workers.runner import run
from roofproof.properties import oracles
from roofproof.properties.strategies.edges import small
from roofproof.request import all_laws
from roofproof.spec.presets import preset
from tests.faults.trying import outcomes

TRAINING, UNHALVED = "training_flops_match_torch", "unmasked_training_flops_match_torch"
PREFILL, DECODE = "prefill_flops_match_torch", "decode_flops_match_torch"
BYTES = "a_pass_reads_the_weights_that_it_uses"
FAMILIES = ("mistral", "mixtral")
RECURRENT = ["mamba", "bamba", "nemotron_h", "qwen3_next", "qwen3_5_text", "qwen3_5_moe_text"]


def exact(tokens, window):
    return tokens * window - window * (window - 1) // 2


def half_square(tokens, window):
    return tokens * window - window**2 // 2


def half_square_but_exact_windows(tokens, window):
    return exact(tokens, window) if window < tokens else tokens**2 / 2


def square(tokens, window):
    return tokens * window


@dataclasses.dataclass
class Formula:
    """For Mistral and Mixtral, with a field for each convention and each bug."""

    pairs: object = exact
    layer_norms: bool = False
    final_norm: bool = False
    router: bool = True
    attention_passes: float = 3
    tables: int = 1
    mlp_matrices: int = 3
    reads_head_dim: bool = True
    runs_every_expert: bool = False

    def parts(self, config, tokens):
        """The forward pass's FLOPs: in the layers' weights, in attention, and in one head."""
        if config["model_type"] not in FAMILIES or "layer_types" in config:
            raise NotImplementedError("only Mistral and Mixtral, with all layers alike")
        model = oracles.text_config(config)
        hidden, heads = model.hidden_size, model.num_attention_heads
        head_dim = (self.reads_head_dim and model.head_dim) or hidden // heads
        mlp = self.mlp_matrices * hidden * model.intermediate_size
        if experts := getattr(model, "num_local_experts", 0):
            mlp *= experts if self.runs_every_expert else model.num_experts_per_tok
            mlp += hidden * experts if self.router else 0
        layer = 2 * hidden * head_dim * (heads + model.num_key_value_heads) + mlp
        layer += 2 * hidden if self.layer_norms else 0
        weights = model.num_hidden_layers * layer + (hidden if self.final_norm else 0)
        pairs = self.pairs(tokens, min(tokens, model.sliding_window or tokens))
        attention = 4 * model.num_hidden_layers * heads * head_dim * pairs
        return 2 * weights * tokens, attention, 2 * self.tables * model.vocab_size * hidden

    def training_flops(self, config, tokens):
        weights, attention, head = self.parts(config, tokens)
        return 3 * (weights + tokens * head) + self.attention_passes * attention

    def prefill_flops(self, config, tokens):
        return sum(self.parts(config, tokens))


def judged(subject, *laws, families=FAMILIES):
    return list(outcomes("calculator", subject, laws=laws, families=families))


def conventions(outcome):
    return {words for _, words in outcome.remarks.ledger.conventions}


def assert_passes(results):
    assert [(each.status, each.reason) for each in results] == [("passed", None)] * len(results)


def assert_fails(results):
    assert {(each.status, each.blame) for each in results} == {("failed", "subject")}
    assert all(" gives " in each.reason for each in results)


SOUND = {
    "T(T+1)/2 pairs": Formula(),
    "T²/2 pairs": Formula(half_square),  # NeMo RL
    # Megatron-Bridge
    "T²/2 pairs but exact windows, no router": Formula(half_square_but_exact_windows, router=False),
    "no causal halving": Formula(square),  # TRL
    "no causal halving, no router": Formula(square, router=False),  # vLLM
    # torchtitan
    "no causal halving, the norms' weights": Formula(square, layer_norms=True, final_norm=True),
    # OLMo-core
    "no causal halving, only attention's norms and the final one": Formula(square, final_norm=True),
}


@pytest.mark.parametrize("words", SOUND)
def test_a_convention_passes_and_is_named(words):
    recorded = ["recorded_training_flops", "recorded_prefill_flops"]
    results = judged(SOUND[words], TRAINING, PREFILL, *recorded, "later_tokens_cost_no_less")
    assert_passes(results)
    assert conventions(results[0]) == conventions(results[1]) == {words}


def test_flash_attentions_backward_pass_may_count_in_full():
    (outcome,) = judged(Formula(attention_passes=3.5), TRAINING)
    assert_passes([outcome])
    assert "2.5 times" in conventions(outcome).pop()


def test_whole_flops_per_token_will_do():
    def training_flops(config, tokens):
        return Formula().training_flops(config, tokens) // tokens * tokens

    assert_passes(judged(types.SimpleNamespace(training_flops=training_flops), TRAINING))


BUGS = {
    "the window is ignored": Formula(lambda tokens, _: tokens**2),  # torchtitan, OLMo-core, vLLM
    "the window is halved": Formula(lambda tokens, window: tokens * window / 2),  # Megatron-Bridge
    "the MLP has no gate": Formula(half_square, mlp_matrices=2),  # Megatron-Bridge
    "the embedding is a product": Formula(square, tables=2),  # TRL, VeOmni
    "every expert runs": Formula(square, runs_every_expert=True),  # prime-rl
    "the head size is hidden / heads": Formula(square, reads_head_dim=False),  # prime-rl, NeMo RL
    "only a window is not halved": Formula(lambda t, w: square(t, w) if w < t else exact(t, w)),
    "only long sequences are halved": Formula(lambda t, w: (exact if t > 64 else square)(t, w)),
}


@pytest.mark.parametrize("name", BUGS)
def test_a_bug_fails(name):
    assert_fails(judged(BUGS[name], TRAINING, PREFILL))


@pytest.mark.parametrize("other", [Formula(half_square), Formula(final_norm=True)])
def test_two_families_must_share_a_convention(other):
    def training_flops(config, tokens):
        formula = other if config["model_type"] == "mixtral" else Formula()
        return formula.training_flops(config, tokens)

    (outcome,) = judged(types.SimpleNamespace(training_flops=training_flops), TRAINING)
    assert_fails([outcome])
    assert "but its other answers have" in outcome.reason


def on_a_model(subject, config, law=TRAINING):
    reference = SubjectRef("calculator", "subject", subject, Settings(shrink=False))
    return run(Trial(all_laws()[law], reference, GivenModel("model", config)))


def test_a_bug_that_looks_like_another_convention_on_the_given_model_fails():
    """With heads twice as wide as hidden / heads, the whole square of such heads is T²/2 pairs."""
    config = small("mistral", head_dim=8, sliding_window=None)

    def training_flops(config, tokens):
        weights, _, head = Formula().parts(config, tokens)
        _, attention, _ = Formula(square, reads_head_dim=False).parts(config, tokens)
        return 3 * (weights + tokens * head + attention)

    assert training_flops(config, 100) == Formula(half_square).training_flops(config, 100)
    assert_fails([on_a_model(types.SimpleNamespace(training_flops=training_flops), config)])


def test_a_calculator_for_one_model_alone_has_its_convention_named():
    model = small("mistral", sliding_window=4)

    def training_flops(config, tokens):
        if config != model:
            raise NotImplementedError("only that model")
        return Formula(square).training_flops(config, tokens)

    outcome = on_a_model(types.SimpleNamespace(training_flops=training_flops), model)
    assert_passes([outcome])
    assert conventions(outcome) == {"no causal halving"}


def with_a_keyword(halved, unhalved):
    def training_flops(config, tokens, *, causal=True):
        if not (formula := halved if causal else unhalved):
            raise NotImplementedError("it has one convention")
        return formula.training_flops(config, tokens)

    return types.SimpleNamespace(training_flops=training_flops)


@pytest.mark.parametrize(
    ("subject", "statuses"),
    [
        (with_a_keyword(None, Formula(square)), ["passed", "passed"]),
        (with_a_keyword(Formula(half_square), None), ["passed", "skipped"]),
        (with_a_keyword(Formula(square), Formula(square)), ["failed", "passed"]),
        (with_a_keyword(Formula(), Formula()), ["passed", "failed"]),
    ],
)
def test_causal_may_be_declined_but_not_ignored(subject, statuses):
    results = judged(subject, TRAINING, UNHALVED)
    assert [each.status for each in results] == statuses
    assert not any(each.remarks.warnings for each in results)
    for answers in results[0].remarks.ledger.answers.values():
        assert not answers.answered_configs & answers.declined_configs


def test_without_halving_a_sliding_layer_counts_its_window():
    config, tokens = preset("llama-3.1-8b") | {"model_type": "mistral", "sliding_window": 128}, 4096
    want = Formula(square).training_flops(config, tokens)
    assert impl.training_flops(config, tokens, causal=False) == want


@pytest.mark.parametrize("factor", [0.9, 1.1])
@pytest.mark.parametrize("family", RECURRENT)
def test_the_recurrences_band_hides_no_error_of_a_tenth(family, factor):
    def scaled(function):
        return lambda config, tokens: factor * function(config, tokens)

    functions = ("prefill_flops", "training_flops", "decode_flops")
    subject = types.SimpleNamespace(**{name: scaled(getattr(impl, name)) for name in functions})
    assert_fails(judged(subject, PREFILL, TRAINING, DECODE, families=(family,)))


def test_recurrent_layers_counted_as_attention_fail():
    """As Megatron-Bridge once did."""

    def training_flops(config, tokens):
        attending = {**config, "layer_types": None, "full_attention_interval": 1}
        return impl.training_flops(attending, tokens)

    subject = types.SimpleNamespace(training_flops=training_flops)
    assert_fails(judged(subject, TRAINING, families=("qwen3_next",)))


def moving(**changes):
    """The exact calculator, with each pass's bytes changed by a function of (bytes, config, n)."""

    def pass_times(config, *, gpu, prompt):
        times = impl.pass_times(config, gpu=gpu, prompt=prompt)
        for name, change in changes.items():
            times[name]["bytes"] = change(times[name]["bytes"], config, prompt)
        return times

    return types.SimpleNamespace(pass_times=pass_times)


def weights_read(config):
    return impl.pass_times(config, prompt=1)["prefill"]["bytes"] - impl.kv_cache_bytes(config, 1)


def with_every_expert(moved, config, _):
    return moved + 2 * (impl.parameters(config) - impl.active_parameters(config))


def with_the_cache_as_held(_, config, tokens):
    return weights_read(config) + impl.kv_cache_bytes(config, tokens + 1)


def activations(config):
    return 2 * 6 * config["hidden_size"] * config["num_hidden_layers"]


UNUSUAL = ("gpt_oss", "deepseek_v32", "llama4_text", "gemma4_text", "qwen3_5_text")
SOUND_BYTES = {
    "every expert in a prefill": moving(prefill=with_every_expert),
    "a shared cache read once": moving(decode=with_the_cache_as_held),
    "no cache in a prefill": moving(prefill=lambda _, config, __: weights_read(config)),
    "bytes: activations": moving(
        prefill=lambda moved, config, tokens: moved + tokens * activations(config),
        decode=lambda moved, config, _: moved + activations(config),
    ),
}


@pytest.mark.parametrize("words", SOUND_BYTES)
def test_a_convention_for_bytes_passes_and_is_named(words):
    (outcome,) = judged(SOUND_BYTES[words], BYTES, families=UNUSUAL)
    assert_passes([outcome])
    assert words in conventions(outcome).pop()


@pytest.mark.parametrize("name", ["prefill", "decode"])
@pytest.mark.parametrize("family", UNUSUAL)
def test_bytes_that_are_a_tenth_too_many_fail(family, name):
    subject = moving(**{name: lambda moved, *_: 1.1 * moved})
    assert_fails(judged(subject, BYTES, families=(family,)))


def test_a_decode_step_may_not_read_every_expert():
    assert_fails(judged(moving(decode=with_every_expert), BYTES, families=("mixtral",)))


def test_the_first_probes_settle_every_point():
    """Otherwise a point could differ from one example to the next, and every family is probed."""
    asked = set()

    def noting(function):
        def ask(config, *arguments, **options):
            asked.add(config["model_type"])
            return function(config, *arguments, **options)

        return ask

    functions = ("prefill_flops", "training_flops", "decode_flops", "pass_times")
    subject = types.SimpleNamespace(**{name: noting(getattr(impl, name)) for name in functions})
    laws = [PREFILL, TRAINING, UNHALVED, DECODE, BYTES]
    assert_passes([on_a_model(subject, small(), law) for law in laws])
    assert len(asked) < 10


def test_attention_over_compressed_keys_is_not_judged_by_the_wrong_count():
    if "deepseek_v4" not in transformers.CONFIG_MAPPING:
        pytest.skip("this transformers has no DeepSeek-V4")
    subject = types.SimpleNamespace(training_flops=lambda config, tokens: tokens)
    outcome = on_a_model(subject, {"model_type": "deepseek_v4"})
    assert outcome.status == "skipped"
    assert "compressed" in outcome.reason

"""The quick oracle against torch's own counter, on real tensors."""

import contextlib

import pytest
import torch
import transformers
from torch.utils.flop_counter import FlopCounterMode

from roofproof.compat.transformers_tracing import noting_masks
from roofproof.harness.errors import NotApplicableError
from roofproof.properties import oracles
from roofproof.properties.oracles import calculator as oracle
from roofproof.properties.oracles import recurrent
from roofproof.properties.oracles.asking import uncached
from roofproof.properties.oracles.forward import runnable, token_ids
from roofproof.properties.oracles.models import read_config
from roofproof.properties.oracles.shapes import ShapesOnly
from roofproof.properties.oracles.work import INDEXER
from roofproof.properties.strategies.configs import with_every_feature
from roofproof.properties.strategies.edges import small
from roofproof.properties.strategies.families import FAMILIES

CONFIGS = [small(), small("gemma2", sliding_window=9), small("phi", head_dim=8)]
TOKENS = 9
RECURRENT = ["mamba", "bamba", "nemotron_h", "qwen3_next", "qwen3_5_text", "qwen3_5_moe_text"]


def counted(run):
    with FlopCounterMode(display=False) as counter:
        run()
    by_module = counter.get_flop_counts()
    rotary = sum(sum(each.values()) for name, each in by_module.items() if "rotary" in name)
    return counter.get_total_flops() - rotary


@pytest.fixture(params=CONFIGS, ids=lambda config: config["model_type"])
def config(request):
    return request.param


@pytest.fixture
def model(config):
    return transformers.AutoModelForCausalLM.from_config(
        read_config(config), attn_implementation="eager"
    )


def test_a_real_backward_pass_does_the_traced_flops(config, model):
    ids = torch.ones((1, TOKENS), dtype=torch.long)
    real = counted(lambda: model(input_ids=ids, labels=ids).loss.backward())
    assert real == oracle.training_flops(config, TOKENS, causal=False)


@pytest.mark.filterwarnings("ignore::FutureWarning")  # 5.17 has only the older keyword
def test_a_real_decode_step_does_the_last_tokens_flops(config, model):
    ids = torch.ones((1, TOKENS + 3), dtype=torch.long)  # past the window
    cache = model(input_ids=ids[:, :-1], use_cache=True).past_key_values
    real = counted(lambda: model(input_ids=ids[:, -1:], past_key_values=cache))
    assert real == oracle.decode_flops(config, TOKENS + 2)


UNUSUAL = ["gpt_oss", "deepseek_v32", "gemma4_text", "llama4_text"]


@pytest.mark.parametrize(
    "family",
    [
        pytest.param(name, marks=() if name in UNUSUAL else pytest.mark.nightly)
        for name in FAMILIES
        if name not in RECURRENT
    ],
)
def test_a_backward_pass_takes_twice_the_forward_one(family):
    """So the laws need trace only the forward pass. An indexer has no backward pass."""
    config = with_every_feature(family)
    work = traced(config, TOKENS).work
    model, counter = runnable(config, TOKENS), ShapesOnly()
    with noting_masks(), counter, torch.enable_grad(), leaving_out_rotary(model, counter):
        logits = model(input_ids=token_ids(TOKENS), use_cache=True, logits_to_keep=0)["logits"]
        forward = counter.flops.total()
        torch.autograd.grad(logits.sum(), [*model.parameters()], allow_unused=True)
    indexers = (each for each in work.pairings if each.kind == INDEXER)
    untrained = sum(each.flops_per_pair for each in indexers) * TOKENS**2
    untrained += 2 * work.weights.indexer * TOKENS
    assert counter.flops.total() == 3 * forward - 2 * untrained


def leaving_out_rotary(model, counter):
    """Its angles are a product too, but no layer's work."""
    hooks, saved = contextlib.ExitStack(), []

    def restore(*_):
        counter.flops = saved.pop()

    for module in model.modules():
        if type(module).__name__.endswith("RotaryEmbedding"):
            save = module.register_forward_pre_hook(lambda *_: saved.append(counter.flops.copy()))
            hooks.enter_context(save)
            hooks.enter_context(module.register_forward_hook(restore))
    return hooks


def traced(config, tokens):
    try:
        return oracles.whole_pass(config, tokens)
    except NotApplicableError as error:  # on an older transformers
        pytest.skip(str(error))


@pytest.mark.parametrize("family", RECURRENT)
def test_a_recurrent_layer_run_on_a_few_tokens_stands_for_the_whole(family, monkeypatch):
    config, tokens = with_every_feature(family), 300  # more than one chunk of any scan
    shortened = oracles.whole_pass(config, tokens)
    monkeypatch.setattr(recurrent, "_FEW_TOKENS", tokens)
    with uncached():
        assert oracles.whole_pass(config, tokens) == shortened


@pytest.mark.parametrize("family", RECURRENT)
def test_a_recurrent_layers_matrices_are_what_torch_counts(family):
    model = runnable(with_every_feature(family), TOKENS)
    mixer = recurrent.recurrent_mixers(model)[0]
    hidden = torch.empty((1, TOKENS, model.config.hidden_size), dtype=model.dtype, device="meta")
    counter = ShapesOnly()
    with counter, torch.no_grad():
        mixer(hidden)
    with_a_matrix = counter.flops[torch.ops.aten.mm] + counter.flops[torch.ops.aten.addmm]
    assert with_a_matrix == 2 * TOKENS * recurrent.matrix_weights(mixer)

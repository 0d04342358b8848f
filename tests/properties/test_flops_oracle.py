"""The quick oracle against torch's own counter, on real tensors."""

import pytest
import torch
import transformers
from torch.utils.flop_counter import FlopCounterMode

from roofproof.properties import oracles
from roofproof.properties.oracles.models import read_config
from roofproof.properties.strategies.edges import small

CONFIGS = [small(), small("gemma2", sliding_window=4), small("phi", head_dim=8)]
TOKENS = 9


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
    assert real == oracles.training(config, TOKENS).unmasked.with_backward


@pytest.mark.filterwarnings("ignore::FutureWarning")  # 5.17 has only the older keyword
def test_a_real_decode_step_does_the_last_tokens_flops(config, model):
    ids = torch.ones((1, TOKENS), dtype=torch.long)
    cache = model(input_ids=ids[:, :-1], use_cache=True).past_key_values
    real = counted(lambda: model(input_ids=ids[:, -1:], past_key_values=cache))
    assert real == oracles.training(config, TOKENS).last_token.flops

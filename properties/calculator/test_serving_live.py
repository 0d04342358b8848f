"""A follower of vLLM against vLLM itself, on drawn configs. These run only under `--vllm`."""

from roofproof.harness.declaring.law import law
from roofproof.properties.calculator import following
from roofproof.properties.calculator.serving import FOLLOWS_VLLM
from roofproof.properties.strategies.deployments import checkpoints, deployments, split_deployments
from roofproof.properties.strategies.servable import SERVABLE

LIVE = {
    "authority": "framework",
    "oracle": "vLLM",
    "needs": ["vllm", FOLLOWS_VLLM],
    "config": checkpoints(),
    "effort": "few examples",
    "examples": len(SERVABLE),
}


def answer_of_vllm(calculator, config, options):
    following.require_its_options(calculator, options)  # first, since vLLM takes seconds
    return following.answer_of_vllm(config, options)


@law(**LIVE, options=deployments)
def test_weights_match_vllm(calculator, config, options):
    """The weights per GPU are within 1% of all that vLLM holds after loading."""
    vllm = answer_of_vllm(calculator, config, options)
    following.judge_weights(calculator, config, options, vllm)


@law(**LIVE, options=deployments)
def test_startup_cache_matches_vllm(calculator, config, options):
    """`startup_cache_bytes` is within 1% of what vLLM demands for one request."""
    vllm = answer_of_vllm(calculator, config, options)
    following.judge_startup_cache(calculator, config, options, vllm)


@law(**LIVE, options=split_deployments)
def test_splits_match_vllm(calculator, config, options):
    """A split is refused if and only if vLLM refuses it."""
    vllm = answer_of_vllm(calculator, config, options)
    following.judge_split(calculator, config, options, vllm)

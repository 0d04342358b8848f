"""What `train` advises when a step does not fit."""

from roofproof import impl
from roofproof.golden.data import assert_matches
from roofproof.harness.declaring.law import law
from roofproof.spec.cards import find_card
from roofproof.spec.presets import preset

WASTEFUL = {"keep_logits": True, "eager_attention": True, "checkpointing": False}
SAVINGS = [
    *({key: not value} for key, value in WASTEFUL.items()),
    {"fused_ce": True},
    {"method": "qlora"},
]


@law(
    authority="convention",
    pinned=[
        {"model": "llama-3.1-8b", "recipe": {"seq_len": 8192}},
        {"model": "llama-3.1-8b", "recipe": {"batch": 3}},
        {"model": "qwen3-4b", "recipe": WASTEFUL},
        {"model": "llama-3.1-8b", "recipe": {"method": "full"}},
        {"model": "llama-3.1-70b", "recipe": {"method": "full"}},
    ],
)
def test_golden_changes_that_fit(model, recipe):
    """`changes_that_fit` lists exactly the changes that make a step fit. Only if there are none
    does it suggest more GPUs, and then the fewest that fit."""

    def total(change):
        return impl.training_memory(preset(model), **recipe | change)["bytes"]["total"]

    def fits(change):
        return total(change) <= find_card("rtx-4090").memory_bytes

    answer = impl.training_memory(preset(model), **recipe, gpu="rtx-4090")
    offered = [change["options"] for change in answer["changes_that_fit"]]
    assert offered, f"nothing is offered for {model}"
    for options, change in zip(offered, answer["changes_that_fit"], strict=True):
        assert_matches(f"{model} with {options}", change["total"], total(options))
        if "gpus" in options:
            assert len(offered) == 1, f"more GPUs are offered beside {offered}"
            assert not fits(options | {"gpus": options["gpus"] // 2}), "half as many fit"
    smaller = [{name: answer[f"max_{name}"] or 1} for name in ("batch", "seq_len")]
    for options in (*SAVINGS, *smaller, *offered):
        assert_matches(f"{model}: offering {options}", options in offered, fits(options))

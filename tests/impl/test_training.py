"""`train`, exact: what fits, the real step beside it, and the oracles' own parts."""

import gc
import multiprocessing
import os
import subprocess
import sys
import time

import pytest
import torch
import torch.distributed as dist

from roofproof import impl
from roofproof.properties.oracles import peaks
from roofproof.properties.oracles.asking import oracle
from roofproof.properties.oracles.live_bytes import LiveBytes
from roofproof.properties.oracles.process_group import on_gloo_ranks
from roofproof.properties.strategies.edges import small
from roofproof.properties.strategies.recipes import sizable
from roofproof.spec.cards import find_card
from roofproof.spec.presets import preset
from roofproof.spec.recipe import Recipe
from tests.faults.trying import run_on_the_built_in_parts


@pytest.mark.parametrize(
    ("options", "moment"),
    [
        ((), "the backward pass of the loss"),
        (("--method", "full", "--optimizer", "adamw_foreach"), "the optimizer's step"),
        (("--fused-ce", "--seq-len", "32k"), "the backward pass of the last layer"),
    ],
)
def test_it_says_when_the_peak_falls(cli, options, moment):
    assert cli("train", "llama-3.1-8b", *options, "--json").json["peak_moment"] == moment


def test_each_change_offered_does_fit(cli):
    config, recipe = preset("llama-3.1-8b"), {"seq_len": 8192, "gpu": "rtx-4090"}
    answer = impl.training_memory(config, **recipe)
    changes = [change["options"] for change in answer["changes_that_fit"]]
    assert not answer["fits"]
    assert {"fused_ce": True} in changes
    assert all(impl.training_memory(config, **recipe | change)["fits"] for change in changes)
    assert "--fused-ce" in cli("train", "llama-3.1-8b", "--seq-len", "8k", "--gpu", "rtx-4090").out


def test_more_gpus_are_offered_when_nothing_else_fits():
    answer = impl.training_memory(preset("llama-3.1-405b"), method="full", gpu="h100")
    (change,) = answer["changes_that_fit"]
    assert change["options"] == {"gpus": 128, "sharding": "fsdp"}
    assert change["total"] <= find_card("h100").memory_bytes


def test_a_split_sequence_takes_less_and_says_that_it_is_unconfirmed(cli):
    whole, split = (
        cli("train", "qwen3-4b", "--seq-len", "64k", "--degree", degree, "--json").json
        for degree in (1, 4)
    )
    assert split["bytes"]["logits"] == pytest.approx(whole["bytes"]["logits"] / 4)
    assert "No trace confirms" in split["notes"][-1]
    cli("train", "qwen3-4b", "--degree", 3).assert_refused("must divide the 32 heads")
    cli("train", "qwen3-4b", "--degree", 4, "--gpus", 6).assert_refused("must divide gpus")


def test_an_unverified_family_is_traced(cli, config_file):
    path = config_file(small("olmo2", pad_token_id=None))
    unasked, asked = (cli("train", path, *more, "--json").json for more in ((), ("--trace",)))
    assert unasked["traced_bytes"] == asked["traced_bytes"] > 0
    assert asked["estimates"]["exact"] is None


def test_the_trace_and_the_real_step_stand_beside_both_estimates(cli, config_file):
    path = config_file(sizable(hidden_size=128, intermediate_size=256, head_dim=32))
    command = ("train", path, "--seq-len", 128, "--trace", "--measure", "--device", "cpu")
    answer = cli(*command, "--json").json
    assert answer["measured_bytes"] == answer["traced_bytes"]
    assert answer["estimates"]["exact"] == pytest.approx(answer["traced_bytes"], rel=0.01)
    assert "course accounting" in cli(*command).out


def test_attention_dropout_keeps_no_scores_in_a_trace():
    plain, dropping = (
        peaks.traced_peak(small(attention_dropout=share), Recipe("full")) for share in (0.0, 0.1)
    )
    assert dropping == plain


def test_running_out_of_memory_is_a_result(cli, config_file, monkeypatch):
    @oracle
    def exhausted(*_, **__):
        raise torch.OutOfMemoryError

    monkeypatch.setattr("roofproof.commands.real_step.measured_peak", exhausted)
    result = cli("train", config_file(small()), "--seq-len", 8, "--measure", "--device", "cpu")
    assert result.status == 0
    assert "out of memory" in result.out


@pytest.mark.skipif(torch.cuda.is_available(), reason="there is a GPU")
def test_measuring_without_a_gpu_says_so(cli):
    cli("train", "qwen3-1.7b", "--measure").assert_refused("no CUDA device")


def test_the_dry_run_does_not_depend_on_the_garbage_collector():
    """A Value in a reference cycle would be freed only when the collector happened to run."""
    config, recipe = sizable("mixtral", num_hidden_layers=4), {"gpus": 2, "sharding": "fsdp"}
    usual, answers = gc.get_threshold(), []
    try:
        for threshold in (0, 20):  # never, and very often
            gc.set_threshold(threshold)
            answers.append(impl.training_memory(config, **recipe))
    finally:
        gc.set_threshold(*usual)
    assert answers[0] == answers[1]


def test_live_bytes_counts_storages_while_they_live():
    counter = LiveBytes()
    with counter.watching():
        kept = torch.empty(100)
        view = kept[:10]
        torch.empty(1000)
        del kept
    assert (counter.live, counter.peak) == (400, 4400)
    del view
    assert counter.live == 0


def test_a_trace_that_misses_a_tensor_fails_its_law(monkeypatch):
    right = peaks.traced_peak
    monkeypatch.setattr(peaks, "traced_peak", lambda *given: right(*given)._replace(bytes=1))
    assert run_on_the_built_in_parts("the_trace_is_the_real_step").status == "failed"


@pytest.mark.parametrize(
    ("mishap", "said"),
    [(lambda: os._exit(1), "rank [01] of 2"), (lambda: time.sleep(60), "hung|Timed out")],
    ids=["dies", "hangs"],
)
def test_a_rank_that_fails_ends_them_all(mishap, said):
    def work():
        if dist.get_rank() == 1:
            mishap()
        dist.barrier()

    with pytest.raises(RuntimeError, match=said):
        on_gloo_ranks(work, 2, seconds=4)
    assert not multiprocessing.active_children()


def test_the_collectives_run_under_torchrun(monkeypatch):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo0" if sys.platform == "darwin" else "lo")
    torchrun = [sys.executable, "-m", "torch.distributed.run", "--master-addr=127.0.0.1"]
    command = [
        *torchrun,
        "--nproc-per-node=2",
        "-m",
        "roofproof.tracking.gpu.collectives",
        "cpu",
    ]
    printed = subprocess.check_output(command, text=True, timeout=300)
    assert f'"bytes": {impl.ulysses_bytes(preset("qwen3-4b"), 256, 2)}' in printed

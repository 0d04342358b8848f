"""What `train` says of a fit: its recipe, TRL's defaults, and the range of an unconfirmed step."""

import importlib.util
import json
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from torch.distributed.fsdp import FullyShardedDataParallel
from torch.utils.checkpoint import checkpoint

from roofproof import impl
from roofproof.properties.oracles.live_bytes import LiveBytes
from roofproof.properties.oracles.process_group import fake_group
from roofproof.properties.strategies.recipes import QWEN_2_5_3B
from roofproof.spec.cards import GIB
from roofproof.spec.presets import preset
from roofproof.spec.recipe import Recipe
from roofproof.spec.trainers import TRAINERS, recipe_of

ON_A_4090 = ("train", "qwen3-8b", "--gpu", "rtx-4090")


@pytest.mark.skipif(not importlib.util.find_spec("trl"), reason="needs examples/requirements.txt")
def test_the_trl_preset_is_what_a_real_sft_trainer_runs(tmp_path):
    command = [sys.executable, Path(__file__).with_name("real_sft_trainer.py"), tmp_path]
    ended = subprocess.run(command, capture_output=True, text=True, timeout=600, cwd=tmp_path)
    assert ended.returncode == 0, ended.stderr
    real, ours = json.loads(ended.stdout.splitlines()[-1]), recipe_of({}, "trl")._asdict()
    assert real.keys() >= TRAINERS["trl"].keys()
    assert real == {key: ours[key] for key in real}


def test_a_fit_is_not_bare_where_trls_defaults_would_not_fit(cli, tmp_path):
    ours, theirs = (cli(*ON_A_4090, *more, "--json").json for more in ((), ("--trainer", "trl")))
    assert [round(each["bytes"]["total"] / 1e9, 1) for each in (ours, theirs)] == [22.8, 43.0]
    assert (ours["fits"], theirs["verdict"]) == (True, "does not fit")
    assert ours["trl_defaults"]["total"] == theirs["bytes"]["total"]
    assert ours["recipe"] | ours["trl_defaults"]["options"] == theirs["recipe"]
    page = tmp_path / "page.html"
    assert "yes, but not with TRL's defaults" in cli(*ON_A_4090, "--html", page).out
    assert "With TRL's defaults it takes 43.0" in page.read_text(encoding="utf-8")
    assert "not with TRL's defaults" in cli(*ON_A_4090, "--accounting", "course").out


def test_a_fit_is_bare_where_trls_defaults_fit_too(cli):
    for options in (("--gpu", "h100"), ("--gpu", "rtx-4090", "--precision", "bf16")):
        shown = cli("train", "qwen3-8b", *options).out
        (verdict,) = (line for line in shown.splitlines() if "fits on" in line)
        assert verdict.split()[-1] == "yes"


def test_full_fine_tuning_in_trl_takes_twice_the_state():
    """Reported to run out of memory, in github.com/huggingface/trl/issues/6684."""
    ours, theirs = (
        impl.training_memory(preset("qwen3-4b"), **recipe_of({"method": "full"}, name)._asdict())
        for name in (None, "trl")
    )
    assert theirs["state_bytes"] == 2 * ours["state_bytes"]


def test_other_options_override_the_trainers(cli):
    options = ("--trainer", "TRL", "--batch", 2, "--no-fused-ce", "--json")
    recipe = cli("train", "qwen3-4b", *options).json["recipe"]
    assert recipe == Recipe(batch=2, seq_len=1024, precision="mixed")._asdict()
    assert recipe_of({"gpus": 8, "sharding": "fsdp"}, "trl").precision == "master"
    assert recipe_of({"gpus": 8, "sharding": "fsdp", "method": "qlora"}, "trl").can_run
    cli("train", "qwen3-4b", "--trainer", "trll").assert_refused("did you mean trl")
    cli(*ON_A_4090, "--trainer", "trl", "--accounting", "course").assert_refused("no --trainer")


def test_every_part_of_the_recipe_changes_the_heading(cli):
    changes = {
        "method": ["qlora"],
        "rank": [8],
        "targets": ["q"],
        "batch": [2],
        "seq-len": [64],
        "optimizer": ["sgd"],
        "no-checkpointing": [],
        "eager-attention": [],
        "fused-ce": [],
        "grad-accum-buffer": [],
        "precision": ["mixed"],
        "keep-logits": [],
        "gpus": [4],
        "sharding": ["fsdp"],
        "degree": [2],
    }
    assert len(changes) == len(Recipe._fields)
    headings = {cli("train", "qwen3-1.7b", "--gpus", 2).out.splitlines()[0]}
    for name, value in changes.items():
        gpus = () if name == "gpus" else ("--gpus", 2)
        headings.add(cli("train", "qwen3-1.7b", *gpus, f"--{name}", *value).out.splitlines()[0])
    assert len(headings) == 1 + len(changes)


def test_a_confirmed_step_has_one_figure():
    for options in ({}, {"method": "qlora"}, {"gpus": 4, "sharding": "fsdp"}):
        answer = impl.training_memory(preset("qwen3-4b"), **options, gpu="h100")
        assert answer["total_range_bytes"] == [answer["bytes"]["total"]] * 2
        assert answer["verdict"] == "fits"


@pytest.mark.parametrize(
    "options",
    [
        {"degree": 2},
        {"gpus": 2, "fused_ce": True},
        {"gpus": 2, "sharding": "fsdp", "method": "qlora"},
        {"gpus": 2, "sharding": "fsdp", "optimizer": "lion"},
        {"gpus": 2, "sharding": "zero2", "method": "full"},
    ],
    ids=str,
)
def test_an_unconfirmed_step_has_a_range(options):
    answer = impl.training_memory(preset("qwen3-4b"), **options)
    lowest, highest = answer["total_range_bytes"]
    assert lowest <= answer["bytes"]["total"] < highest


def test_a_gpu_inside_the_range_is_borderline(cli, config_file):
    """ms-swift took 48.5 GiB for this step, which an L40S does not have."""
    step = ("--rank", 8, "--batch", 4, "--seq-len", 9000, "--gpus", 8, "--degree", 2)
    command = ("train", config_file(QWEN_2_5_3B), *step, "--gpu")
    answers = [cli(*command, gpu, "--json").json for gpu in ("rtx-5090", "l40s", "h100")]
    assert [each["verdict"] for each in answers] == ["does not fit", "borderline", "fits"]
    assert answers[1]["bytes"]["total"] < 48.5 * GIB < answers[1]["total_range_bytes"][1]
    assert "borderline (likely yes)" in cli(*command, "l40s").out
    assert "(borderline)" in cli(*command, "rtx-4090").out


class Checkpointed(torch.nn.ModuleList):
    def forward(self, x, reentrant):
        for layer in self:
            x = checkpoint(layer, x, use_reentrant=reentrant)
        return x.sum()


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    ("frozen", "reentrant", "copies"), [(True, True, 2), (False, True, 1), (True, False, 1)]
)
def test_fsdp1_keeps_a_frozen_layers_input_twice(frozen, reentrant, copies):
    """The cause of the published misses of sharded QLoRA, on which the range rests."""

    def peak(depth):
        layers = (torch.nn.Linear(4, 4).requires_grad_(not frozen) for _ in range(depth))
        cpu, counter = torch.device("cpu"), LiveBytes()
        units = Checkpointed(FullyShardedDataParallel(each, device_id=cpu) for each in layers)
        model = FullyShardedDataParallel(units, device_id=cpu)
        with counter.watching():
            model(torch.zeros(2**16, 4, requires_grad=True), reentrant).backward()
        return counter.peak

    with fake_group(2):
        assert (peak(5) - peak(4)) / 2**20 == pytest.approx(copies, abs=0.01)

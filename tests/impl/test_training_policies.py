"""`train` under FSDP2's policy, CUDA's autocast and DeepSpeed, and the expected decode time."""

import contextlib
import dataclasses
import types

import pytest
import torch
from torch._subclasses.fake_tensor import FakeTensorMode

from roofproof import impl
from roofproof.compat.torch_autocast import autocast_as_on_cuda
from roofproof.harness.running.trials import SubjectRef, Trial
from roofproof.harness.settings import Settings
from roofproof.harness.workers.runner import run
from roofproof.properties.oracles import peaks
from roofproof.properties.strategies.edges import small
from roofproof.properties.strategies.recipes import QWEN_2_5_3B, sizable
from roofproof.request import all_laws
from roofproof.spec.cards import find_card
from roofproof.spec.presets import preset
from roofproof.spec.recipe import Recipe
from tests.faults import textbook_training
from tests.faults.training import AUTOCAST, MASTER, ORDERED, TOUCHED, ZERO2
from tests.faults.trying import outcomes

FOUR_3090S = {"method": "full", "seq_len": 512, "gpus": 4, "sharding": "zero2", "gpu": "rtx-3090"}


def test_zero2_promises_no_fit_where_deepspeed_ran_out_of_memory():
    answer, capacity = impl.training_memory(QWEN_2_5_3B, **FOUR_3090S), find_card("rtx-3090")
    assert answer["bytes"]["total"] < capacity.memory_bytes < answer["deepspeed_bytes"]
    assert (answer["fits"], answer["max_batch"], answer["max_seq_len"]) == (False, 0, 0)
    assert any("DeepSpeed" in note and "fp32 master copy" in note for note in answer["notes"])
    offered = [change["options"] for change in answer["changes_that_fit"]]
    assert offered == [{"sharding": "fsdp"}, {"method": "lora"}, {"method": "qlora"}]


def test_advice_under_zero2_leaves_room_for_zero3(cli):
    step = FOUR_3090S | {"gpus": 8}
    assert impl.training_memory(preset("llama-3.1-8b"), **step | {"sharding": "fsdp"})["fits"]
    changes = impl.training_memory(preset("llama-3.1-8b"), **step)["changes_that_fit"]
    assert {"sharding": "fsdp"} not in [change["options"] for change in changes]
    assert "with DeepSpeed" in cli("train", "llama-3.1-8b", "--sharding", "zero2").out


def test_master_keeps_no_whole_bf16_copy_on_each_rank():
    step = {"method": "full", "seq_len": 16, "gpus": 1024, "sharding": "fsdp"}
    mixed, master = (
        impl.training_memory(preset("llama-3.1-70b"), **step, precision=name)
        for name in ("mixed", "master")
    )
    assert master["state_bytes"] == mixed["state_bytes"]
    assert master["bytes"]["total"] < 16e9 < 130e9 < mixed["bytes"]["total"]
    assert any("--precision master" in note for note in mixed["notes"])


def test_master_with_qlora_is_refused_and_never_advised(cli):
    cli("train", "qwen3-4b", "--precision", "master", "--method", "qlora").assert_refused("4-bit")
    answer = impl.training_memory(preset("qwen3-32b"), precision="master", gpu="h100")
    assert [change["options"] for change in answer["changes_that_fit"]] == [{"precision": "bf16"}]


OPERATORS = {
    "layer_norm": lambda x: torch.nn.functional.layer_norm(x, [4]),
    "rms_norm": lambda x: torch.nn.functional.rms_norm(x, [4]),
    "pow": lambda x: x**3,
    "exp": torch.exp,
    "softplus": torch.nn.functional.softplus,
    "softmax": lambda x: x.softmax(-1),
    "softmax with a dtype": lambda x: x.softmax(-1, dtype=torch.bfloat16),
    "sum": lambda x: x.sum(1),
    "sum of integers": lambda x: x.long().sum(),
    "cumsum": lambda x: x.cumsum(0),
    "norm": lambda x: x.norm(dim=1),
    "mv": lambda x: torch.mv(x.float(), x.float().sum(0)),
    "addcmul": lambda x: torch.addcmul(x, x, x),
    "addcmul of two types": lambda x: torch.addcmul(x, x.float(), x),
    "trace": torch.trace,
    "tanh": torch.tanh,
}


@contextlib.contextmanager
def cudas_own_autocast():
    """torch.autocast switches itself off where there is no GPU."""
    usual = torch.get_autocast_dtype("cuda")
    torch.set_autocast_enabled("cuda", True)
    torch.set_autocast_dtype("cuda", torch.bfloat16)
    try:
        yield
    finally:
        torch.set_autocast_enabled("cuda", False)
        torch.set_autocast_dtype("cuda", usual)


def test_the_cpu_casts_as_torch_does_on_fake_cuda_tensors():
    def dtypes(device):
        with FakeTensorMode():
            x = torch.empty(4, 4, dtype=torch.bfloat16, device=device)
            return {name: operator(x).dtype for name, operator in OPERATORS.items()}

    with cudas_own_autocast():
        on_cuda = dtypes("cuda")
    with torch.autocast("cpu", torch.bfloat16):
        unpatched = dtypes("cpu")
        with autocast_as_on_cuda.applied():
            assert dtypes("cpu") == on_cuda != unpatched


def test_layer_norm_saves_more_than_under_the_cpus_autocast():
    step = Recipe("full", seq_len=4096, checkpointing=False)
    on_a_cpu = peaks.peak_under_the_cpus_autocast(sizable("phi"), step)
    assert peaks.traced_peak(sizable("phi"), step).bytes > 1.2 * on_a_cpu


@pytest.mark.parametrize(
    "options",
    [
        {"method": "lora", "seq_len": 2048},
        {"method": "full", "seq_len": 8, "optimizer": "adamw_foreach", "gpus": 2},
        {"method": "full", "seq_len": 8, "precision": "master", "gpus": 4, "sharding": "fsdp"},
    ],
)
def test_a_traces_buckets_are_the_dry_runs(options):
    traced = peaks.traced_step(sizable(), Recipe(**options))
    dry = impl.training_memory(sizable(), **options, overhead=0)
    assert sum(traced.buckets.values()) == traced.bytes
    assert traced.state_bytes == pytest.approx(dry["state_bytes"], rel=0.001)
    assert traced.moment.split()[:2] == dry["peak_moment"].split()[:2]
    got = dict.fromkeys(dry["bytes"], 0) | traced.buckets | {"total": traced.bytes}
    assert got == pytest.approx(dry["bytes"], abs=0.01 * traced.bytes)


def test_a_trace_gives_the_full_answer_for_another_family(cli, config_file, tmp_path):
    config = sizable("olmo2", vocab_size=100_000, max_position_embeddings=2**16)
    step = ("--method", "full", "--seq-len", "8k", "--gpu", "rtx-4090")
    page = tmp_path / "page.html"
    answer = cli("train", config_file(config), *step, "--json", "--html", page).json
    assert answer.keys() >= cli("train", "qwen3-1.7b", "--gpu", "h100", "--json").json.keys()
    assert answer["bytes"]["total"] == answer["traced_bytes"] + 1_500_000_000
    assert (answer["fits"], answer["max_batch"]) == (True, 2)
    assert "At the peak" in page.read_text(encoding="utf-8")
    longest, longer = (
        peaks.traced_peak(config, Recipe("full", seq_len=answer["max_seq_len"] + n)).bytes + 1.5e9
        for n in (0, 1)
    )
    assert longest <= find_card("rtx-4090").memory_bytes < longer


def test_a_trace_quantizes_gpt2_and_refuses_an_unknown_target(cli, config_file):
    config = {"model_type": "gpt2", "n_layer": 1, "vocab_size": 10, "n_positions": 8}
    step = ("train", config_file(config), "--trace", "--seq-len", 8, "--json")
    assert cli(*step, "--method", "qlora").json["bytes"]["weights"] < 0.3 * 2 * impl.parameters(
        config
    )
    refusal = cli(*step, "--targets", "c_attn,nope")
    assert (refusal.status, refusal.err.split()[-2:]) == (2, ["target", "nope"])


def test_the_expected_decode_time_stands_beside_the_floor(cli, config_file):
    path = config_file({"model_type": "mixtral"})
    one, many = (cli("latency", path, "--batch", n, "--json").json["decode"] for n in (1, 64))
    assert one["expected_seconds"] == one["seconds"]
    skipped = 2 * 6 * 32 * 3 * 4096 * 14336  # a batch of 64 touches all eight experts
    every_expert = (many["bytes"] + skipped) / find_card("h100").bandwidth
    assert many["expected_seconds"] == pytest.approx(every_expert)
    assert f"{1000 * every_expert:.1f} ms" in cli("latency", path, "--batch", 64).out
    assert " expected" not in cli("latency", config_file(small()), "--batch", 64).out


@pytest.mark.parametrize(
    ("subject", "law"),
    [
        (textbook_training.Master, MASTER),
        (textbook_training.Phi, AUTOCAST),
        (textbook_training.Zero2, ZERO2),
        (textbook_training.Mixtral, ORDERED),
        (textbook_training.Mixtral, TOUCHED),
    ],
)
def test_a_sound_calculator_in_closed_form_passes(subject, law):
    (outcome,) = outcomes("calculator", subject(), laws=[law])
    assert outcome.status == "passed", outcome.reason


def declining(precision):
    if precision not in ("bf16", "mixed"):
        raise NotImplementedError
    return precision


@pytest.mark.parametrize(
    "read",
    [
        declining,
        lambda name: ("bf16", "mixed")[("bf16", "mixed").index(name)],
        {"bf16": "bf16", "mixed": "mixed"}.__getitem__,
        lambda name: "mixed" if name == "mixed" else "bf16",
        lambda name: "bf16" if name == "bf16" else "mixed",
    ],
    ids=["declines", "refuses", "crashes", "takes it for bf16", "takes it for mixed"],
)
def test_a_calculator_need_not_know_master(read):
    def training_memory(config, precision="bf16", **recipe):
        return impl.training_memory(config, precision=read(precision), **recipe)

    subject = types.SimpleNamespace(training_memory=training_memory)
    (outcome,) = outcomes("calculator", subject, laws=[MASTER])
    assert (outcome.status, outcome.remarks.warnings) == ("skipped", [])


def test_experts_may_follow_either_autocast():
    keys = {"num_experts": 8, "num_experts_per_tok": 8, "moe_intermediate_size": 8, "head_dim": 8}
    config, step = sizable("qwen3_moe", vocab_size=10, **keys), {"checkpointing": False}
    step |= {"method": "full", "batch": 1, "seq_len": 4096}
    on_cuda = peaks.traced_peak(config, Recipe(**step)).bytes
    on_a_cpu = peaks.peak_under_the_cpus_autocast(config, Recipe(**step))
    assert on_cuda > 1.1 * on_a_cpu
    ours = impl.training_memory(config, **step, overhead=0)["bytes"]["total"]
    assert ours == pytest.approx(on_cuda, rel=0.002)

    def judge(total):
        answer = {"bytes": {"total": total, "overhead": 0}}
        subject = types.SimpleNamespace(training_memory=lambda *_, **__: answer)
        law = all_laws()["the_training_peak_is_the_traced_one"]
        pinned = dataclasses.replace(law, domains={}, pinned=[{"config": config, "recipe": step}])
        return run(Trial(pinned, SubjectRef("calculator", "subject", subject, Settings()))).status

    assert [judge(n) for n in (on_cuda, on_a_cpu, 0.9 * on_a_cpu)] == ["passed", "passed", "failed"]

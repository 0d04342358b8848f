"""The paths that need CUDA, rehearsed on a mock device. No figure here is a result."""

import contextlib
import os
import re
import tarfile
from pathlib import Path

import pytest

from roofproof.contracts.shapes import Case
from roofproof.harness.workers.runner import Runner
from roofproof.tracking.history.storage import SavedRuns
from tests import mock_cuda

KERNELS = """
import torch
from roofproof.tracking.timing.peers import gather_and_sdpa
from roofproof.spec.attention import reference
from tests import mock_cuda

def sound(step):
    reference.store(step)
    attended = gather_and_sdpa(step, reference.scaled_queries(step).bfloat16())()
    return reference.gated(step, attended.float()).bfloat16()

def faults_on_one_request(step):
    output = sound(step)
    if step["config"]["batch"] == 1:
        mock_cuda.fault()
    return output

def reads_back(step):
    int(step["seq_lens"].max())
    return sound(step)

def slowed(step):
    return [sound(step) for _ in range(30)][-1]

kept = {}

def works_outside_the_graph(step):
    if not torch.cuda.is_current_stream_capturing():
        kept["output"] = sound(step)
    return kept["output"]
"""

FA3 = """
from roofproof.tracking.timing.peers import _gather_and_attend
from roofproof.spec.attention.problem import Problem

def flash_attn_with_kvcache(q, k, v, *, page_table, cache_seqlens, softmax_scale, window_size, **o):
    rest = softmax_scale, o["k_descale"][0, 0], o["v_descale"][0, 0], window_size[0] + 1
    problem = Problem(q.flatten(0, 1).bfloat16(), k, v, page_table, cache_seqlens, None, *rest)
    return _gather_and_attend(problem).view(q.shape)
"""
ONE_SHAPE = "--shapes=shapes.toml"
AS_ON_A_GPU_IMAGE = """
import os, sys
from tests import mock_cuda

if os.environ.get("CUDA_VISIBLE_DEVICES") != "":
    mock_cuda.install()
sys.modules.update(simpleeval=None, tomlkit=None, bitsandbytes=None)  # the common one lacks these
"""
FAULTING_PEER = """
from tests import mock_cuda

class BatchPrefillWithPagedKVCacheWrapper:
    def __init__(self, *_): pass
    def plan(self, *_, **__): pass
    def run(self, *_, **__): mock_cuda.fault()
"""


@pytest.fixture
def on_the_mock(shell, tmp_path, pytestconfig):
    (site := tmp_path / "site").mkdir()
    (site / "sitecustomize.py").write_text(AS_ON_A_GPU_IMAGE)
    (tmp_path / "mine.py").write_text(KERNELS)
    path = os.pathsep.join(map(str, [site, pytestconfig.rootpath]))
    return lambda *arguments, **options: shell(*arguments, PYTHONPATH=path, **options)


@pytest.fixture(scope="module")
def runner(tmp_path_factory, pytestconfig):
    site = tmp_path_factory.mktemp("site")
    (site / "sitecustomize.py").write_text(AS_ON_A_GPU_IMAGE)
    environment = {"PYTHONPATH": os.pathsep.join(map(str, [site, pytestconfig.rootpath]))}
    with contextlib.closing(Runner("cuda", silent=True, environment=environment)) as shared:
        yield shared


@pytest.fixture
def bench(bench_in, runner, tmp_path, monkeypatch):
    """Only the worker has the mock device."""
    (tmp_path / "mine.py").write_text(KERNELS)
    (tmp_path / "shapes.toml").write_text("[full-decode-b1]\ncontext = 40")
    cases = [Case(*each) for each in mock_cuda.CASES]
    monkeypatch.setattr("roofproof.contracts.paged.challenge_cases", lambda _: cases)
    monkeypatch.setattr("roofproof.commands.bench.choose_device", lambda _: "cuda")
    return lambda name, *more: bench_in(runner, f"--kernel=mine.py:{name}", "--json", *more)


def names(entries):
    return [entry["name"] for entry in entries]


def test_the_built_in_kernel_is_timed_in_a_graph_beside_its_peers(on_the_mock, tmp_path):
    (tmp_path / "site/sgl_fa3.py").write_text(FA3)
    (tmp_path / "site/flashinfer.py").write_text(FAULTING_PEER)
    result = on_the_mock("bench", "--kernel", "triton", "--versus", "mine.py:sound", "--json")
    assert (result.status, result.json["device"]) == (0, mock_cuda.NAME), result.out + result.err
    assert names(result.json["shapes"]) == ["full-decode-b1", "sliding-verify-b2"]
    assert all(shape["peers"].keys() >= {"sdpa", "fa3"} for shape in result.json["shapes"])
    notes = " ".join(result.json["notes"])
    assert f"flashinfer was left out: RuntimeError: {mock_cuda.FAULT}" in notes
    assert "no graph" not in notes


def test_a_fault_fails_its_own_shape_and_no_other(bench):
    result = bench("faults_on_one_request")
    (failure,) = result.json["failures"]
    assert (result.status, failure["name"]) == (1, "full-decode-b1")
    assert mock_cuda.FAULT in failure["reason"]
    assert names(result.json["shapes"]) == ["sliding-verify-b2"]


def test_a_kernel_that_cannot_be_captured_is_timed_without_a_graph(bench):
    result = bench("reads_back")
    assert (result.status, len(result.json["shapes"])) == (0, 2)
    assert any("no graph" in note and "is capturing" in note for note in result.json["notes"])


MAKE_GPU = """
import sys
from roofproof.tracking.gpu import everything, stages

def shorter(*arguments):
    (bench,) = (stage for stage in stages.stages(*arguments) if stage.name == "bench")
    return [bench._replace(command=[*bench.command, *sys.argv[2:]])]

everything.stages = shorter
everything.main([sys.argv[1], "--history=history", "--commit=abc123"])
"""


def test_make_gpu_compares_with_its_history_and_keeps_it(on_the_mock, bench, tmp_path):
    (tmp_path / "script.py").write_text(MAKE_GPU)
    assert bench("sound", ONE_SHAPE, "--save=baseline", "--storage=history").status == 0
    assert on_the_mock("out", "--kernel=mine.py:slowed", ONE_SHAPE, module="script").status == 1
    assert {path.name for path in (tmp_path / "out").iterdir()} == {"results.tar.gz", "summary.md"}
    assert "REGRESSED full-decode-b1" in (tmp_path / "out/summary.md").read_text()
    with tarfile.open(tmp_path / "out/results.tar.gz") as archive:
        kept = {Path(name).name for name in archive.getnames()}
    assert kept >= {"bench.json", "bench.log", "0001_baseline.json", "0002_baseline.json"}
    assert SavedRuns(tmp_path / "history").runs[-1].run.commit == "abc123"


def test_work_that_is_left_out_of_the_graph_is_wrong(bench):
    result = bench("works_outside_the_graph", ONE_SHAPE)
    assert (result.status, result.json["shapes"]) == (1, [])
    assert all(re.search("as timed|below the floor", f["reason"]) for f in result.json["failures"])


def checked(on_the_mock, kernel, *laws):
    options = (word for law in laws for word in ("--law", law))
    result = on_the_mock(
        "check", "--kernel", kernel, "--device=cuda", "--jobs=1", *options, "--json"
    )
    return {law["name"]: law for law in result.json["laws"]}


def test_a_fault_keeps_its_message_and_its_step_and_spares_the_next_law(on_the_mock, tmp_path):
    first, second = "a_block_equals_its_single_steps", "requests_are_independent"
    laws = checked(on_the_mock, "mine.py:faults_on_one_request", first, second)
    assert [law["status"] for law in laws.values()] == ["failed", "passed"]
    assert mock_cuda.FAULT in laws[first]["reason"]
    assert (tmp_path / laws[first]["saved"]).name == "step.safetensors"


def test_a_failed_capture_is_the_kernels_and_ends_its_worker(on_the_mock):
    graphs = "a_graph_replays_on_fresh_contents"
    laws = checked(on_the_mock, "mine.py:reads_back", graphs)
    assert (laws[graphs]["blame"], laws[graphs]["examples"]) == ("subject", 1)
    assert "cannot be captured: " in laws[graphs]["reason"]
    assert "not permitted when stream is capturing" in laws[graphs]["reason"]


def test_the_laws_of_memory_safety_run_beside_a_gpu(on_the_mock, tmp_path, pytestconfig):
    source = (pytestconfig.rootpath / "examples/triton_decode.py").read_text(encoding="utf-8")
    (tmp_path / "wraps.py").write_text(source.replace(".to(tl.int64)", "") + WRAPPER)
    law = "offsets_do_not_wrap"
    result = on_the_mock("check", "--attention=wraps.py:attend", "--law", law, "--device=cuda")
    assert result.status == 1
    assert "an offset overflows 32 bits" in result.out
    (outcome,) = checked(on_the_mock, "mine.py:sound", law).values()
    assert (outcome["status"], outcome["reason"]) == ("skipped", "it launches no Triton kernel")


WRAPPER = """
import torch

def attend(q, k, v, table, lengths, starts, *, sm_scale):
    out = torch.empty_like(q)
    sizes = table.shape[1], k.shape[2], sm_scale, k.shape[1], q.shape[2]
    decode[q.shape[:2]](q, k, v, out, table, lengths, *sizes)
    return out

attend.supports = {"max_q_len": 1}
"""
COUNTERS = """
import torch
from roofproof.impl import attention
from roofproof.impl.attention import counters
from roofproof.contracts.fused_step_judging import assert_within_bound, refill
from roofproof.properties.strategies.generator import make_step
from roofproof.spec.attention.step import Shape
from tests import mock_cuda

def launched():
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        output = attention.step(step, launches=1)
    return graph, output

step = make_step(Shape(), [300], room=500, device="cuda")
eager = []
for stream in (1, 2, 1):
    with mock_cuda.on_stream(stream):
        assert_within_bound(step, attention.step(step, launches=1))
        eager.append(counters.zeroed_counters(step["qkv"], 1).data_ptr())
assert eager[0] == eager[2] != eager[1]

graphs = [launched(), launched()]
assert [len(graph.operations) for graph, _ in graphs] == [1, 1]
captured = [graph.operations[0][1][8].data_ptr() for graph, _ in graphs]
assert len({*eager, *captured}) == 4
counters._spare.clear()
graphs.append(launched())
assert len(graphs[2][0].operations) == 2  # with no spare counters, it zeroes its own

for seed, length in enumerate([500, 0, 70, 499]):
    for graph, output in graphs:
        refill(step, make_step(Shape(), [length], room=500, seed=seed, device="cuda"))
        graph.replay()
        assert_within_bound(step, output)

from roofproof.tracking.gpu import overlap

overlap.ROUNDS = 2
overlap.compile_on_all_cores = list
assert not overlap.main()
"""


def test_no_two_streams_or_graphs_share_a_counter(on_the_mock, tmp_path):
    (tmp_path / "script.py").write_text(COUNTERS)
    result = on_the_mock(module="script")
    assert result.status == 0, result.err


SWEEP = """
from roofproof.tracking.gpu import sweep
from roofproof.impl import attention
from tests import mock_cuda

attention.step = lambda step, **settings: mock_cuda.fault()
sweep.compile_on_all_cores = list
sweep.main("cuda")
"""


@pytest.mark.nightly
def test_a_sweep_that_faults_fails(on_the_mock, tmp_path):
    (tmp_path / "script.py").write_text(SWEEP)
    result = on_the_mock(module="script")
    assert (result.status, result.json["fatal"]) == (1, True)


@pytest.mark.parametrize(
    ("file", "status"),
    [("sound", "passed"), pytest.param("wrong", "failed", marks=pytest.mark.nightly)],
)
def test_an_operators_values_are_judged_on_the_gpu_and_its_memory_beside_it(
    on_the_mock, tmp_path, pytestconfig, file, status
):
    source = (pytestconfig.rootpath / "tests/faults/triton_norm.py").read_text(encoding="utf-8")
    source = source.replace("range(1, 2**20 + 1)", "range(1, 6)").replace("8192 + 1", "40")
    (tmp_path / "sound.py").write_text(source)
    (tmp_path / "wrong.py").write_text(source.replace("dy.contiguous()", "dy"))
    laws = ["--law=results_match_the_reference", "--law=accesses_stay_in_bounds"]
    result = on_the_mock("check", f"--op={file}.py:op", *laws, "--device=cuda", "--json")
    assert [law["status"] for law in result.json["laws"]] == [status] * 2, result.out

"""`roofproof cost` catches slowdowns that leave the output right, and counts nothing else."""

import contextlib
import json
import shutil
from pathlib import Path

import pytest

from roofproof.contracts.fused_step import KernelSubject
from roofproof.tracking.counting import run
from tests.faults import mutated

ROOT = Path(__file__).parents[2]
SHAPES = "[mine]\nbatch = 3\ncontext = 1023\nwindow = 512\nnum_q_heads = 4\n"
LOAD_KEYS = "k = tl.load(k_cache + at, mask=wanted, other=0.0).to(tl.float32)"
PAST_THE_CACHE = 'tl.load(k_cache + at, wanted, 0.0, cache_modifier=".cg").to(tl.float32)'
DEFINED = "@triton.jit\ndef attend_split"
# The sound kernel of the planted faults, given a window.
WITH_A_WINDOW = {
    "*, sm_scale)": "*, sm_scale, window)",
    '"max_q_len": 1': '"max_q_len": 1, "features": ["window"]',
    "page_table.shape[1])": "page_table.shape[1], window or 2**30)",
    "size, table_width = sizes": "size, table_width, window = sizes",
    "    share = tl.cdiv(length, SPLITS * 128) * 128\n": (
        "    first = tl.maximum(length - window, 0)\n"
        "    share = tl.cdiv(length - first, SPLITS * 128) * 128\n"
    ),
    "length, (split + 1) * share": "length, first + (split + 1) * share",
    "range(split * share,": "range(first + split * share,",
}
# The figure that must show each, part of the line that it must name, and the edits that plant it.
SLOWDOWNS = {
    "keys read twice": (
        "bytes",
        "k = (k + tl.load(",
        {LOAD_KEYS: f"{LOAD_KEYS}\n        k = (k + {PAST_THE_CACHE}) / 2"},
    ),
    "an extra launch, by torch": (
        "launches",
        "out.clone()",
        {"    return out": "    return out.clone()"},
    ),
    "a window that is masked but still read": (
        "bytes",
        "_cache + at",
        {
            "first = tl.maximum(length - window, 0)": "first = 0",
            "tl.where(live, tl.sum": "tl.where(live & (position >= length - window), tl.sum",
        },
    ),
    "uncoalesced loads": (
        "cache_line_bytes",
        "column % 2",
        {
            LOAD_KEYS: "k = tl.load(k_cache + at, wanted & (column % 2 == 0), 0.0).to(tl.float32)\n"
            "        k += tl.load(k_cache + at, wanted & (column % 2 == 1), 0.0).to(tl.float32)"
        },
    ),
    "spills": (
        "spill_bytes",
        "attend_split[",
        {"splits, D=padded": "splits, D=padded, maxnreg=32"},
    ),
    "scores computed twice": (
        "flops",
        "tl.sum(k * query, 1)",
        {
            "tl.sum(query * k, 1) * scale": (
                "(tl.sum(query * k, 1) + tl.sum(k * query, 1)) * scale / 2"
            )
        },
    ),
    "uneven splits": (
        "busiest_program_bytes",
        "_cache + at",
        {
            "first + (split + 1) * share": "first + 128 + 2 * split * share",
            "first + split * share": "first + split * 128",
        },
    ),
    "idle multiprocessors": ("busy_multiprocessors", "attend_split[", {'launch", 2': 'launch", 1'}),
}
MINE = ("--attention=mine.py:attend", "--shapes=shapes.toml")


def write_kernel(folder, edits):
    source = (ROOT / "tests/faults/triton_attention.py").read_text()
    for old, new in [*WITH_A_WINDOW.items(), *edits.items()]:
        source = mutated(source, old, new)
    (folder / "mine.py").write_text(source)


@pytest.fixture(scope="module")
def workers():
    with run.workers() as shared:
        yield shared


@pytest.fixture
def cost_command(cli, workers, tmp_path, monkeypatch):
    """Runs `cost` in this process and an empty folder, on workers that have already started."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(run, "workers", lambda: contextlib.nullcontext(workers))
    return lambda *options: cli("cost", *options)


@pytest.fixture
def cost(cost_command, tmp_path):
    def of_my_kernel(*options, edits=None, shapes=SHAPES):
        write_kernel(tmp_path, edits or {})
        (tmp_path / "shapes.toml").write_text(shapes)
        return cost_command(*MINE, *options)

    return of_my_kernel


@pytest.fixture
def baseline(cost, tmp_path, tmp_path_factory):
    kept = tmp_path_factory.getbasetemp() / "cost.json"
    if not kept.exists():
        assert cost("--save", kept).status == 0
    return Path(shutil.copy(kept, tmp_path))


@pytest.mark.parametrize("name", SLOWDOWNS)
def test_a_planted_slowdown_is_caught_and_does_not_become_the_baseline(cost, baseline, name):
    figure, blamed, edits = SLOWDOWNS[name]
    before = baseline.read_bytes()
    result = cost("--compare=cost.json", "--save=cost.json", "--json", edits=edits)
    assert (result.status, result.json["failures"]) == (1, [])
    assert baseline.read_bytes() == before
    (regression,) = (each for each in result.json["regressions"] if each["figure"] == figure)
    source = (baseline.parent / "mine.py").read_text().splitlines()
    assert all(source[each["line"] - 1].strip() == each["text"] for each in regression["lines"])
    assert blamed in regression["lines"][0]["text"]


def test_counts_repeat_exactly_and_are_those_worked_out_by_hand(shell, baseline, tmp_path):
    write_kernel(tmp_path, {})
    (tmp_path / "shapes.toml").write_text(SHAPES)
    options = ("--compare=cost.json", "--threshold=0%", "--save=again.json", "--summary=s.md")
    result = shell("cost", *MINE, *options)  # on fresh workers
    assert (result.status, (tmp_path / "again.json").read_bytes()) == (0, baseline.read_bytes())
    assert "Counts are not times" in result.out
    assert "| mine | 3 | 24 |" in (tmp_path / "s.md").read_text()

    (shape,) = json.loads(baseline.read_bytes())["shapes"]
    rows, programs, partial = 3 * 4, 3 * 4 * 2, 4 * (64 + 1)
    splits = rows * 512 * (2 * 128 + 4) + programs * (128 + 4 + partial)
    assert shape["bytes"] == splits + rows * (2 * partial + 128) + 4 * 2 * rows  # with the zeroing
    assert shape["floor_bytes"] == 3 * 512 * 2 * 2 * 128 + rows * 2 * 128
    assert 1 < shape["flops"] / shape["floor_flops"] < 1.05
    # Each line of the cache counts once, though two heads read it, and so does the scratch.
    table, lengths, scratch = 3 * (512 // 16) * 4, 3 * 4, programs * partial
    distinct = [each["memory_bytes"] for each in shape["by_launch"][:2]]
    assert sum(distinct) == shape["floor_bytes"] + table + lengths + scratch
    for figure in ("launches", "bytes", "cache_line_bytes", "busiest_program_bytes", "flops"):
        assert sum(shape["by_line"][figure].values()) == shape[figure]
    assert shape["registers"] > shape["spill_bytes"] == 0


def test_a_sample_gives_the_counts_of_the_whole(cost):
    """With a window, requests of other lengths do the same work, and are each run."""
    whole = SHAPES.replace("[mine]", "[whole]").replace("1023", "[1023, 2047, 3071]")
    result = cost("--json", shapes=SHAPES + whole)
    sampled, whole = ({**each, "name": 0, "fingerprint": 0} for each in result.json["shapes"])
    assert sampled == whole


def test_a_persistent_kernel_is_counted_whole_as_an_h200_would_get_it(cost, baseline):
    persistent = {
        DEFINED: "@triton.jit\n"
        "def persist(tensors, scratch, out, sizes, scale, n, MERGE: tl.constexpr, "
        "SPLITS: tl.constexpr, D: tl.constexpr):\n"
        "    for item in range(tl.program_id(0), n, tl.num_programs(0)):\n"
        "        attend_split(item, tensors, scratch, out, sizes, scale, MERGE, SPLITS, D)\n\n"
        + DEFINED,
        "    tensors, scratch, out, sizes, scale, MERGE: t": (
            "    item, tensors, scratch, out, sizes, scale, MERGE: t"
        ),
        "tl.program_id(0).to(tl.int64), tl.program_id(1), tl.program_id(2)": (
            "(item // SPLITS // heads).to(tl.int64), item // SPLITS % heads, item % SPLITS"
        ),
        "    attend_split[batch, heads, splits](": (
            "    card = torch.cuda.get_device_properties(0) if q.is_cuda else None\n"
            "    sms = card.multi_processor_count if card else 12\n"
            "    persist[(sms // 12,)]("
        ),
        "sizes, sm_scale, MERGE": "sizes, sm_scale, slots, MERGE",
    }
    (shape,) = cost("--json", edits=persistent).json["shapes"]
    (usual,) = json.loads(baseline.read_bytes())["shapes"]
    assert (shape["programs"], shape["bytes"]) == (11, usual["bytes"])


def test_a_paged_kernel_is_counted_and_anything_but_triton_refused(cost_command, tmp_path):
    (tmp_path / "shapes.toml").write_text("[mine]\ncontext = 300\npage_size = 16\nbatch = 2")
    paged = (
        "def paged(q, *tensors, k_scale, v_scale, **options):\n"
        "    return attend(q[:, 0], *tensors, None, **options)[:, None]\n\n"
    )
    write_kernel(tmp_path, {"attend.supports": paged + "attend.supports"})
    result = cost_command("--paged-kernel=mine.py:paged", "--shapes=shapes.toml", "--json")
    (shape,) = result.json["shapes"]
    assert 8 < shape["bytes"] / shape["floor_bytes"] * 1.1 < 10  # each of 8 heads reads the cache
    in_torch = f"--paged-kernel={ROOT}/examples/torch_attention.py:sdpa"
    cost_command(in_torch, "--shapes=shapes.toml").assert_refused("launches no Triton kernel")


def test_what_a_gpu_would_not_launch_each_time_is_not_counted(cost):
    """An autotune config that is too large, and a launch that only the first call makes."""
    configs = "[triton.Config({'N': 64}, num_stages=n) for n in (40, 2)]"
    square = (
        f"@triton.autotune({configs}, key=[])\n@triton.jit\n"
        "def square(x, out, turns, N: tl.constexpr):\n"
        "    at = tl.arange(0, N)[:, None] * N + tl.arange(0, N)\n"
        "    total = tl.zeros([N, N], tl.float32)\n"
        "    for turn in range(turns):\n"
        "        tile = tl.load(x + at + turn * N * N)\n"
        "        total = tl.dot(tile, tl.trans(tile), total)\n"
        "    tl.store(out + at, total)\n\n"
        "X, OUT, SEEN = torch.ones(2, 64, 64).half(), torch.ones(64, 64), set()\n\n"
    )
    launches = (
        "    for _ in range(1 + (len(q) not in SEEN)):\n"
        "        square[(1,)](X, OUT, 2)\n"
        "    SEEN.add(len(q))\n"
    )
    edits = {
        "def attend(q,": square + "def attend(q,",
        "    return out": launches + "    return out",
    }
    result = cost("--json", edits=edits)
    launched = result.json["shapes"][0]["launched"]
    assert launched == ["attend_split", "merge_rows", "square", "torch.zeros"]
    assert "num_stages=2" in result.json["notes"][0]


def test_a_load_that_the_compiler_drops_is_not_counted(cost, baseline):
    (saved,) = json.loads(baseline.read_bytes())["shapes"]
    unused = "unused = tl.load(\n v_cache + at,\n mask=wanted,\n )"
    repeated = LOAD_KEYS  # which the compiler merges with the first
    added = "\n        ".join([LOAD_KEYS, unused, repeated])
    (counted,) = cost("--json", edits={LOAD_KEYS: added}).json["shapes"]
    for figure in ("bytes", "cache_line_bytes", "busiest_program_bytes"):
        assert counted[figure] == saved[figure], figure


RETURNS_EARLY = """
import torch, triton, triton.language as tl

@triton.jit
def copy(x, y, out, n):
    at = tl.arange(0, 64)
    if n > 9:
        return
    if n > 5:
        tl.store(out + at, tl.load(x + at))
        return
    tl.store(out + at, tl.load(y + at))

@triton.jit
def double(y, out, n):
    at = tl.arange(0, 64)
    if n > 9:
        return
    unused = tl.load(out + at)
    tl.store(out + at, 2 * tl.load(y + at))

def op(x, y, kernel):
    out = torch.empty_like(y)
    copy[(1,)](x, y, out, 0) if kernel == "copy" else double[(1,)](y, out, 0)
    return out

op.supports = {
    "sizes": {"kernel": ["copy", "double"]},
    "inputs": lambda kernel: {"x": torch.randn(64), "y": torch.randn(64), "kernel": kernel},
    "reference": lambda x, y, kernel: y * (1 if kernel == "copy" else 2),
}
"""


@pytest.mark.parametrize("folder", ["plain", "José"])
def test_an_early_return_hides_no_load_that_runs(cost_command, tmp_path, folder):
    (tmp_path / folder).mkdir()
    (tmp_path / folder / "mine.py").write_text(RETURNS_EARLY)
    (tmp_path / "shapes.toml").write_text("[a]\nkernel = 'copy'\n[b]\nkernel = 'double'")
    result = cost_command(f"--op={folder}/mine.py:op", "--shapes=shapes.toml", "--json")
    assert [shape["bytes"] for shape in result.json["shapes"]] == [2 * 64 * 4] * 2


def test_a_graph_spares_the_host_and_the_named_gpu_is_compiled_for(cost):
    in_a_graph = (
        "GRAPHS = {}\n\n"
        "def replayed(q, *tensors, **options):\n"
        "    if q not in GRAPHS:\n"
        "        graph = torch.cuda.CUDAGraph()\n"
        "        with torch.cuda.graph(graph):\n"
        "            GRAPHS[q] = graph, eager(q, *tensors, **options)\n"
        "    graph, out = GRAPHS[q]\n"
        "    graph.replay()\n"
        "    return out\n\n"
        "eager, attend = attend, replayed\n"
    )
    only_on_ampere = (
        "    tl.static_assert(tl.target_info.cuda_capability_geq(8) or INTERPRETED)\n"
        "    tl.static_assert(not tl.target_info.cuda_capability_geq(9) or INTERPRETED)\n"
    )
    edits = {
        "attend.supports": in_a_graph + "attend.supports",
        DEFINED: "INTERPRETED = tl.constexpr(triton.knobs.runtime.interpret)\n" + DEFINED,
        "    first = tl.max": only_on_ampere + "    first = tl.max",
    }
    result = cost("--json", "--gpu=a100", edits=edits)
    assert result.json["failures"] == []
    (shape,) = result.json["shapes"]
    assert [each["is_replayed"] for each in shape["by_launch"]] == [True, True]
    assert shape["estimated_seconds"] == shape["estimated_gpu_seconds"]
    assert shape["roofline_seconds"] == pytest.approx(shape["floor_bytes"] / 2039e9, rel=0.03)


# These two come last among those that count, since they end a worker, which is slow to start again.
def test_a_call_may_take_as_long_as_the_timeout_says(cost):
    result = cost("--timeout=2", "--json", edits={"    return out": "    while True: pass"})
    assert "did not return in 2 s (see --timeout)" in result.json["failures"][0]["reason"]


@pytest.mark.parametrize(
    ("edits", "reason"),
    [
        ({"length - window, 0": "length - window + 8, 0"}, "the output is off by"),
        (
            {"table + request * table_width": "table + (tl.num_programs(0) - 1) * table_width"},
            "the output is off by",
        ),
        (
            {"def attend(q,": "import os\nattend = lambda *_, **__: os._exit(0)\ndef unused(q,"},
            "ended",
        ),
    ],
    ids=["drops tokens", "right for the sampled request alone", "exits"],
)
def test_a_wrong_kernel_is_not_counted(cost, tmp_path, edits, reason):
    result = cost("--json", "--save=cost.json", edits=edits)
    assert (result.status, result.json["shapes"]) == (1, [])
    assert reason in result.json["failures"][0]["reason"]
    assert not (tmp_path / "cost.json").exists()


def test_the_committed_counts_meet_the_kernels_targets():
    """`make cost` holds the kernel to this file."""
    shapes = json.loads((ROOT / "gpu_tests/baselines/cost.json").read_bytes())["shapes"]
    assert len(shapes) == 12
    for shape in shapes:
        layer, step, batch = shape["name"].split("-")
        assert (shape["launches"], shape["spill_bytes"]) == (2, 0)
        if batch != "b1":
            assert shape["bytes"] <= (1.5 if layer == "sliding" else 1.2) * shape["floor_bytes"]
            assert shape["busy_multiprocessors"] >= 128
        if batch != "b1" and (layer, step) == ("full", "decode"):
            assert shape["cache_line_bytes"] <= 1.2 * shape["floor_bytes"]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "has no shapes"),
        ("batch = 2", "'batch' is no shape"),
        ("[[shapes]]\ncontext = 2", "a table under its own name"),
        ("[llama-3.1]\ncontext = 2", "needs quotes"),
        ("[a]\nbatch = 2", "needs a context"),
        ("[a]\ncontext = 2\nheaddim = 64", "did you mean head_dim"),
        ("[a]\ncontext = [2, 3]\nbatch = 3", "lists 2 requests"),
        ("[a]\ncontext = []", "batch must be"),
        ("[a]\ncontext = '8k'", "context must be a whole number"),
        ("[a]\ncontext = 2\nnum_kv_heads = 3", "must divide"),
        ("[a]\ncontext = 2\ncache = 'bf16'", "cache is only for"),
        ("[a]\ncontext = 2\nq_len = [1, 2]", "different q_len is only for"),
    ],
)
def test_a_mistake_in_the_shapes_is_named(tmp_path, text, message):
    (tmp_path / "shapes.toml").write_text(text)
    with pytest.raises(ValueError, match=message):
        KernelSubject.read_shapes(tmp_path / "shapes.toml")

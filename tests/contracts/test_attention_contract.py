"""`--attention`: what a kernel declares, what it is then given, and what the report says."""

import json
import re
from pathlib import Path

import pytest
import torch

from roofproof.properties.strategies.problems import paged, random_contents
from roofproof.properties.strategies.ragged import Workload
from roofproof.spec.attention.problem import LAYOUTS, as_bits
from roofproof.spec.attention.reference import attention
from roofproof.spec.attention.storage import load_problem, save_problem
from roofproof.spec.attention.supports import FEATURES
from roofproof.spec.errors import BadInputError
from roofproof.testing import supports
from tests.faults.attention import BOUND, plain
from tests.faults.trying import outcomes

PLAIN = (Path(__file__).parents[1] / "faults/plain_attention.py").read_text(encoding="utf-8")
UNDECLARED = """
def bare(q, k_cache, v_cache, page_table, kv_lens, cu_seqlens_q, *, sm_scale):
    off = {"window": 0, "softcap": 0, "alibi_slopes": None, "sinks": None}
    tensors = q, k_cache, v_cache, page_table, kv_lens, cu_seqlens_q
    return attend(*tensors, sm_scale=sm_scale, **off)[0]
"""


@pytest.fixture
def mine(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return lambda more="", source=PLAIN: Path("mine.py").write_text(source + UNDECLARED + more)


@pytest.mark.parametrize(
    ("declared", "words"),
    [
        ({"feature": ["window"]}, "did you mean features"),
        ({"features": ["windows"]}, "window"),
        ({"features": "window"}, "must be a list"),
        ({"cache": ["fp8"]}, "e4m3"),
        ({"cache": []}, "at least one"),
        ({"head_dims": [(64, 64, 64)]}, "pairs"),
        ({"head_dims": [0]}, "head_dims"),
        ({"page_sizes": [1.5]}, "page_sizes"),
        ({"max_q_len": 0}, "max_q_len"),
        ({"rounds": ["q"]}, "must be a dict"),
        ({"rounds": {"query": "e4m3"}}, "part in rounds"),
        ({"unused_rows": "zeros"}, "zero"),
        ({"features": ["latent"], "head_dims": [(64, 128)]}, "latent needs"),
    ],
)
def test_a_wrong_declaration_is_refused(declared, words):
    with pytest.raises(BadInputError, match=words):
        supports(**declared)


@pytest.mark.parametrize(
    ("attribute", "declared", "words"),
    [
        ("supports", {"features": ["sink"]}, "sinks"),
        ("supports", {"features": ["window"]}, "window=..."),
        ("supports", [], "dict"),
        ("support", {}, "did you mean supports"),
    ],
)
def test_a_wrong_attribute_is_refused_before_any_law(attribute, declared, words):
    def bare(q, k_cache, v_cache, page_table, kv_lens, cu_seqlens_q, *, sm_scale):
        raise AssertionError("it must not be called")

    setattr(bare, attribute, declared)
    with pytest.raises(BadInputError, match=f"^subject: .*{re.escape(words)}"):
        next(outcomes("attention", bare, laws=[BOUND]))


def test_check_exits_2_on_a_wrong_declaration(shell, mine):
    mine("bare.supports = {'features': ['sink']}")
    shell("check", "--attention", "mine.py:bare", "--jobs=1").assert_refused("mine:bare", "sinks")


def given_to(declared, law=BOUND):
    calls, sound = [], plain()

    def kernel(*tensors, **options):
        calls.append((*tensors, options))
        off = {"window": 0, "softcap": 0, "alibi_slopes": None, "sinks": None}
        out, lse = sound(*tensors, **off | options)
        return (out, lse) if "lse" in declared.get("features", ()) else out

    (outcome,) = outcomes("attention", supports(**declared)(kernel), laws=[law])
    assert outcome.status == "passed"
    return calls


def test_with_no_declaration_a_kernel_gets_the_plain_case_past_every_tile():
    calls = given_to({})
    for q, k, v, table, lengths, starts, options in calls:
        assert [*options] == ["sm_scale"]
        assert {q.dtype, k.dtype, v.dtype} == {torch.bfloat16}
        assert {table.dtype, lengths.dtype, starts.dtype} == {torch.int32}
        assert (k.shape[1], k.is_contiguous(), bool(lengths.all())) == (16, True, True)
    assert {call[0].shape[-1] for call in calls} == {64, 128}
    sizes = [(starts.diff().max(), lens.max(), len(lens)) for *_, lens, starts, _ in calls]
    for dimension in zip(*sizes, strict=True):
        assert any(size > 256 and size % 16 for size in dimension)
    assert any(k.shape[2] > 1 and q.shape[1] > 32 * k.shape[2] for q, k, *_ in calls)


def test_only_what_is_declared_is_drawn():
    declared = {"cache": ["e5m2"], "head_dims": [(96, 32)], "page_sizes": [5], "max_q_len": 2}
    for q, k, v, _, _, starts, options in given_to(declared | {"features": ["softcap"]}):
        assert {*options} == {"sm_scale", "k_scale", "v_scale", "softcap"}
        assert (k.dtype, k.shape[1], q.shape[2], v.shape[3]) == (torch.float8_e5m2, 5, 96, 32)
        assert starts.diff().max() <= 2


def test_the_report_names_what_went_untested(cli, mine):
    mine()
    result = cli("check", "--attention", "mine.py:bare", "-v", "--strict")
    assert result.status == 0, result.out
    (note,) = (line for line in result.out.splitlines() if "Untested" in line)
    assert all(name in note for name in (*FEATURES, "e4m3 cache"))
    assert "it launches no Triton kernel" in result.out


def test_a_failure_is_shrunk_saved_replayed_and_can_be_excused(cli, mine):
    mine(source=PLAIN.replace("sinks is not None", "sinks is not None and not window"))
    check = ("check", "--attention", "mine.py:attend", "--law", BOUND)
    (law,) = cli(*check, "--json").json["laws"]
    workload = Workload(**law["counterexample"]["workload"])
    assert {*workload.needs()} == {"window", "sinks", "bf16 cache", "head size 64", "pages of 16"}
    problem = load_problem(law["saved"])
    assert (problem.kv_lens.tolist(), problem.window) == (workload.lengths, workload.window)
    (again,) = cli(*check, "--seed", 5, "--json").json["laws"]
    assert (again["status"], again["examples"]) == ("failed", 1)
    Path("known.toml").write_text(f'[{BOUND}]\nreason = "Unused."\nwhen = "sinks and window > 0"')
    (excused,) = cli(*check, "--known-failures", "known.toml", "--json").json["laws"]
    assert (excused["status"], excused["held"] > 20) == ("known", True)


def test_write_known_makes_the_check_pass(cli, mine):
    mine(source=PLAIN.replace("sinks is not None", "False"))
    check = ("check", "--attention", "mine.py:attend", "--law", "needle_returns_its_value")
    cli(*check, "--write-known", "known.toml")
    assert "sinks" in Path("known.toml").read_text().partition("when = ")[2]
    assert cli(*check, "--known-failures", "known.toml").status == 0


def test_law_tests_takes_it(shell, mine):
    mine(source=PLAIN.replace("position <= own", "position < own"))
    laws = ["census_counts_every_token_once", "inputs_are_untouched"]
    Path("test_mine.py").write_text(
        "import mine\nfrom roofproof.testing import law_tests\n"
        f"test_it = law_tests(attention=mine.attend, laws={json.dumps(laws)})\n"
    )
    assert "1 failed, 1 passed" in shell("-q", "test_mine.py", module="pytest").out


@pytest.mark.parametrize("layout", LAYOUTS)
def test_a_saved_problem_opens_whole(tmp_path, layout):
    options = {"layout": layout, "cache": "e4m3", "window": 9, "softcap": 2.0, "sinks": True}
    problem = paged(random_contents(Workload([2, 1], [20, 0], 1, 3, 96, **options)), "nan")
    save_problem(problem, tmp_path / "problem.safetensors")
    for old, new in zip(problem, load_problem(tmp_path / "problem.safetensors"), strict=True):
        if isinstance(old, torch.Tensor):
            assert (new.dtype, new.stride()) == (old.dtype, old.stride())
            assert as_bits(new).equal(as_bits(old))
        else:
            assert new == old


def test_a_problem_in_format_1_still_opens():
    problem = load_problem(Path(__file__).parents[1] / "stored/problem.safetensors")
    assert (problem.kv_lens.tolist(), problem.window, problem.layout) == ([5], 3, "heads_first")
    assert attention(problem).out.isfinite().all()

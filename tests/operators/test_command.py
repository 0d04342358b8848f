"""`--op` as a user meets it: verdicts, bad input, known failures, pytest, `cost` and `bench`."""

import json
import tomllib

import pytest

from roofproof.testing import supports
from tests.faults.operators import BOUNDS, COMPILES, OFFSETS, STATE, VALUES

SUBJECT = """
import torch
import triton
import triton.language as tl
from roofproof.testing import require

@triton.jit
def kernel(x, out, n, BLOCK: tl.constexpr):
    at = tl.arange(0, BLOCK)
    tl.store(out + at, 2 * tl.load(x + at, at < n), at < n)

def op(x):
    out = torch.empty_like(x)
    kernel[(1,)](x, out, len(x), BLOCK=triton.next_power_of_2(len(x)))
    return out

def inputs(n):
    return {"x": torch.randn(n, device="cuda")}

op.supports = {"inputs": inputs, "sizes": {"n": range(1, 65)}, "reference": lambda x: 2 * x}
"""


@pytest.fixture
def run(command, tmp_path):
    def run(*arguments, old="", new="", then=""):
        assert old in SUBJECT
        (tmp_path / "mine.py").write_text(SUBJECT.replace(old, new) + then)
        name, *others = arguments
        return command(name, "--op", "mine.py:op", *others)

    return run


def test_a_verdict_says_whether_values_were_judged(run):
    laws = "--law", VALUES, "--law", STATE, "--jobs=1"
    result = run("check", *laws)
    assert result.status == 0
    assert "VERIFIED mine:op" in result.out
    assert "against: the operator's reference" in result.out
    assert "largest judged: n 64" in result.out
    result = run("check", *laws[2:], then="del op.supports['reference']")
    assert result.status == 0
    assert "CONSISTENT mine:op" in result.out
    assert "The values of mine:op were not judged" in result.out


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ("op.supports['inputs'] = lambda n: 1 / 0", "`inputs` raised ZeroDivisionError"),
        pytest.param(
            "op.supports['inputs'] = lambda m: {}",
            "inputs is called with the sizes (n=...)",
            marks=pytest.mark.nightly,
        ),
        pytest.param(
            "op.supports['inputs'] = lambda n: [1]", "must return a dict", marks=pytest.mark.nightly
        ),
        ("op.supports['inputs'] = lambda n: {'y': 1}", "mine:op is called with what `inputs`"),
        ("op.supports['reference'] = lambda x: 2 * x + 0 * x[40]", "reference raised IndexError"),
        pytest.param(
            "op.supports['reference'] = lambda x: None",
            "the reference returns no tensor",
            marks=pytest.mark.nightly,
        ),
        ("op.supports['writes'] = ['z']", "`writes` names 'z'"),
        ("op.suports = op.supports; del op.supports", "did you mean supports?"),
    ],
)
def test_a_users_mistake_is_bad_input_and_no_verdict(run, change, words):
    result = run("check", "--law", VALUES, "--jobs=1", then=change)
    assert (result.status, result.out) == (2, "")
    assert words in result.err


@pytest.mark.parametrize(
    ("keys", "words"),
    [
        ({"sizes": {"n": range(0)}}, "which is empty"),
        ({"sizes": {"n": 5}}, "must be a range or a list"),
        ({"sizes": {"n": [1]}, "writes": "x"}, "writes must be a list of names"),
        ({"sizes": {"n": [1]}, "features": ["strides"]}, "did you mean strided?"),
        ({"sizes": {"n": [1]}, "refrence": abs}, "did you mean reference?"),
    ],
)
def test_the_decorator_refuses_a_wrong_declaration(keys, words):
    with pytest.raises(ValueError, match=words):
        supports(inputs=lambda n: {}, **keys)


def test_a_choice_or_a_reference_that_is_never_judged_is_a_gap(run):
    then = """
def inputs(n, mode):
    require(mode != "b", "not b")
    return {"x": torch.randn(n, device="cuda")}
op.supports = {"inputs": inputs, "sizes": {"n": [3], "mode": ["a", "b"]}}
op.supports["reference"] = lambda x: x * torch.nan
"""
    result = run("check", "--json", then=then)
    assert result.status == 1
    assert sorted(gap["name"] for gap in result.json["gaps"]) == ["mode = b", "reference"]


def test_a_failure_is_saved_replayed_and_excused_within_its_scope(run, tmp_path):
    unmasked = {"old": "at < n), at < n)", "new": "at < n))"}
    check = "check", "--law", BOUNDS, "--jobs=1"
    (law,) = run(*check, "--json", **unmasked).json["laws"]
    assert law["reason"].startswith("mine.py:10: program (0, 0, 0) writes element 3 of `out`")
    saved = json.loads((tmp_path / law["saved"]).read_bytes())
    assert saved["arguments"] == {"sizes": {"n": 3}, "seed": 0, "upstream": "dense"}
    assert "saved by an earlier run" in run(*check, "--seed=9", **unmasked).out

    assert run(*check, "--write-known=known.toml", **unmasked).status == 0
    (entry,) = tomllib.loads((tmp_path / "known.toml").read_text(encoding="utf-8"))[BOUNDS]
    assert entry["when"] == "gcd(n, 2**40) < n"
    excusing = *check, "--known-failures=known.toml", "--seed=4"
    assert run(*excusing, **unmasked).status == 0
    assert run(*excusing, old="(x + at,", new="(x + at + 1,").status == 1


def test_law_tests_takes_an_operator(shell, tmp_path):
    (tmp_path / "mine.py").write_text(SUBJECT.replace("2 * tl.load", "3 * tl.load"))
    (tmp_path / "test_mine.py").write_text(
        "from roofproof.testing import law_tests\nimport mine\n"
        f"test_op = law_tests(op=mine.op, laws={[VALUES, OFFSETS, COMPILES]})"
    )
    assert "1 failed, 2 passed" in shell("-q", module="pytest").out


def test_cost_counts_against_the_floor_and_judges_the_output(run, tmp_path):
    (tmp_path / "shapes.toml").write_text("[some]\nn = 40\n[too-many]\nn = 65")
    report = run("cost", "--shapes=shapes.toml", "--json").json
    (shape,) = report["shapes"]
    assert (shape["bytes"], shape["floor_bytes"]) == (320, 320)
    assert "too-many was skipped: it does not declare n = 65." in report["notes"]
    wrong = run("cost", old="2 * tl.load", new="3 * tl.load")
    assert wrong.status == 1
    assert "FAILED default: the output is off by 50%" in wrong.out


def test_bench_judges_an_operator_that_works_in_place(run, tmp_path):
    (tmp_path / "shapes.toml").write_text("[some]\nn = 40")
    in_place = {
        "old": "torch.empty_like(x)",
        "new": "x",
        "then": "op.supports |= {'writes': ['x'], 'reference': lambda x: x.mul_(2)}",
    }
    bench = "bench", "--device=cpu", "--shapes=shapes.toml"
    assert run(*bench, **in_place).status == 0
    in_place["then"] = in_place["then"].replace("mul_(2)", "mul_(3)")
    assert run(*bench, **in_place).status == 1


def test_check_also_tries_the_users_shapes(run, tmp_path):
    (tmp_path / "shapes.toml").write_text("[mine]\nn = 777")
    then = "op.supports['sizes'] = {'n': range(1, 1000)}"
    check = "check", "--law", VALUES, "--shapes=shapes.toml", "--json"
    (law,) = run(*check, old="return out", new="return out + (len(x) == 777)", then=then).json[
        "laws"
    ]
    assert law["counterexample"]["sizes"] == {"n": 777}
    assert [gap["name"] for gap in run(*check).json["gaps"]] == ["mine"]

"""What `cost` makes of counts: its rule, its files and the lines it names. Nothing is counted."""

import json
import shutil
from pathlib import Path

import pytest

from roofproof.commands import cost as cost_command
from roofproof.spec.cards import find_card
from roofproof.tracking.counting.roofline import roofline
from roofproof.tracking.counting.rule import Change, Tolerance, judge
from roofproof.tracking.counting.run import Costs
from roofproof.tracking.counting.sources import LineCount, by_text, lines_behind
from roofproof.tracking.counting.work import LaunchWork

STORED = Path(__file__).parents[1] / "stored"
LOAD = "k = tl.load(keys + at)"


def shape(name="mine", sizes="small", *, megabytes=400, gigaflops=1, torch_launches=0, **others):
    """One launch that fills an H200 for about 150 us, and is bound by its memory."""
    size, flops = int(megabytes * 10**6), int(gigaflops * 10**9)
    kernel = LaunchWork(False, size, 1056, 4, 50, size, 0, {"16": flops})
    launches = [kernel, *[LaunchWork(False, 4)] * torch_launches]
    return {
        "name": name,
        "fingerprint": sizes,
        "launches": len(launches),
        "launched": ["kernel", *["torch.zeros"] * torch_launches],
        "programs": 1056,
        "busy_multiprocessors": 132,
        **dict.fromkeys(["bytes", "cache_line_bytes"], size),
        "busiest_program_bytes": size // 1056,
        "flops": flops,
        "floor_bytes": 10**8,
        "floor_flops": 10**9,
        "registers": 128,
        "spill_bytes": 0,
        "shared_bytes": 2**15,
        "by_launch": [each._asdict() for each in launches],
        "by_line": {"bytes": {LOAD: size}},
        **others,
    }


@pytest.fixture
def cost(cli, tmp_path, monkeypatch):
    """Runs the command as if it had counted these shapes. cost.json starts with `shape()`."""
    monkeypatch.chdir(tmp_path)

    def run(options, *shapes, skips=None, failures=None):
        lines = {
            each["name"]: [LineCount("bytes", str(tmp_path / "mine.py"), 7, LOAD, each["bytes"])]
            for each in shapes
        }
        costs = Costs(list(shapes), failures or {}, skips or {}, [], lines)
        monkeypatch.setattr(cost_command, "_counted", lambda _: costs)
        return cli("cost", *options.split())

    assert run("--save cost.json", shape()).status == 0
    return run


def saved():
    return json.loads(Path("cost.json").read_bytes())["shapes"]


@pytest.mark.parametrize(
    ("old", "new", "regresses", "regresses_if_strict"),
    [
        ({}, {"torch_launches": 1}, True, True),
        ({}, {"torch_launches": 1, "registers": 64, "shared_bytes": 0}, True, True),
        ({}, {"megabytes": 406}, True, True),
        ({}, {"megabytes": 403}, False, False),
        ({}, {"registers": 160}, False, True),
        ({}, {"gigaflops": 2, "megabytes": 390}, False, True),
        ({}, {"spill_bytes": 48, "megabytes": 390}, True, True),
        ({}, {"gigaflops": 0.5, "megabytes": 440}, False, True),
        ({}, {"gigaflops": 0.5, "megabytes": 480}, True, True),
        ({}, {"gigaflops": 200, "megabytes": 390}, True, True),
        ({"megabytes": 20, "torch_launches": 3}, {"megabytes": 80}, True, True),
    ],
    ids=[
        "a needless launch",
        "which fewer registers do not pay for",
        "a little waste",
        "within the threshold",
        "more registers",
        "idle arithmetic for fewer bytes",
        "spills for fewer bytes",
        "a poor trade",
        "a bad trade",
        "so much arithmetic that it binds",
        "a slower kernel behind fewer launches",
    ],
)
def test_waste_fails_and_a_trade_is_weighed(old, new, regresses, regresses_if_strict):
    verdicts = [
        judge(shape(**old), shape(**new), "h200", Tolerance(is_strict=is_strict)).has_regressed
        for is_strict in (False, True)
    ]
    assert verdicts == [regresses, regresses_if_strict]


def test_registers_fail_once_too_few_programs_fit_to_hide_their_waits():
    roomy, crowded = shape(), shape(registers=255)
    roomy["by_launch"][0] |= {"most_accesses": 400}
    crowded["by_launch"][0] |= {"most_accesses": 400, "resident_programs": 2}
    assert judge(roomy, crowded, "h200", Tolerance()).has_regressed


@pytest.mark.parametrize(
    "options",
    ["--save cost.json", "--compare cost.json", "--compare cost.json --save ./cost.json"],
)
@pytest.mark.parametrize(
    ("shapes", "skips", "printed"),
    [
        ([shape(megabytes=2000)], {}, "mine.py:7: +1,600,000,000: " + LOAD),
        ([shape("renamed", megabytes=2000)], {}, "REGRESSED renamed: bytes"),
        ([shape("renamed", "large", megabytes=2000)], {}, "no shape of its sizes"),
        ([shape("mine", "large", megabytes=2000)], {}, "it had other sizes"),
        ([shape("mine", "large"), shape("other", megabytes=2000)], {}, "REGRESSED other"),
        ([shape("other", "large")], {"mine": "it declines"}, "now it declines"),
    ],
    ids=["slower", "renamed", "renamed and resized", "resized", "its name reused", "declined"],
)
def test_only_an_acceptance_lets_a_worse_run_pass(cost, options, shapes, skips, printed):
    refused = cost(options, *shapes, skips=skips)
    assert (refused.status, saved()) == (1, [shape()])
    assert printed in refused.out
    assert "--accept" in refused.out
    assert cost(f"{options} --accept", *shapes, skips=skips).status == 0
    assert saved() == shapes


def test_the_file_that_is_replaced_is_guarded_whichever_is_compared(cost):
    slow = shape(megabytes=2000)
    assert cost("--save slow.json", slow).status == 0
    assert (cost("--compare slow.json --save cost.json", slow).status, saved()) == (1, [shape()])
    assert cost("--compare cost.json --save new.json", slow).status == 1
    assert Path("new.json").read_bytes() == Path("slow.json").read_bytes()


@pytest.mark.parametrize(
    ("old", "new", "why"),
    [
        ('"h200"', '"b200"', "was counted with --gpu b200"),
        ('"format": 1', '"format": 2', "has format 2"),
        ('"launches": 1', '<<<<<<< HEAD\n"launches": 1', "is not JSON"),
        ('"launches": 1', '"launches": "1"', "launches must be"),
        ('"shapes": [', '"shapes": [], "others": [', "it has no shapes"),
        ('"by_launch": [', '"by_launch": [], "others": [', "each of the launches"),
        ('"most_accesses": 50', '"most_accesses": NaN', "most_accesses must be"),
        ('"16":', '"0":', "width must be"),
        ('"by_line": {', '"by_line": {"flops": 3,', "is not as"),
    ],
)
def test_a_file_that_cannot_be_compared_is_kept(cost, old, new, why):
    file = Path("cost.json")
    text = file.read_text().replace(old, new)
    file.write_text(text)
    cost("--compare cost.json", shape()).assert_refused(why)
    refused = cost("--save cost.json", shape())
    assert (refused.status, file.read_text()) == (1, text)
    assert why in refused.out
    assert (cost("--save cost.json --accept", shape()).status, saved()) == (0, [shape()])


def test_a_wrong_kernel_cannot_be_accepted(cost):
    result = cost("--save cost.json --accept", failures={"mine": "the output is off"})
    assert (result.status, saved()) == (1, [shape()])
    cost("--accept", shape()).assert_refused("--accept needs")


def test_gains_and_new_shapes_are_saved(cost):
    shapes = [shape("new", "large"), shape("renamed", megabytes=200)]
    assert (cost("--save cost.json", *shapes).status, saved()) == (0, shapes)


@pytest.mark.parametrize(
    "steps",
    [
        [{"megabytes": 403}, {"megabytes": 406}],
        [{"megabytes": 440, "gigaflops": 0.9}, {"megabytes": 484, "gigaflops": 0.8}],
    ],
    ids=["waste", "trades"],
)
def test_small_losses_add_up_however_often_they_are_saved(cost, steps):
    statuses = [cost("--save cost.json", shape(**each)).status for each in steps]
    assert (statuses, saved()) == ([0, 1], [shape()])


def test_a_trade_is_shown_and_the_options_decide_it(cost):
    trade = shape(megabytes=440, gigaflops=0.5)
    result = cost("--compare cost.json", trade)
    assert (result.status, "TOLERATED mine: bytes went from" in result.out) == (0, True)
    assert cost("--compare cost.json --strict", trade).status == 1
    assert cost("--compare cost.json --threshold 30%", shape(megabytes=500)).status == 0


def test_a_file_of_totals_alone_fails_any_worse_count(cost):
    shutil.copy(STORED / "cost.json", "cost.json")
    (old,) = saved()
    trade = shape(**{**old, "name": "mine", "bytes": old["bytes"] * 2, "flops": 1})
    result = cost("--compare cost.json --json", trade)
    assert [(each["figure"], each["lines"]) for each in result.json["regressions"]] == [
        ("bytes", [])
    ]
    assert any("has only totals" in note for note in result.json["notes"])
    assert (cost("--save cost.json", shape(**old)).status, saved()) == (0, [shape(**old)])


@pytest.mark.parametrize(
    ("now", "named"),
    [
        ([(30, LOAD, 200), (31, "v = tl.load(values + at)", 100)], [(30, 100, 200)]),
        (
            [(1, "key = tl.load(keys + at)", 100), (2, "v = tl.load(values + at, m)", 150)],
            [(2, 100, 150)],
        ),
        (
            [(1, "tile = descriptor.load([row, 0])", 100), (2, "v = tl.load(values + at)", 150)],
            [(2, 100, 150)],
        ),
        (
            [(1, LOAD, 100), (2, "v = tl.load(values + at)", 100), (3, "tl.store(out, k)", 9)],
            [(3, 0, 9)],
        ),
        (
            [(1, LOAD, 100), (2, "v = tl.load(values + at)", 100), (3, LOAD, 100)],
            [(1, 100, 200), (3, 100, 200)],
        ),
    ],
    ids=["moved", "edited", "rewritten", "added", "repeated"],
)
def test_the_lines_that_grew_are_named(now, named):
    before = {"bytes": {LOAD: 100, "v = tl.load(values + at)": 100}}
    lines = [LineCount("bytes", "moved.py", *each) for each in now]
    change = Change("bytes", 200, sum(by_text(lines)["bytes"].values()))
    grown = lines_behind(change, before, lines)
    assert [(each.line, each.before, each.after) for each in grown] == named


@pytest.mark.parametrize(
    ("bits", "seconds", "bound"),
    [("8", 1e-3, "memory"), ("16", 1.5e-3, "compute"), ("32", 3e-3, "compute")],
)
def test_the_roofline_takes_the_peak_of_the_products_width(bits, seconds, bound):
    """Neither repeated reads nor torch's operations are in it."""
    kernel = LaunchWork(False, 4_800_000_000, 132, 1, 1, 10**11, 0, {bits: 1_483_500_000_000})
    least = roofline([kernel, LaunchWork(False, 10**10)], find_card("h200"))
    assert least == (pytest.approx(seconds), bound)


def test_more_registers_alone_pass_but_are_not_saved(cost):
    more = shape(registers=shape()["registers"] + 8)
    assert (cost("--save cost.json", more).status, saved()) == (0, [shape()])

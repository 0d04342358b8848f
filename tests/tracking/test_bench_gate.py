"""What `bench` lets through, and what becomes the baseline. The kernel's times are scripted."""

import itertools

import pytest

from roofproof.harness.errors import DeclinedError
from roofproof.tracking.history.storage import SavedRuns
from roofproof.tracking.timing import bench as timing
from roofproof.tracking.timing.benchmark import Benchmark
from roofproof.tracking.timing.kernels import saved_fingerprint
from roofproof.tracking.timing.machine import Ceilings

ROUNDS = 8
KERNEL = "--kernel=roofproof.spec.attention.reference:reference"
GATE = "--compare=main", "--save=main"
BOTH = {"a": 600, "b": 50}


class Scripted(Benchmark):
    test, rounds = "test_scripted", ROUNDS

    def __init__(self, group, name, times, **figures):
        self.group, self.name, self._times, self._figures = group, name, times, figures

    def run_round(self):
        if isinstance(seconds := next(self._times), BaseException):
            raise seconds
        return seconds

    def figures(self):
        of_a_shape = {"peers": {}, "peers_left_out": {}, "share_of_copy_bandwidth": 0.5}
        return {"floor_seconds": 0.1, **of_a_shape, **self._figures}


class ThisProcess:
    def call(self, _, function, *arguments):
        return function(*arguments)


@pytest.fixture
def bench(bench_in, tmp_path, monkeypatch):
    """`contexts` are the shapes. `times` are the rounds of some, in turn; any other takes 1 s."""
    machine = {"device": "card", **Ceilings(1, 1, 0, 1, 1)._asdict()}
    monkeypatch.setattr(timing, "prepare_timing", lambda _: None)
    monkeypatch.setattr(timing, "describe_host", dict)
    monkeypatch.setattr(timing, "describe_machine", lambda *_: machine)

    def run(*options, contexts=BOTH, eager=False, **times):
        rounds = {name: itertools.cycle(each) for name, each in times.items()}

        def scripted(group, name, **figures):
            return Scripted(group, name, rounds.get(name, itertools.repeat(1.0)), **figures)

        def of_a_kernel(kernel, shape, *_):
            fingerprint = saved_fingerprint(kernel, shape)
            return scripted("attention", shape.name, fingerprint=fingerprint, eager=eager)

        of_a_kernel.group = "attention"
        monkeypatch.setattr(timing, "KernelBenchmark", of_a_kernel)
        monkeypatch.setattr(
            "roofproof.tracking.timing.steps.step_benchmark",
            lambda name, _: scripted("steps", name),
        )
        tables = (f"[{name}]\ncontext = {context}\n" for name, context in contexts.items())
        (tmp_path / "shapes.toml").write_text("".join(tables))
        what = [] if "--only=steps" in options else [KERNEL, "--shapes=shapes.toml"]
        return bench_in(ThisProcess(), "--device=cpu", "--json", *what, *options)

    assert run("--save=main").status == 0
    return run


def standings(name="main"):
    return [each.run.standing for each in SavedRuns(".roofproof/benchmarks").history(name)]


def failures(result):
    return {each["name"]: each["reason"] for each in result.json["failures"]}


@pytest.mark.parametrize("options", [GATE, ["--save=main"]], ids=" ".join)
@pytest.mark.parametrize(
    ("change", "reason"),
    [
        ({"contexts": {"b": 50}}, "this run does not"),
        ({"contexts": {"c": 700, "b": 50}}, "this run does not"),
        ({"contexts": {"a": 700, "b": 50}}, "other sizes"),
        ({"contexts": {"a": 700}}, "other sizes"),
        ({"eager": True}, "now without one"),
        ({"a": [DeclinedError("it declines")]}, "now it declines"),
    ],
)
def test_a_shape_leaves_the_baseline_only_when_that_is_accepted(bench, options, change, reason):
    for _ in range(2):  # a retry fails too
        lacking = bench(*options, **change)
        assert lacking.status == 1
        assert reason in failures(lacking)["a"]
    assert bench("--compare=main").status == 0
    assert bench(*options, "--accept", **change).status == 0
    assert bench(*options, **change).status == 0
    assert standings() == ["baseline", "regressed", "regressed", "accepted", "baseline"]


def test_a_renamed_shape_keeps_its_baseline_and_a_new_one_gets_one(bench):
    contexts = {"renamed": 600, "b": 50, "new": 70}
    assert bench(*GATE, contexts=contexts, renamed=[2.0]).json["shapes"][0]["verdict"] == "slower"
    added = bench(*GATE, contexts=contexts)
    assert [each["verdict"] for each in added.json["shapes"]] == ["same", "same", "inconclusive"]
    assert added.status == 0
    assert failures(bench(*GATE)).keys() == {"new"}


def test_only_leaves_the_other_part_of_the_baseline_as_it_is(bench):
    bench("--only=steps", "--compare=main").assert_refused("no shape in common")
    assert bench("--only=steps", "--save=main").status == 0
    assert bench(*GATE).status == 0
    assert bench("--only=steps", *GATE, "--accept").status == 0
    assert failures(bench(*GATE, contexts={"b": 50})).keys() == {"a"}
    assert bench(*GATE, a=[2.0]).status == 1
    skipped = bench("--only=steps", *GATE, prefill=[DeclinedError("it cannot run")])
    assert failures(skipped).keys() == {"prefill"}


def test_an_interrupted_run_drops_no_shape_even_if_it_is_accepted(bench):
    interrupted = bench(*GATE, "--accept", b=[KeyboardInterrupt()])
    assert failures(interrupted).keys() == {"the run"}
    assert standings() == ["baseline", "accepted"]
    assert failures(bench(*GATE, contexts={"a": 600})).keys() == {"b"}


def test_a_slowdown_that_is_only_saved_is_no_baseline(bench):
    slower = bench("--save=main", a=[23.0])
    assert (slower.status, slower.json["shapes"][0]["verdict"]) == (1, "slower")
    assert bench("--compare=main", a=[23.0]).status == 1
    assert bench("--save=main", "--accept", a=[23.0]).status == 0
    assert bench("--compare=main", a=[23.0]).status == 0


def test_a_saved_run_is_held_to_its_own_name_whatever_it_is_compared_with(bench):
    assert bench("--compare=main", "--save=slow", a=[2.0]).status == 1
    assert standings("slow") == ["baseline"]
    assert bench("--compare=slow", "--save=main", a=[2.0]).status == 1
    assert standings() == ["baseline", "regressed"]


def test_a_burst_of_noise_is_settled_by_more_rounds(bench):
    burst = [1.0, 1.6] * (ROUNDS // 2)
    result = bench(*GATE, "--strict", a=burst + [1.0] * 4 * ROUNDS)
    assert (result.status, result.json["shapes"][0]["verdict"]) == (0, "same")
    assert "Timed again, in more rounds: a." in result.json["notes"]
    saved = SavedRuns(".roofproof/benchmarks").runs[-1].path.read_text()
    assert f'"rounds": {4 * ROUNDS}' in saved


def test_a_slowdown_that_stays_in_doubt_fails(bench):
    result = bench(*GATE, a=[1.0, 1.6])
    assert (result.status, result.json["shapes"][0]["verdict"]) == (1, "inconclusive")
    assert "within the spread" in result.json["regressions"][0]["doubt"]
    assert standings() == ["baseline", "regressed"]


def test_noise_with_no_slowdown_is_a_warning(bench):
    noisy = bench("--compare=main", a=[0.8, 1.2])
    assert (noisy.status, noisy.json["shapes"][0]["verdict"]) == (0, "inconclusive")
    assert bench("--compare=main", "--strict", a=[0.8, 1.2]).status == 1


def test_a_shape_that_fails_in_its_further_rounds_has_no_time(bench):
    result = bench(*GATE, a=[*[0.8, 1.2] * (ROUNDS // 2), ValueError("wrong at last")])
    assert (result.status, [each["name"] for each in result.json["shapes"]]) == (1, ["b"])
    assert "wrong at last" in failures(result)["a"]
    assert standings() == ["baseline"]


def test_a_damaged_baseline_is_replaced_only_when_that_is_accepted(bench, tmp_path):
    (file,) = tmp_path.glob("**/0001_main.json")
    file.write_text(file.read_text() + "<<<<<<< HEAD")
    refused = bench("--save=main", a=[2.0])
    assert (refused.status, "is damaged" in refused.err) == (2, True)
    assert bench("--save=main", "--accept", a=[2.0]).status == 0

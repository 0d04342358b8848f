"""The course calculator against the course's own cases and printed numbers."""

import functools
import operator

from roofproof.golden.data import FOLDER, assert_matches
from roofproof.impl import course
from roofproof.impl.course import timeline
from roofproof.properties.harness.declaration import law
from roofproof.spec.files import read_json, read_toml
from roofproof.spec.presets import preset

CASES = read_json(FOLDER / "course_cases.json")
PRINTED = read_toml(FOLDER / "course_printed.toml")
UNITS = {"GB": 1e9, "M": 1e6, "%": 0.01, "FLOP/B": 1}


def context(config, seq_len, degree):
    return {
        "bytes": course.sequence_bytes(config, seq_len, degree),
        "sent_per_layer": {
            "ulysses": course.ulysses_bytes(config, seq_len, degree),
            "ring": course.ring_bytes(config, seq_len, degree),
        },
        "max_ulysses_degree": course.max_ulysses_degree(config),
    }


def latency(config, **given):
    times = course.pass_times(config, **given)
    shares = {name: timeline.axis_percent(times[name]["seconds"]) for name in ("prefill", "decode")}
    return times | {"timeline_percent": shares, "shown": timeline.figures(times)}


CALCULATORS = {
    "context": context,
    "train": course.training_memory,
    "serve": course.serving_memory,
    "latency": latency,
}


def answer(section, model, given):
    config = preset(model)
    return CALCULATORS[section](config, **given) | {
        "parameters": course.parameters(config),
        "cache_per_token": course.kv_cache_bytes(config, 1),
    }


def entries(document):
    return [
        {"section": section, "index": index, **entry}
        for section in CALCULATORS
        for index, entry in enumerate(document[section])
    ]


@law(pinned=entries(CASES))
def test_golden_course_cases(section, index, model, given, want):
    """The course calculator gives what the course's own programs gave."""
    assert_matches(f"course_cases.json: {section}[{index}]", answer(section, model, given), want)


@law(pinned=entries(PRINTED))
def test_golden_course_printed_numbers(section, index, model, given, want):
    """The course calculator gives every number that the course prints."""
    figures = answer(section, model, given)
    for path, printed in want.items():
        got = functools.reduce(operator.getitem, path.split("."), figures)
        digits, _, unit = str(printed).partition(" ")
        if unit:
            got = f"{got / UNITS[unit]:.{len(digits.partition('.')[2])}f} {unit}"
        assert_matches(f"course_printed.toml: {section}[{index}].{path}", got, printed)


@law(pinned=[{"degree": degree} for degree in range(2, 33)])
def test_golden_course_traffic_ratio(degree):
    """For qwen3-8b, Ulysses/Ring is 5/P, and from 4 to 8 Ulysses falls as Ring rises."""
    sent, at_4, at_8 = (
        context(preset("qwen3-8b"), 131072, ranks)["sent_per_layer"] for ranks in (degree, 4, 8)
    )
    assert_matches(f"Ulysses/Ring at {degree}", sent["ulysses"] / sent["ring"], 5 / degree)
    trends = {scheme: "rises" if at_8[scheme] > at_4[scheme] else "falls" for scheme in sent}
    assert_matches("from 4 to 8", trends, {"ulysses": "falls", "ring": "rises"})


@law(pinned=[{"model": model, "want": want} for model, want in CASES["models"].items()])
def test_golden_course_models(model, want):
    """The presets have the course's shapes, and the course calculator has their nominal counts."""
    assert_matches(f"course_cases.json: models.{model}", preset(model), want)
    counted = course.training_memory(preset(model), method="full")["bytes"]["weights"] / 2
    nominal = CASES["nominal"].get(model, course.parameters(preset(model)))
    assert_matches(f"course_cases.json: nominal.{model}", counted, nominal)


@law(pinned=[{"want": CASES["slider_stops"]}])
def test_golden_course_slider(want):
    """The timeline has the course's slider stops, and its axis of 600 ms."""
    flip = course.pass_times(preset("llama-3.1-8b"), gpu="a100-80gb")["first_arithmetic_prompt"]
    assert_matches("course_cases.json: slider_stops", timeline.slider_stops(flip), want)
    longest = course.pass_times(preset("llama-3.1-8b"), gpu="a100-80gb", prompt=8000, extras=True)
    assert_matches("the axis", timeline.axis_seconds([longest]), 0.6)


@law(pinned=[{"model": "llama-3.1-8b", "size": 8_030_261_248}])
def test_golden_course_defaults(model, size):
    """Unless told otherwise, the course takes an H100, 1,000 tokens, one 8k chat and no extras."""
    config = preset(model)
    assert_matches("prefill_flops", course.prefill_flops(config, 10), 2 * size * 10)
    times = {"ridge": 989e12 / 3350e9, "prefill": {"flops": 2 * size * 1000, "bytes": 2 * size}}
    assert_matches("pass_times", course.pass_times(config), times)
    memory = {"bytes": {"weights": 2 * size, "kv_cache": 2**30}, "chats_that_fit": 57}
    assert_matches("serving_memory", course.serving_memory(config), memory)
    for function in (course.pass_times, course.serving_memory, course.training_memory):
        assert "rules of thumb" in function(config)["notes"][0], "an answer does not say what it is"
    assert_matches("an empty cache", course.kv_cache_bytes(config, 0), 0)


@law(pinned=[{"model": "llama-3.2-1b"}])
def test_golden_course_exact_fit(model):
    """A load whose total is just what the card offers does fit."""
    total = course.serving_memory(preset(model))["bytes"]["total"]
    share = (total + 0.5) / (80 * 2**30)
    want = {"fits": True, "cards_needed": 1, "chats_that_fit": 1, "max_context": 8192}
    assert_matches("an exact fit", course.serving_memory(preset(model), utilization=share), want)

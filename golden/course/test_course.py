"""The course calculator against the course's own cases and printed numbers."""

import functools
import operator

from roofproof.golden.data import assert_matches, document
from roofproof.harness.declaring.law import law
from roofproof.impl import course
from roofproof.impl.course import timeline
from roofproof.spec.presets import preset

CASES = document("course/cases.json")
PRINTED = document("course/printed.toml")
ROW_KEYS = ("model", "given", "want")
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


def entries(rows):
    return [
        {"section": section, "index": index, **{key: row[key] for key in ROW_KEYS}}
        for section in CALCULATORS
        for index, row in enumerate(rows[section])
    ]


@law(authority="published", pinned=entries(CASES))
def test_golden_course_cases(section, index, model, given, want):
    """The course calculator gives what the course's own programs gave."""
    assert_matches(f"course/cases.json: {section}[{index}]", answer(section, model, given), want)


@law(authority="published", pinned=entries(PRINTED))
def test_golden_course_printed_numbers(section, index, model, given, want):
    """The course calculator gives every number that the course prints."""
    figures = answer(section, model, given)
    for path, printed in want.items():
        got = functools.reduce(operator.getitem, path.split("."), figures)
        digits, _, unit = str(printed).partition(" ")
        if unit:
            got = f"{got / UNITS[unit]:.{len(digits.partition('.')[2])}f} {unit}"
        assert_matches(f"course/printed.toml: {section}[{index}].{path}", got, printed)


@law(authority="published", pinned=[{"degree": degree} for degree in range(2, 33)])
def test_golden_course_traffic_ratio(degree):
    """For qwen3-8b, the course's Ulysses sends 5/P of Ring's bytes. From P = 4 to 8, Ulysses' bytes
    fall and Ring's rise."""
    sent, at_4, at_8 = (
        context(preset("qwen3-8b"), 131072, ranks)["sent_per_layer"] for ranks in (degree, 4, 8)
    )
    assert_matches(f"Ulysses/Ring at {degree}", sent["ulysses"] / sent["ring"], 5 / degree)
    trends = {scheme: "rises" if at_8[scheme] > at_4[scheme] else "falls" for scheme in sent}
    assert_matches("from 4 to 8", trends, {"ulysses": "falls", "ring": "rises"})


@law(
    authority="published",
    pinned=[{"model": row["model"], "want": row["config"]} for row in CASES["models"]],
)
def test_golden_course_models(model, want):
    """The presets have the course's shapes, and the course calculator has their nominal counts."""
    assert_matches(f"course/cases.json: models.{model}", preset(model), want)
    counted = course.training_memory(preset(model), method="full")["bytes"]["weights"] / 2
    (row,) = (row for row in CASES["models"] if row["model"] == model)
    nominal = row.get("nominal", course.parameters(preset(model)))
    assert_matches(f"course/cases.json: nominal.{model}", counted, nominal)


@law(authority="published", pinned=[{"want": CASES["slider"][0]["stops"]}])
def test_golden_course_slider(want):
    """The `latency --html` timeline has the course's slider stops, and its 600 ms axis."""
    flip = course.pass_times(preset("llama-3.1-8b"), gpu="a100-80gb")["first_arithmetic_prompt"]
    assert_matches("course/cases.json: slider", timeline.slider_stops(flip), want)
    longest = course.pass_times(preset("llama-3.1-8b"), gpu="a100-80gb", prompt=8000, extras=True)
    assert_matches("the axis", timeline.axis_seconds([longest]), 0.6)

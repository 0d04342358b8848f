"""`--html`, in a real browser."""

import json
import math
import shutil

import pytest

from roofproof import impl
from roofproof.golden.course.test_course import CASES
from roofproof.impl import course
from roofproof.impl.course import timeline
from roofproof.pages.rendering import render
from roofproof.spec.presets import preset
from roofproof.text import gb, gib

COURSE = ("--accounting", "course")
MARKUP = "<img src=x onerror=alert(1)>&amp;{{7*7}}"
BROWSER = next(
    filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None
)


@pytest.fixture(scope="module")
def browser():
    if not BROWSER:
        pytest.skip("there is no Chromium to open the pages in")
    with pytest.importorskip("playwright.sync_api").sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=BROWSER)


@pytest.fixture
def opened(browser, tmp_path):
    """Opens a command's page on a phone. It may fetch nothing, raise nothing and not overflow."""
    tab, problems = browser.new_page(viewport={"width": 360, "height": 740}, offline=True), []
    tab.on("pageerror", lambda error: problems.append(error))
    tab.on("console", lambda message: problems.append(message.text))
    tab.on("request", lambda request: request.url.startswith("file:") or problems.append(request))

    def open_page(run, *arguments, status=0):
        result = run(*arguments, "--html", tmp_path / "page.html", "--json")
        assert result.status == status, result.err
        tab.goto((tmp_path / "page.html").as_uri())
        assert tab.evaluate("document.documentElement.scrollWidth") <= 360
        return tab, result.json

    yield open_page
    tab.close()
    assert not problems


def sentences(tab):
    return tab.locator("#sentences li").all_inner_texts()


def test_the_timeline_shows_the_courses_numbers(opened, cli):
    tab, _ = opened(cli, "latency", "llama-3.1-8b", "--gpu", "a100-80gb", *COURSE)
    assert "412 ms" in sentences(tab)[0]
    assert tab.locator(".ticks span").all_inner_texts() == ["0 ms", "200 ms", "400 ms", "600 ms"]
    axis, prefill = (tab.locator(x).first.bounding_box() for x in (".timeline", ".timeline span"))
    assert prefill["width"] / axis["width"] == pytest.approx(412 / 600, abs=0.005)
    tab.get_by_role("switch").check()
    assert "466 ms" in sentences(tab)[0]
    assert "55 decode steps" in sentences(tab)[2]
    tab.get_by_role("switch").uncheck()
    for button, words in (("A question", "7.88 ms"), ("An article", "51.5 ms")):
        tab.get_by_role("button", name=button).press("Enter")
        assert words in sentences(tab)[0]
        assert tab.get_by_role("button", pressed=True).inner_text() == button


def test_every_stop_of_the_slider_says_what_python_says(opened, cli):
    tab, _ = opened(cli, "latency", "llama-3.1-8b", "--gpu", "a100-80gb", *COURSE)
    tab.get_by_role("slider").press("Home")
    for prompt in CASES["slider"][0]["stops"]:
        times = course.pass_times(preset("llama-3.1-8b"), gpu="a100-80gb", prompt=prompt)
        assert sentences(tab) == timeline.sentences(times)
        tab.keyboard.press("ArrowRight")


def test_an_exact_timeline_opens_at_the_prompt_given_and_moves_its_point(opened, cli):
    tab, times = opened(cli, "latency", "llama-3.1-70b", "--prompt", "20k", "--tp", 4)
    assert sentences(tab) == timeline.sentences(times)
    assert not tab.get_by_role("switch").count()
    before = tab.locator(".point.c1").bounding_box()
    tab.get_by_role("button", name="A question").click()
    after = tab.locator(".point.c1").bounding_box()
    assert after["x"] < before["x"]
    assert after["y"] > before["y"]


def test_the_serving_controls_show_pythons_figures(opened, cli):
    tab, first = opened(cli, "serve", "qwen3-32b", "--quant", "awq", "--context", 3000)
    assert tab.locator("[data-text=total]").inner_text() == gib(first["bytes"]["total"])
    tab.get_by_label("Weights").select_option(label="8 bits")
    tab.get_by_label("Context").press("End")
    tab.get_by_label("Concurrent sequences").press("ArrowRight")
    want = impl.serving_memory(preset("qwen3-32b"), bits=8, context=131072, chats=2)
    assert tab.locator("[data-text=total]").inner_text() == gib(want["bytes"]["total"])
    assert f"h100\n✗ needs {want['cards_needed']} GPUs" in tab.inner_text("main")


def test_training_stands_beside_the_courses_estimate(opened, cli):
    tab, memory = opened(cli, "train", "qwen3-8b", "--seq-len", "8k", "--gpu", "rtx-4090")
    theirs = course.training_memory(preset("qwen3-8b"), seq_len=8192)["bytes"]["total"]
    for words in (gb(memory["bytes"]["total"]), gb(theirs), "does not fit", "--fused-ce"):
        assert words in tab.inner_text("main")


def test_context_plots_both_schemes_and_follows_dark_mode(opened, cli):
    tab, _ = opened(cli, "context", "qwen3-4b", "--degree", "2,3,4,8")
    assert "cannot run" in tab.inner_text("main")
    colours = set()
    for scheme in ("light", "dark"):
        tab.emulate_media(color_scheme=scheme)
        label = tab.locator("svg text", has_text="Ulysses")
        colours.add(label.evaluate("label => getComputedStyle(label).fill"))
    assert len(colours) == 2


@pytest.mark.parametrize("command", ["serve", "train", "context", "latency"])
def test_a_name_stays_text(opened, cli, config_file, tmp_path, command):
    card = tmp_path / "card.toml"
    name = json.dumps(f"</script>{MARKUP}")
    card.write_text(f"name = {name}\nmemory_mib = 9e4\nbandwidth_gb_s = 500\nbf16_tflops = 50")
    tab, _ = opened(cli, command, config_file(preset("qwen3-4b"), f"{MARKUP}.json"), "--gpu", card)
    assert MARKUP in tab.inner_text("h1")
    assert not tab.locator("img").count()


def test_check_shows_each_law_and_its_counterexample(opened, cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "mine.py").write_text(f"def weight_bytes(config, bits): raise KeyError({MARKUP!r})")
    laws = ("--families", "llama")
    tab, report = opened(cli, "check", "--calculator", "mine.py", *laws, status=1)
    for law in report["laws"]:
        assert law["statement"] in tab.inner_text("main")
        assert law["reason"] in tab.inner_text("main")
    failed = next(law for law in report["laws"] if law["status"] == "failed")
    assert json.loads(tab.inner_text("details pre")) == failed["counterexample"]
    assert not tab.locator("img").count()


def test_bench_shows_each_shape_and_its_history(opened, cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "shapes.toml").write_text("[short]\ncontext = 40\n[longer]\ncontext = 80")
    bench = ("bench", "--device", "cpu", "--kernel", "roofproof.spec.attention.reference:reference")
    bench += ("--shapes", "shapes.toml")
    assert cli(*bench, "--save", "first").status == 0
    tab, report = opened(cli, *bench)
    for shape, shown in zip(report["shapes"], tab.locator("article").all(), strict=True):
        assert f"{shape['seconds'] * 1e6:,.1f} µs" in shown.inner_text()
        assert {"floor", "gather+sdpa"} <= set(shown.locator("span").all_inner_texts())
        assert {"first", "now"} <= set(shown.locator("svg text").all_text_contents())


def test_no_control_character_or_lone_surrogate_reaches_a_page():
    raw, shown = "é\x1b[2J\x00\r\x9b\u202e\ud800", r"é\x1b[2J\x00\r\x9b\u202e\ud800"
    page = render("base", raw, [raw], states={"0": {"name": raw}})
    assert page.replace("\n", "").isprintable()
    assert f"<li>{shown}</li>" in page
    assert json.dumps(shown) in page


def test_a_subjects_escape_character_does_not_reach_checks_page(cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    source = "def kv_cache_bytes(config, tokens): raise ValueError('\\x1b[2J')"
    (tmp_path / "mine.py").write_text(source)
    cli("check", "--calculator", "mine.py", "--law", "cache_never_shrinks", "--html", "page.html")
    page = (tmp_path / "page.html").read_text(encoding="utf-8")
    assert r"\x1b[2J" in page
    assert "\x1b" not in page


def test_the_map_draws_each_boundary_where_serve_puts_it(opened, cli):
    ranges = ("--set", "tokens=1k..128k", "--set", "chats=1,8,64")
    tab, _ = opened(cli, "explore", "serving_memory.fits", "--model", "qwen3-8b", *ranges, status=1)
    assert tab.locator(".strip").first.locator(".edge, .false").count() == 0
    for row, chats in ((1, 8), (2, 64)):
        most = impl.serving_memory(preset("qwen3-8b"), chats=chats)["max_context"]
        cells = tab.locator("tbody tr").nth(row).locator("td").all_inner_texts()
        assert cells == [f"{chats}", f"1,024 to {most:,}", f"{most + 1:,} to 131,072"]
        strip = tab.locator(".strip").nth(row)
        whole, holds, edge = (
            x.bounding_box() for x in (strip, strip.locator(".holds"), strip.locator(".edge"))
        )
        assert holds["width"] / whole["width"] == pytest.approx(
            math.log2(most / 1024) / 7, abs=0.01
        )
        assert edge["x"] == pytest.approx(holds["x"] + holds["width"], abs=2)


def test_a_map_of_one_variable_leaves_out_the_splits_that_cannot_run(opened, cli):
    claim = ("ulysses_bytes <= ring_bytes", "--set", "tokens=1k")
    tab, _ = opened(cli, "explore", *claim, "--model", "qwen3-32b", status=1)
    assert tab.locator("tbody td").all_inner_texts() == ["1; 16; 32; 64", "2; 4; 8"]
    assert tab.locator(".strip .no-answer").first.get_attribute("title") == "no answer: degree 3"


def test_a_map_of_models_shows_their_names_as_text(opened, cli, config_file):
    models = ("--model", config_file(preset("qwen3-4b"), f"{MARKUP}.json"), "--model", "qwen3-32b")
    tab, _ = opened(cli, "explore", "parameters < 10**10", *models, status=1)
    first, second = (row.locator("td").all_inner_texts() for row in tab.locator("tbody tr").all())
    assert (MARKUP in first[0], first[1:], second) == (True, ["yes", ""], ["qwen3-32b", "", "yes"])


def test_a_claim_that_only_the_map_refutes_is_refuted(opened, cli):
    search = ("explore", "tokens * 3 != 1536", "--model", "qwen3-4b", "--examples", 2)
    assert cli(*search).status == 0
    tab, found = opened(cli, *search, status=1)
    assert (found["counterexample"]["tokens"], tab.locator(".strip .edge").count()) == (512, 2)

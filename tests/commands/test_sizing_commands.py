from unittest import mock

import pytest

from roofproof.commands import building, output
from roofproof.impl.formulas import latency
from roofproof.impl.model import Layer
from roofproof.spec.presets import preset

COURSE = ("--accounting", "course")
SIZING = [
    ("model", "qwen3-4b"),
    *(
        (command, "qwen3-4b", *accounting)
        for command in ("serve", "train", "context", "latency")
        for accounting in ((), COURSE)
    ),
]


def test_model_counts_parameters_and_cache(cli):
    answer = cli("model", "Qwen3-4B", "--context", "1", "--json").json
    assert answer["parameters"] == answer["active_parameters"] == 4_022_468_096
    assert answer["kv_cache_bytes"] == 147_456


@pytest.mark.parametrize("written", ["8192", "8k", "8K", "8_192", " 8k "])
def test_counts_may_be_written_in_several_ways(cli, written):
    answer = cli("model", "llama-3.1-8b", "--context", written, "--json").json
    assert answer["kv_cache_bytes"] == 2**30


def test_course_serve(cli):
    load = ("--gpu", "L40S", "--bits", 8, "--context", "128k", "--chats", 2)
    answer = cli("serve", "llama-3.2-1b", *load, *COURSE, "--json").json
    assert answer["bytes"]["total"] == 11_296_376_832
    assert (answer["fits"], answer["cards_needed"], answer["chats_that_fit"]) == (True, 1, 9)


def test_the_cards_needed_name_a_split_that_fits(cli):
    load = ("serve", "llama-3.1-70b", "--context", "32k", "--chats", 8, "--json")
    answer = cli(*load).json
    assert (answer["fits"], answer["cards_needed"]) == (False, 4)
    assert cli(*load, "--tp", answer["split"]["tp"], "--pp", answer["split"]["pp"]).json["fits"]
    cli(*load, "--tp", 3).assert_refused("tp 3 cannot run")


def test_exact_context_marks_a_split_that_cannot_run(cli):
    rows = cli("context", "qwen3-4b", "--seq-len", "96k", "--degree", "3,4,8", "--json").json[
        "rows"
    ]
    assert rows[0]["sent_per_layer"]["ulysses"] is None
    assert [row["cheaper"] for row in rows] == ["ring", "ring", "ulysses"]


def test_exact_latency_shows_what_engines_reach(cli):
    assert "Published engines reach 38% to 57%" in cli("latency", "qwen3-4b").out


def test_not_fitting_is_an_answer(cli):
    result = cli("serve", "llama-3.1-405b", *COURSE, "--json")
    assert (result.status, result.json["fits"]) == (0, False)


@pytest.mark.parametrize(
    ("options", "total_gb"),
    [
        (("--method", "Full"), 131.373),
        (("--method", "LoRA"), 20.044),
        (("--method", "QLORA", "--optimizer", "AdamW"), 8.171),
        (("--overhead", "0"), 18.544),
        (("--overhead", "1GiB"), 19.618),
        (("--fused-ce",), 18.993),
    ],
)
def test_course_train(cli, options, total_gb):
    answer = cli("train", "llama-3.1-8b", *options, *COURSE, "--json").json
    assert round(answer["bytes"]["total"] / 1e9, 3) == total_gb


@pytest.mark.parametrize("targets", ["q,v", "q_proj,v_proj", "Q, v_proj, q"])
def test_targets_have_short_and_long_names(cli, targets):
    answer = cli("train", "llama-3.1-8b", "--targets", targets, *COURSE, "--json").json
    assert answer["adapter_parameters"] == 32 * 16 * (4096 + 4096 + 4096 + 1024)


@pytest.mark.parametrize(
    "options",
    [
        ("--method", "full", "--rank", 8),
        ("--method", "full", "--targets", "q"),
        ("--grad-accum-buffer",),
    ],
)
def test_an_option_that_changes_nothing_gets_a_note(cli, options):
    notes = cli("train", "llama-3.1-8b", *options, *COURSE, "--json").json["notes"]
    assert any("changes nothing" in note for note in notes)


def test_the_largest_batch_and_length_do_fit(cli):
    def train(*options):
        return cli("train", "qwen3-4b", "--gpu", "rtx-4090", *options, *COURSE, "--json").json

    for option, most in (("--batch", train()["max_batch"]), ("--seq-len", train()["max_seq_len"])):
        assert train(option, most)["fits"]
        assert not train(option, most + 1)["fits"]


def test_a_file_has_no_nominal_count(cli, config_file):
    path = config_file(preset("llama-3.1-8b") | {"torch_dtype": "bfloat16"})
    assert cli("train", path, *COURSE, "--json").json["bytes"]["weights"] == 2 * 8_030_261_248


def test_course_context_has_the_default_table(cli):
    answer = cli("context", "qwen3-8b", *COURSE, "--json").json
    splits = [(row["seq_len"], row["degree"]) for row in answer["rows"]]
    assert splits == [(t, p) for t in (8192, 32768, 131072) for p in (1, 2, 4, 8)]
    assert answer["max_ulysses_degree"] == {"plain": 8, "replicated": 32}


def test_course_context_names_the_cheaper_scheme_and_its_time(cli):
    options = ("--seq-len", "128k", "--degree", "4,5,6", "--value-bytes", 1, "--gpu", "h100")
    rows = cli("context", "qwen3-8b", *options, *COURSE, "--json").json["rows"]
    assert [row["cheaper"] for row in rows] == ["ring", None, "ulysses"]
    assert rows[0]["sent_per_layer"]["ring"] == 3 * 2 * 32768 * 1024
    assert rows[0]["seconds_per_layer"]["ring"] == pytest.approx(3 * 2 * 32768 * 1024 / 450e9)


def test_course_latency_says_the_four_sentences(cli):
    options = ("--gpu", "a100-80gb", "--prompt", 8000, "--extras")
    shown = cli("latency", "llama-3.1-8b", *options, *COURSE).out
    for words in ("466 ms", "8.39 ms: 119 tokens", "55 decode steps", "at 166", "13.1%"):
        assert words in shown


def test_a_card_may_come_from_a_file(cli, tmp_path):
    card = tmp_path / "card.toml"
    card.write_text("memory_mib = 8192\nbandwidth_gb_s = 500\nbf16_tflops = 50\n")
    assert cli("latency", "qwen3-4b", "--gpu", card, *COURSE, "--json").json["ridge"] == 100
    card.write_text("memory_mib = 8192\nbandwith_gb_s = 500\n")
    cli("latency", "qwen3-4b", "--gpu", card, *COURSE).assert_refused("bandwidth_gb_s")


@pytest.mark.parametrize("arguments", SIZING, ids=" ".join)
def test_every_command_has_a_table_and_json(cli, arguments):
    assert "qwen3-4b" in cli(*arguments).out
    assert isinstance(cli(*arguments, "--json").json["notes"], list)
    assert "Example: roofproof" in cli(arguments[0], "--help").out


@pytest.mark.parametrize("arguments", SIZING, ids=" ".join)
def test_sizing_imports_no_framework(imported_by, arguments):
    imported = imported_by(*arguments, "--json")
    assert "click" in imported
    assert not imported & {"torch", "transformers", "hypothesis", "pytest", "numpy", "rich"}


def test_a_name_stays_text(cli, config_file):
    shown = cli("model", config_file(preset("qwen3-4b"), "[red]:smile:\x1b[2J.json")).out
    assert r"[red]:smile:\x1b[2J.json" in shown


def test_latency_works_out_each_kind_of_layer_and_not_each_layer(cli, config_file):
    def decode_flops(depth):
        config = config_file({"model_type": "gemma2", "num_hidden_layers": depth})
        return cli("latency", config, "--json").json["decode"]["flops"]

    two, four = decode_flops(2), decode_flops(4)
    with mock.patch.object(Layer, "tensors", autospec=True, side_effect=Layer.tensors) as listed:
        assert decode_flops(100_000) == two + (four - two) * 49_999
    assert listed.call_count < 1000


def test_the_latency_page_reads_the_model_once(cli, tmp_path):
    with mock.patch.object(latency, "as_served", wraps=latency.as_served) as read:
        assert cli("latency", "qwen3-4b", "--html", tmp_path / "page.html").status == 0
    assert read.call_count == 1


def test_5000_rows_of_context_read_the_model_once(cli, config_file):
    config = config_file({"model_type": "gemma2", "num_hidden_layers": 100_000})
    lengths, degrees = (", ".join(map(str, range(1, count + 1))) for count in (100, 50))
    with mock.patch.object(building, "read_model", wraps=building.read_model) as read:
        shown = cli("context", config, "--seq-len", lengths, "--degree", degrees).out
    assert read.call_count == 1
    assert len(shown.splitlines()) > 2 * 5000


def test_a_long_table_looks_like_a_short_one(cli, monkeypatch):
    arguments = ("context", "qwen3-4b", "--degree", "1,3,8,1k", "--gpu", "h100")
    by_rich = cli(*arguments).out
    monkeypatch.setattr(output, "_MOST_ROWS_FOR_RICH", 0)
    assert cli(*arguments).out == by_rich

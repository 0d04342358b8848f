"""Bad input gets one sentence that names the cause, and never a plausible number."""

import errno
import json
import math
import os
import subprocess
import sys

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from roofproof import impl, load_config
from roofproof.impl import course
from roofproof.properties.strategies.configs import configs
from roofproof.properties.strategies.edges import PLAIN
from roofproof.spec.errors import BadInputError

COURSE = ("--accounting", "course")
CALCULATORS = pytest.mark.parametrize("calculator", [impl, course], ids=["exact", "course"])


@pytest.mark.parametrize("value", ["-1", "0", "1.5", "nan", "inf", "1e999", "", "8,192", "x"])
@pytest.mark.parametrize("option", ["--batch", "--seq-len", "--rank"])
def test_counts_on_the_command_line(cli, option, value):
    cli("train", "qwen3-4b", option, value, *COURSE).assert_refused(option)


@pytest.mark.parametrize(
    ("arguments", "named"),
    [
        (("model", "lama-3.1-8b"), "did you mean llama-3.1-8b"),
        (("model", "missing.json"), "No such file"),
        (("model", ""), "no preset"),
        (("model", "~nouser/x"), "No such file"),
        (("check", "--model", "~nouser/x"), "No such file"),
        (("model",), "MODEL"),
        (("size", "qwen3-4b"), "size"),
        (("serve", "qwen3-4b", "--gpu", "h1000", *COURSE), "did you mean h100"),
        (("serve", "qwen3-4b", "--bits", 3, *COURSE), "16, 8, 4"),
        (("serve", "qwen3-4b", "--utilization", 92, *COURSE), "utilization"),
        (("serve", "qwen3-4b", "--utilization", "nan", *COURSE), "utilization"),
        (("serve", "qwen3-4b", "--tp", 2, *COURSE), "no --tp"),
        (("latency", "qwen3-4b", "--batch", 2, *COURSE), "no --batch"),
        (("train", "qwen3-4b", "--method", "dora", *COURSE), "method"),
        (("train", "qwen3-4b", "--optimizer", "muon", *COURSE), "optimizer"),
        (("train", "qwen3-4b", "--targets", "q,query", *COURSE), "query"),
        (("train", "qwen3-4b", "--targets", "", *COURSE), "target"),
        (("train", "qwen3-4b", "--overhead", 2, *COURSE), "1.5GB"),
        (("context", "qwen3-4b", "--degree", "2,,4", *COURSE), "--degree"),
        (("context", "qwen3-4b", "--value-bytes", "nan", *COURSE), "value_bytes"),
        (("check", "--tolerance", 2), "2%"),
        (("check", "--law", "cache_match_transformers"), "did you mean cache_matches"),
    ],
)
def test_refusals(cli, arguments, named):
    cli(*arguments).assert_refused(named)


@CALCULATORS
@pytest.mark.parametrize("value", [-1, 0.5, math.nan, math.inf, True, "8", None, 10**400])
def test_counts_from_python(calculator, value):
    calls = [
        ("tokens", calculator.kv_cache_bytes, [value]),
        ("tokens", calculator.prefill_flops, [value]),
        ("rank", calculator.lora_parameters, [value]),
        ("bits", calculator.weight_bytes, [value]),
        ("degree", calculator.ulysses_bytes, [8, value]),
        ("tokens", calculator.ring_bytes, [value, 2]),
    ]
    for name, function, arguments in calls:
        with pytest.raises(ValueError, match=name):
            function(PLAIN, *arguments)


@CALCULATORS
@pytest.mark.parametrize(
    "change",
    [
        {"num_key_value_heads": 3},
        {"tie_word_embeddings": "false"},
        {"hidden_size": -16},
        {"hidden_size": "16"},
        {"hidden_size": math.inf},
        {"num_hidden_layers": 100_001},
        {"vocab_size": True},
        {"head_dim": 0},
    ],
    ids=str,
)
def test_invalid_configs(calculator, change):
    with pytest.raises(ValueError, match=next(iter(change))) as raised:
        calculator.parameters(PLAIN | change)
    assert not isinstance(raised.value, NotImplementedError)


@CALCULATORS
@pytest.mark.parametrize("key", ["num_experts", "num_local_experts", "n_routed_experts"])
def test_expert_counts_are_not_ignored(calculator, key):
    with pytest.raises(NotImplementedError, match=key):
        calculator.parameters(PLAIN | {key: 8})


def test_an_unknown_family_is_refused_by_name():
    with pytest.raises(NotImplementedError, match="chatglm") as raised:
        impl.parameters(PLAIN | {"model_type": "chatglm"})
    assert isinstance(raised.value, ValueError)


def test_a_split_that_cannot_run_is_refused():
    with pytest.raises(ValueError, match="divide the 4 heads"):
        impl.ulysses_bytes(PLAIN, 9, 3)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-be"])
def test_encodings_and_line_ends(tmp_path, encoding):
    config = PLAIN | {"time_step_limit": [0, math.inf], "_name_or_path": "modèle"}
    text = json.dumps(config, indent=1, ensure_ascii=False).replace("\n", "\r\n")
    (tmp_path / "config.json").write_bytes(text.encode(encoding))
    assert load_config(tmp_path) == config


@pytest.mark.parametrize(
    ("content", "named"),
    [
        (b'{\n"model_type": "llama",\n}', "line 3"),
        (b'{\n// a comment\n"model_type": "llama"}', "line 2"),
        (b"", "not JSON"),
        (b"[]", "one JSON object"),
        (b"{}", "model_type"),
        (b'{"a": "\xe9"}', "UTF-8"),
        (b'{"a":' * 101 + b"1" + b"}" * 101, "100 levels"),
        (b"[" * 100_000, "100 levels"),
        (b'{"a": ' + b"1" * 5000 + b"}", "too long"),
        (b" " * 10_000_001, "10 MB"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_bad_files(cli, tmp_path, content, named):
    (tmp_path / "config.json").write_bytes(content)
    cli("model", tmp_path).assert_refused(named)


SCALARS = st.none() | st.booleans() | st.integers() | st.integers(0, 9) | st.floats() | st.text()
ANY_JSON = st.recursive(
    SCALARS, lambda v: st.lists(v) | st.dictionaries(st.text(), v), max_leaves=4
)


@CALCULATORS
@settings(max_examples=300, derandomize=True, deadline=None)
@given(config=configs(), data=st.data())
def test_any_json_gives_an_answer_or_a_refusal(calculator, config, data):
    keys = st.sampled_from([*config, "text_config", "layer_types", "quantization_config"])
    damaged = data.draw(st.dictionaries(keys, ANY_JSON, max_size=2).map(config.__or__) | ANY_JSON)
    try:
        answers = [
            calculator.parameters(damaged),
            calculator.kv_cache_bytes(damaged, 5),
            calculator.prefill_flops(damaged, 5),
        ]
    except BadInputError as error:
        assert len(str(error).splitlines()) == 1  # noqa: PT017 - either outcome is right
    else:
        assert all(type(answer) is int and answer >= 0 for answer in answers)


@pytest.mark.parametrize(
    "setting",
    [
        "num_attention_heads=0",
        "num_attention_heads=1000000000",
        "num_attention_heads=many",
        "num_hidden_layers=null",
        "num_experts_per_tok=[]",
    ],
)
def test_a_field_with_which_no_config_can_be_drawn(cli, setting):
    cli("explore", "parameters > 0", "--set", setting).assert_refused(setting.partition("=")[0])


OUTPUTS = pytest.mark.parametrize(
    "arguments", [("model", "qwen3-4b"), ("model", "qwen3-4b", "--json"), ("--help",)], ids=" ".join
)
FULL_DISK = pytest.mark.skipif(sys.platform != "linux", reason="it needs /dev/full")
ASCII = {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}
ONE_LAW = ("check", "--calculator=exact", "--law=cache_never_shrinks", "--model=llama-3.2-1b")


def run_into(stdout, *arguments, stderr=subprocess.PIPE):
    command = [sys.executable, "-m", "roofproof", *arguments]
    ended = subprocess.run(command, stdout=stdout, stderr=stderr, text=True)
    return ended.returncode, ended.stderr


@OUTPUTS
def test_a_closed_pipe_is_silent_and_no_verdict(arguments):
    reader, writer = os.pipe()
    os.close(reader)
    with os.fdopen(writer, "w") as pipe:
        assert run_into(pipe, *arguments) == (141, "")


@FULL_DISK
@OUTPUTS
def test_output_to_a_full_disk(arguments):
    message = "Error: cannot write standard output: No space left on device\n"
    with open("/dev/full", "w") as full:  # noqa: PTH123
        assert run_into(full, *arguments) == (2, message)
        assert run_into(full, *arguments, stderr=full) == (2, None)


@FULL_DISK
@pytest.mark.parametrize("arguments", [(*ONE_LAW, "--junit"), ("serve", "qwen3-4b", "--html")])
def test_a_file_on_a_full_disk(cli, arguments):
    result = cli(*arguments, "/dev/full")
    assert result.status == 2
    assert result.err.endswith("Error: cannot write /dev/full: No space left on device\n")


def test_a_full_disk_under_a_temporary_folder_is_not_our_bug(cli, monkeypatch):
    def full(*_, **__):
        raise OSError(errno.ENOSPC, "No space left on device", "scratch")

    monkeypatch.setattr("tempfile.mkdtemp", full)
    cli("explore", "parameters > 0").assert_refused("cannot write scratch: No space")


@pytest.mark.parametrize("command", ["serve", "train", "context", "latency"])
def test_sizing_in_an_ascii_locale(shell, command):
    result = shell(command, "qwen3-4b", **ASCII)
    assert (result.status, result.err) == (0, "")
    assert result.out.isascii()


def test_check_and_laws_in_an_ascii_locale(shell, tmp_path):
    assert shell("laws", **ASCII).status == 0
    source = "def kv_cache_bytes(config, tokens): raise KeyError('2 × 3')"
    (tmp_path / "mine.py").write_text(source, encoding="utf-8")
    arguments = ("--calculator", "mine.py", "--law", "cache_never_shrinks", "--html", "page.html")
    result = shell("check", *arguments, **ASCII)
    assert result.status == 1
    assert "Traceback" not in result.err
    assert r"2 \xd7 3" in result.out
    assert "2 × 3" in (tmp_path / "page.html").read_text(encoding="utf-8")

"""Hub ids and checkpoints' own sizes. The hub here is a server on loopback."""

import json
import os
import threading
from hashlib import sha1
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
import torch
from safetensors.torch import save

from roofproof import impl
from roofproof.properties.strategies.edges import PLAIN

WEIGHTS = save({"all": torch.zeros(impl.parameters(PLAIN), dtype=torch.bfloat16)})
FILES = {"config.json": json.dumps(PLAIN).encode(), "model.safetensors": WEIGHTS}
ERRORS = {"gated": (403, "GatedRepo"), "missing": (404, "RepoNotFound")}


class Hub(BaseHTTPRequestHandler):
    def do_GET(self):
        _, _, name, _, revision, file = [*self.path.split("/"), "", "", ""][:6]
        self.server.asked.append((self.command, file, self.headers.get("Range")))
        status, code = 200, None
        if name in ERRORS and self.headers.get("Authorization") != "Bearer hf_mine":
            status, code = ERRORS[name]
        elif revision not in ("main", "v2", "a" * 40):
            status, code = 404, "RevisionNotFound"
        elif file in self.server.failing:
            status, code = 503, "Unavailable"
        elif file not in FILES:
            status, code = 404, "EntryNotFound"
        body = b"" if code else FILES[file]
        self.send_response(status)
        headers = {
            "X-Repo-Commit": "a" * 40,
            "ETag": sha1(body).hexdigest(),
            "Content-Length": len(body),
        }
        for key, value in (headers | ({"X-Error-Code": code} if code else {})).items():
            self.send_header(key, value)
        self.end_headers()
        self.wfile.write(body if self.command == "GET" else b"")

    do_HEAD = do_GET  # noqa: N815

    def log_message(self, *_):
        pass


@pytest.fixture
def hub(monkeypatch, tmp_path):
    with ThreadingHTTPServer(("127.0.0.1", 0), Hub) as server:
        server.asked, server.failing = [], []
        threading.Thread(target=server.serve_forever, daemon=True).start()
        monkeypatch.setenv("HF_ENDPOINT", f"http://127.0.0.1:{server.server_port}")
        monkeypatch.setenv("HF_HOME", str(tmp_path / "home"))
        monkeypatch.setenv("NO_PROXY", "127.0.0.1")
        for name in ("HF_TOKEN", "HF_HUB_OFFLINE", "HF_HUB_CACHE"):
            monkeypatch.delenv(name, raising=False)
        yield server
        server.shutdown()


def test_only_the_config_and_headers_are_fetched_and_then_work_offline(hub, shell, monkeypatch):
    answer = shell("model", "org/plain@v2", "--json").json
    assert answer["checkpoint_bytes"] == answer["weight_bytes"] == 2 * answer["parameters"]
    assert {file for verb, file, span in hub.asked if verb == "GET" and not span} - {""} == {
        "config.json"
    }
    hub.asked.clear()
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    assert shell("model", "org/plain@v2", "--json").json["parameters"] == answer["parameters"]
    shell("model", "org/other").assert_refused("HF_HUB_OFFLINE")
    assert not hub.asked


@pytest.mark.parametrize(
    ("model", "named"),
    [("org/gated", "is gated"), ("org/missing", "not on the hub"), ("org/plain@v9", "revision")],
)
def test_each_problem_has_its_own_message(hub, shell, model, named):
    shell("model", model).assert_refused(named)


def test_modelopts_own_file_is_read_from_the_hub(hub, shell, monkeypatch):
    plain = shell("model", "org/plain", "--json").json["weight_bytes"]
    monkeypatch.setitem(FILES, "hf_quant_config.json", b'{"quantization": {"quant_algo": "FP8"}}')
    assert shell("model", "org/fp8", "--json").json["weight_bytes"] < plain


@pytest.fixture
def no_pauses(tmp_path, monkeypatch):
    """huggingface_hub pauses for 23 seconds in all between its retries."""
    (tmp_path / "sitecustomize.py").write_text("import time\ntime.sleep = lambda seconds: None")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path), prepend=os.pathsep)


def test_a_hub_error_is_never_taken_for_an_absent_file(hub, shell, monkeypatch, no_pauses):
    monkeypatch.setitem(FILES, "hf_quant_config.json", b'{"quantization": {"quant_algo": "FP8"}}')
    hub.failing.append("hf_quant_config.json")
    shell("model", "org/fp8").assert_refused("hf_quant_config.json of org/fp8", "503")
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")  # config.json is in the cache by now
    shell("model", "org/fp8").assert_refused("hf_quant_config.json", "HF_HUB_OFFLINE")


def test_an_adapter_on_the_hub_names_its_base_model(hub, shell, monkeypatch):
    monkeypatch.delitem(FILES, "config.json")
    shell("model", "org/empty").assert_refused("has no config.json")
    monkeypatch.setitem(FILES, "adapter_config.json", b'{"base_model_name_or_path": "org/base"}')
    shell("model", "org/lora").assert_refused("is an adapter", "org/base")


def test_a_token_opens_a_gated_model(hub, shell, monkeypatch):
    monkeypatch.setenv("HF_TOKEN", "hf_mine")
    assert shell("model", "org/gated").status == 0


def test_an_unreachable_hub_is_said_so(hub, shell, no_pauses):
    hub.shutdown()
    hub.server_close()
    shell("model", "org/plain").assert_refused("unreachable")


def test_a_folders_shards_are_summed_and_a_damaged_one_is_a_note(cli, config_file):
    folder = config_file(PLAIN).parent
    config_file({"weight_map": {"a": "1.safetensors", "b": "2.safetensors"}}).rename(
        folder / "model.safetensors.index.json"
    )
    config_file(PLAIN)
    for name in ("1.safetensors", "2.safetensors", "consolidated.safetensors"):
        (folder / name).write_bytes(WEIGHTS)
    assert cli("model", folder, "--json").json["checkpoint_bytes"] == 4 * impl.parameters(PLAIN)
    (folder / "2.safetensors").write_text("version of a large-file pointer")
    answer = cli("model", folder, "--json").json
    assert answer["checkpoint_bytes"] is None
    assert "2.safetensors has no safetensors header" in answer["notes"][0]


def with_offsets(*spans):
    tensors = {
        f"t{index}": {"dtype": "U8", "shape": [1], "data_offsets": span}
        for index, span in enumerate(spans)
    }
    header = json.dumps(tensors).encode()
    return len(header).to_bytes(8, "little") + header


@pytest.mark.parametrize(
    "spans",
    [[[0, 10**400]], [[5 * 10**9, 0]], [[-8, 0]], [[0, 1.5]], [[0, 8], [4, 12]], [[0]], [["0", 8]]],
    ids=["huge", "reversed", "negative", "fraction", "overlapping", "short", "text"],
)
def test_impossible_offsets_are_a_note(cli, config_file, spans):
    folder = config_file(PLAIN).parent
    (folder / "model.safetensors").write_bytes(with_offsets(*spans))
    assert "safetensors header" in cli("model", folder).out
    assert cli("model", folder, "--json").json["checkpoint_bytes"] is None


@pytest.mark.parametrize(
    ("file", "content", "named"),
    [
        ("model.safetensors", b"version of a large-file pointer", "damaged safetensors"),
        ("model.safetensors", b"", "damaged safetensors"),
        ("model.safetensors", with_offsets([0, 10**400]), "damaged safetensors"),
        ("model.safetensors", with_offsets([5 * 10**9, 0]), "damaged safetensors"),
        ("model.safetensors.index.json", b"[]", "damaged safetensors"),
        ("model.safetensors.index.json", b'{"weight_map": {"a": "2.st"}}', "has no 2.st"),
    ],
    ids=["pointer", "empty", "huge", "reversed", "index", "missing shard"],
)
def test_a_damaged_checkpoint_on_the_hub_is_named(hub, shell, monkeypatch, file, content, named):
    monkeypatch.delitem(FILES, "model.safetensors")
    monkeypatch.setitem(FILES, file, content)
    answer = shell("model", "org/plain", "--json").json
    assert answer["checkpoint_bytes"] is None
    assert named in answer["notes"][0]


def test_a_missing_config_is_named(hub, shell, monkeypatch):
    monkeypatch.delitem(FILES, "config.json")
    shell("model", "org/plain").assert_refused("has no config.json")


def test_an_unwritable_cache_is_not_the_hubs_fault(hub, shell, tmp_path):
    (tmp_path / "file").touch()
    shell("model", "org/plain", HF_HUB_CACHE=str(tmp_path / "file")).assert_refused("be cached in")


def test_a_server_that_is_no_hub_is_not_called_unreachable(hub, shell, monkeypatch):
    send = Hub.send_header
    monkeypatch.setattr(Hub, "send_header", lambda s, k, v: k == "X-Repo-Commit" or send(s, k, v))
    shell("model", "org/plain").assert_refused("HTTP headers")


def test_a_token_that_is_no_valid_header_is_not_shown(hub, shell):
    result = shell("model", "org/plain", HF_TOKEN="hf_mïne")
    result.assert_refused("client raised")
    assert "hf_m" not in result.err

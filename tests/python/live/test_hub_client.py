"""The real `hf` client against a hub of our own on loopback, which can fail and whose main branch can move."""

import hashlib
import json
import os
import re
import shutil
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import urlsplit

import numpy as np
import pytest
from commands import files_below
from comparison import assert_close
from foreign import ADAPTERS, GGUF, references, rewrite_gguf
from recorded import MODELS, Recorded

import strop

NAME = "org/model"
OLD, NEW = "a" * 40, "b" * 40
MODEL = {
    name: (MODELS / "llama" / name).read_bytes() for name in ("config.json", "tokenizer.json", "model.safetensors")
}


class Routes(BaseHTTPRequestHandler):
    def do_GET(self):
        hub, path = self.server, urlsplit(self.path).path
        if hub.down:
            return self.answer(503, b"{}")
        if re.fullmatch(f"/api/models/{NAME}(/revision/main)?", path):
            commit, hub.main = hub.main, hub.next_main or hub.main
            return self.answer(200, json.dumps({"id": NAME, "sha": commit}).encode())
        if found := re.fullmatch(rf"/api/models/{NAME}/tree/(\w+)", path):
            files = hub.commits[found[1]].items()
            tree = [{"type": "file", "path": name, "size": len(data), "oid": digest(data)} for name, data in files]
            return self.answer(200, json.dumps(tree).encode())
        if found := re.fullmatch(rf"/{NAME}/resolve/(\w+)/(.+)", path):
            commit = hub.main if found[1] == "main" else found[1]
            if (data := hub.commits[commit].get(found[2])) is not None:
                return self.answer(200, data, {"X-Repo-Commit": commit, "ETag": f'"{digest(data)}"'})
            return self.answer(404, b"{}", {"X-Repo-Commit": commit, "X-Error-Code": "EntryNotFound"})
        return self.answer(404, b"{}")

    def do_HEAD(self):
        self.do_GET()

    def answer(self, status, body, headers=None):
        self.send_response(status)
        for name, value in ((headers or {}) | {"Content-Length": len(body)}).items():
            self.send_header(name, str(value))
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(body)

    def log_message(self, *arguments):
        pass


def digest(data):
    return hashlib.sha1(data).hexdigest()


@pytest.fixture
def hub(tmp_path, monkeypatch):
    with ThreadingHTTPServer(("127.0.0.1", 0), Routes) as server:
        vars(server).update(commits={OLD: dict(MODEL)}, main=OLD, next_main=None, down=False)
        for name in list(os.environ):
            if name.startswith(("HF_", "HUGGINGFACE_", "TRANSFORMERS_")) or name.lower().endswith("_proxy"):
                monkeypatch.delenv(name)
        monkeypatch.setenv("HF_ENDPOINT", f"http://127.0.0.1:{server.server_port}")
        monkeypatch.setenv("HF_HOME", str(tmp_path / "hf"))
        monkeypatch.setenv("HF_HUB_DISABLE_TELEMETRY", "1")
        monkeypatch.setenv("HF_HUB_DISABLE_UPDATE_CHECK", "1")
        monkeypatch.setenv("PATH", f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}")
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()


def download_as_transformers_does(*files):
    program = f"import huggingface_hub as hub\nfor file in {files}: hub.hf_hub_download({NAME!r}, file)"
    subprocess.run([sys.executable, "-c", program], check=True)


def test_a_failure_of_the_hub_proves_no_file_absent(hub, strop_cli):
    hub.commits[OLD]["chat_template.jinja"] = b"{{ raise_exception('the template was used') }}"
    download_as_transformers_does(*MODEL)
    hub.down = True
    done = strop_cli("run", NAME, "a", "-n", 1)
    assert (done.returncode, done.stdout) == (1, "")
    assert "only the hub can tell" in done.stderr
    hub.down = False
    assert "the template was used" in strop_cli("run", NAME, "a", "-n", 1).stderr
    hub.down = True
    assert strop_cli("run", NAME, "a", "--raw", "-n", 1).returncode == 0


def test_all_files_come_from_one_commit_though_main_moves(hub):
    hub.commits[NEW] = MODEL | {"model.safetensors": b"other weights"}
    hub.next_main = NEW
    Recorded.read("llama").assert_matches(NAME)
    assert strop.load(NAME).tokenizer.encode("a") == strop.Tokenizer(MODELS / "llama").encode("a")


def test_variables_in_the_cache_path(hub, strop_cli, tmp_path, monkeypatch):
    monkeypatch.setenv("SCRATCH", str(tmp_path / "scratch"))
    monkeypatch.setenv("HF_HOME", "$SCRATCH/hf")
    assert strop_cli("run", NAME, "a", "-n", 1, cwd=tmp_path).returncode == 0
    assert os.listdir(tmp_path) == ["scratch"]


def test_a_quantised_folder_comes_with_its_checksums(hub, strop_cli, tmp_path):
    source = shutil.copytree(MODELS / "llama", tmp_path / "source")
    (source / "merges.txt").write_text("not otherwise fetched")
    assert strop_cli("quantize", source, "-w", "q4", "--no-calibrate", "-o", tmp_path / "q").returncode == 0
    hub.commits[OLD] = files_below(tmp_path / "q")
    assert np.array_equal(strop.load(NAME).logits([1, 2]), strop.load(tmp_path / "q").logits([1, 2]))


def downloaded(tmp_path):
    return sorted(path.name for path in (tmp_path / "hf").glob("hub/*/snapshots/**/*") if path.is_file())


def test_a_tag_downloads_one_gguf_model_with_all_its_parts(hub, ask, tmp_path, monkeypatch):
    (tmp_path / "split").mkdir()
    rewrite_gguf(GGUF / "olmo2.gguf", tmp_path / "split" / "m-Q8_0.gguf", split_max_tensors=15)
    parts = {f"Q8_0/{name}": content for name, content in files_below(tmp_path / "split").items()}
    whole = {"m-Q4_K_M.gguf": (GGUF / "llama.gguf").read_bytes(), "m-Q2_K.gguf": b"", "config.json": b"{}"}
    hub.commits[OLD] = parts | whole
    assert ask("inspect", f"{NAME}:q8_0")["architecture"] == "olmo2"
    assert downloaded(tmp_path) == ["config.json", "m-Q8_0-00001-of-00002.gguf", "m-Q8_0-00002-of-00002.gguf"]
    assert ask("inspect", NAME)["architecture"] == "llama"
    hub.down = True
    assert ask("inspect", f"https://huggingface.co/{NAME}/blob/main/m-Q4_K_M.gguf")["architecture"] == "llama"
    assert [model["name"] for model in ask("list")["models"]] == [
        f"{NAME}:Q8_0/m-Q8_0-00001-of-00002.gguf",
        f"{NAME}:m-Q4_K_M.gguf",
    ]
    with pytest.raises(strop.Error, match=r'no GGUF file for "Q5_K_M".*m-Q2_K\.gguf'):
        strop.load(f"{NAME}:Q5_K_M")
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    with pytest.raises(strop.Error, match=r"m-Q2_K\.gguf is not in the cache"):
        strop.load(f"{NAME}:Q2_K")


def test_a_revision_pins_a_commit_and_an_adapter_has_a_hub_name(hub):
    ids, logits = references(ADAPTERS)
    adapter = files_below(ADAPTERS / "all-linear")
    config = json.loads(adapter["adapter_config.json"]) | {"base_model_name_or_path": NAME, "revision": OLD}
    hub.commits[NEW] = adapter | {"adapter_config.json": json.dumps(config).encode()}
    hub.main = NEW
    assert_close(strop.load(NAME).logits(ids), logits["all-linear"])
    plain = strop.load(MODELS / "llama").logits(ids)
    assert np.array_equal(strop.load(NAME, revision=OLD).logits(ids), plain)
    assert np.array_equal(strop.load(f"https://hf.co/{NAME}/tree/{OLD}").logits(ids), plain)
    assert_close(strop.load(MODELS / "llama", adapter=NAME).logits(ids), logits["all-linear"])

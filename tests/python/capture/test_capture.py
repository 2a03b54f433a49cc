"""`strop capture`, from its input to the bytes of its store."""

import json
import os
import pty
import random
import resource
import shutil
import signal
import subprocess
import time
from pathlib import Path

import numpy as np
import pytest
import stores
from captured import BOS, columns, contents, manifest, model_with_bos, sentences, write_lines
from recorded import MODELS, Recorded
from recorded_translators import copy_with

import strop

TAP = "blocks.1.hook_resid_post"
ENCODER_TAP = f"encoder.{TAP}"
LINES = sentences(40)


@pytest.fixture(scope="module")
def model(tmp_path_factory) -> Path:
    return model_with_bos(tmp_path_factory.mktemp("capture") / "model")


@pytest.fixture
def corpus(tmp_path) -> Path:
    return write_lines(tmp_path / "corpus.txt", LINES)


@pytest.fixture
def capture(strop_cli, model, tmp_path):
    """Captures TAP as f32 into tmp_path / name, which it returns; or returns the message, if it must fail."""

    def run(source, *more, name="store", model=model, fails=0, **options):
        defaults = [word for pair in (("--dtype", "f32"), ("--tap", TAP)) if pair[0] not in more for word in pair]
        done = strop_cli(
            "capture", model, "--input", source, "-o", tmp_path / name, "-t", 1, *defaults, *more, **options
        )
        assert done.returncode == fails, done.stderr
        return done.stderr if fails else tmp_path / name

    return run


def test_a_document_has_the_same_rows_alone_and_in_a_batch_and_there_is_no_padding(capture, corpus, model):
    stored = columns(capture(corpus))
    loaded = strop.load(model)
    documents = [loaded.tokenizer.encode(line) for line in LINES]
    assert stored["strop.token"].tolist() == [token for ids in documents for token in ids]
    assert stored["strop.document"].tolist() == [number for number, ids in enumerate(documents) for _ in ids]
    assert stored["strop.position"].tolist() == [position for ids in documents for position in range(len(ids))]
    assert np.array_equal(stored[TAP], np.concatenate([loaded.activations(ids, TAP)[TAP] for ids in documents]))


def test_each_window_of_a_long_document_begins_with_bos(capture, tmp_path, model):
    text = " ".join(LINES)
    stored = columns(capture(write_lines(tmp_path / "long.txt", [text]), "--context", 300))
    loaded = strop.load(model)
    ids = loaded.tokenizer.encode(text, add_special_tokens=False)
    windows = [[BOS, *ids[first : first + 299]] for first in range(0, len(ids), 299)]
    assert len(windows) > 2
    assert stored["strop.token"].tolist() == [token for window in windows for token in window]
    assert stored["strop.position"].tolist() == list(range(len(ids) + len(windows)))
    assert np.array_equal(stored[TAP], np.concatenate([loaded.activations(window, TAP)[TAP] for window in windows]))


def test_token_ids_need_no_tokenizer_and_sliding_windows_survive_batching(capture, tmp_path):
    ids = Recorded.read("mistral-long").ids
    documents = [ids[:9], ids, ids[3:20], ids[5:300], ids[:1]]
    lines = [json.dumps(ids if number % 2 else {"input_ids": ids}) for number, ids in enumerate(documents)]
    stored = columns(capture(write_lines(tmp_path / "ids.jsonl", lines), model=MODELS / "mistral-long"))
    loaded = strop.load(MODELS / "mistral-long")
    assert np.array_equal(stored[TAP], np.concatenate([loaded.activations(ids, TAP)[TAP] for ids in documents]))


def test_an_encoder_gives_the_same_rows_alone_and_in_a_batch(capture, tmp_path):
    folder, tap = MODELS.with_name("modernbert_translator"), "encoder.blocks.2.hook_resid_post"
    corpus = write_lines(tmp_path / "in.txt", ["えっ", "剃刀を革の上で研ぐ。", "今日は雨"])
    stored = columns(capture(corpus, "--tap", tap, "--context", 9, model=folder))
    loaded = strop.load(folder)
    windows = [loaded.tokenizer.encode(text) for text in ("えっ", "剃刀を革の上で", "研ぐ。", "今日は雨")]
    assert stored["strop.token"].tolist() == [token for window in windows for token in window]
    assert np.array_equal(stored[tap], np.concatenate([loaded.activations(window, tap)[tap] for window in windows]))
    assert "in the decoder" in capture(corpus, "--tap", "decoder.blocks.0.hook_mlp_out", model=folder, fails=1)
    with pytest.raises(strop.Error, match="Give decoder_ids"):
        loaded.activations(windows[0], "decoder.blocks.0.hook_mlp_out")


def test_special_tokens_can_be_left_out(capture, tmp_path):
    corpus = write_lines(tmp_path / "corpus.txt", [*LINES, "the<|end|>edge"])
    whole, less = columns(capture(corpus)), columns(capture(corpus, "--skip-special", name="less"))
    kept = whole["strop.token"] != BOS
    assert (~kept).sum() == len(LINES) + 2
    for name, values in whole.items():
        assert np.array_equal(less[name], values[kept])


def test_two_names_of_one_value_are_both_stored(capture, corpus):
    stored = columns(capture(corpus, "--tap", "model.layers.*", "blocks.1.hook_resid_pre"))
    assert np.array_equal(stored["model.layers.0"], stored["blocks.1.hook_resid_pre"])
    assert not np.array_equal(stored["model.layers.0"], stored["model.layers.1"])


def test_every_form_of_a_corpus_gives_the_same_bytes(capture, corpus, tmp_path, model):
    expected = contents(capture(corpus))
    records = "\n".join(json.dumps({"id": 1, "text": line}) for line in LINES)
    forms = {
        "bom.txt": "\r\n".join(LINES).encode("utf-8-sig"),
        "wide.txt": "\r\n\r\n".join(LINES).encode("utf-16"),
        "records.jsonl": records.encode("utf-16"),
        "strings.ndjson": "\n \n".join(map(json.dumps, LINES)).encode(),
    }
    for name, data in forms.items():
        (tmp_path / name).write_bytes(data)
        assert contents(capture(tmp_path / name, name=f"{name}.out")) == expected, name
    assert contents(capture("-", name="piped", input="\n".join(LINES))) == expected
    assert contents(capture("-", name="piped-json", input=records)) == expected
    assert (
        contents(capture("-", "--field", "body", name="field", input=records.replace('"text"', '"body"'))) == expected
    )
    assert len(strop.capture(model, corpus, TAP, tmp_path / "python", dtype="f32")) > 0
    assert contents(tmp_path / "python") == expected


def test_parts_merge_into_the_store_of_one_run(capture, strop_cli, tmp_path):
    corpus = write_lines(tmp_path / "corpus.txt", [*LINES, " ".join(LINES * 2), "the edge"])
    parts = [capture(corpus, "--shard", f"{index}/5", "--shard-rows", 300, name=f"part{index}") for index in range(5)]
    assert sorted(len(strop.Store(part)) > 0 for part in parts) == [False, False, True, True, True]
    assert strop_cli("store", "merge", *reversed(parts), "-o", tmp_path / "merged").returncode == 0
    assert contents(tmp_path / "merged") == contents(capture(corpus, "--shard-rows", 300))


def test_f16_overflow_names_the_tap_and_the_default_holds_it(capture, strop_cli, tmp_path):
    recorded = Recorded.read("gpt2")
    recorded.tensors["transformer.h.1.mlp.c_proj.bias"][3] = 1e5
    folder, corpus = recorded.write(tmp_path / "large"), write_lines(tmp_path / "in.jsonl", ["[1, 2, 3]"])
    message = capture(corpus, "--dtype", "f16", "--tap", "blocks.*.hook_resid_post", model=folder, fails=1)
    assert TAP in message
    assert "bf16" in message
    done = strop_cli("capture", folder, "--input", corpus, "--tap", TAP, "-o", tmp_path / "default", "--json")
    assert json.loads(done.stdout)["dtype"] == "bf16"
    assert strop.Store(tmp_path / "default").read(TAP, [0])[0, 3] == pytest.approx(1e5, rel=0.01)


def test_nan_and_keys_past_f16_name_the_tap_and_the_remedy(capture, tmp_path):
    corpus = write_lines(tmp_path / "in.jsonl", ["[1, 2, 3]"])
    for name, value in [("damaged", np.nan), ("large", 1e5)]:
        recorded = Recorded.read("gpt2")
        recorded.tensors["transformer.h.0.attn.c_attn.bias"][recorded.config["n_embd"]] = value
        folder = recorded.write(tmp_path / f"{name}-model")
        message = capture(corpus, "-w", "q8", model=folder, name=name, fails=1)
        assert all(word in message for word in (TAP, "NaN", "--kv f32", "damaged"))
    strop.Store(capture(corpus, "-w", "q8", "--kv", "f32", model=folder)).verify()


def test_min_position_counts_within_a_window(capture, tmp_path):
    store = strop.Store(capture(write_lines(tmp_path / "in.jsonl", [json.dumps([5] * 10), "[6, 7]"]), "--context", 4))
    assert next(store.scan(TAP, min_position=1, with_rows=True))[1].tolist() == [1, 2, 3, 5, 6, 7, 9, 11]


def test_bos_can_be_put_before_every_window(capture, corpus, tmp_path):
    recorded = Recorded.read("gpt2")
    recorded.config["bos_token_id"] = 9
    folder, ids = recorded.write(tmp_path / "gpt2"), write_lines(tmp_path / "in.jsonl", ["[1, 2, 3, 4]", "[9, 5]"])
    store = strop.capture(folder, ids, TAP, tmp_path / "ids", dtype="f32", context=4, prepend_bos=True)
    windows, loaded = [[9, 1, 2, 3], [9, 4], [9, 5]], strop.load(folder)
    assert store.labels(slice(None)).tokens.tolist() == [token for window in windows for token in window]
    expected = np.concatenate([loaded.activations(window, TAP)[TAP] for window in windows])
    assert np.array_equal(store.read(TAP, slice(None)), expected)
    assert len(next(store.scan(TAP, skip_special=True))) == 5
    # A tokenizer that adds its own gets no second one.
    assert np.array_equal(columns(capture(corpus, "--prepend-bos"))[TAP], columns(capture(corpus, name="plain"))[TAP])


@pytest.fixture
def bart(tmp_path) -> Path:
    """A checkpoint with vocab.json and merges.txt."""
    folder = copy_with("bart", tmp_path / "bart")
    pieces = ["<s>", "<pad>", "</s>", "<unk>", "<mask>", "th", "the", *"Ġabcdefghijklmnopqrstuvwxyz"]
    (folder / "vocab.json").write_text(json.dumps({piece: number for number, piece in enumerate(pieces)}))
    write_lines(folder / "merges.txt", ["t h", "th e"])
    return folder


def test_resuming_or_merging_with_other_merges_is_refused(capture, strop_cli, bart, tmp_path):
    corpus = write_lines(tmp_path / "in.txt", ["the razor and the strop"] * 4)
    first = capture(corpus, "--tap", ENCODER_TAP, "--shard", "0/2", model=bart)
    write_lines(bart / "merges.txt", ["t h"])
    assert "token_hash" in capture(corpus, "--tap", ENCODER_TAP, "--shard", "0/2", model=bart, fails=1)
    second = capture(corpus, "--tap", ENCODER_TAP, "--shard", "1/2", model=bart, name="second")
    assert "token_hash" in strop_cli("store", "merge", first, second, "-o", tmp_path / "merged").stderr


def test_a_version_1_capture_resumes_with_the_same_tokens_only(capture, bart, tmp_path):
    """The sample is the first shard of part 0/2."""
    corpus = write_lines(tmp_path / "in.txt", ["the razor and the strop"] * 4)

    def run(part, name, fails=0):
        options = ["--tap", ENCODER_TAP, "--dtype", "f16", "--shard-rows", 12, "--shard", part]
        return capture(corpus, *options, model=bart, name=name, fails=fails)

    for name in ("same", "other"):
        folder = shutil.copytree(stores.SAMPLES / "v1-capture", tmp_path / name)
        stores.edit_manifest(folder, '"MODEL"', json.dumps(str(bart.resolve())))
    merged = strop.Store.merge([run("0/2", "same"), run("1/2", "rest")], tmp_path / "merged")
    assert manifest(tmp_path / "same")["version"] == 1
    whole = strop.Store(run("0/1", "whole"))
    np.testing.assert_array_equal(merged.labels(slice(None)), whole.labels(slice(None)))
    np.testing.assert_allclose(
        merged.read(ENCODER_TAP, slice(None)), whole.read(ENCODER_TAP, slice(None)), rtol=2e-3, atol=1e-3
    )
    write_lines(bart / "merges.txt", ["t h"])
    assert "other tokens" in run("0/2", "other", fails=1)


def test_the_size_is_stated_before_the_run(strop_cli, model, corpus, tmp_path):
    command = [
        "capture",
        model,
        "--input",
        corpus,
        "--tap",
        "layers.*",
        "--dtype",
        "q8",
        "-o",
        tmp_path / "s",
        "--json",
    ]
    planned = json.loads(strop_cli(*command, "--dry-run").stdout)
    assert not (tmp_path / "s").exists()
    done = strop_cli(*command)
    assert done.stderr.startswith("the store takes ")
    assert planned["rows"] == json.loads(done.stdout)["rows"] == len(strop.Store(tmp_path / "s"))
    assert planned["bytes"] == pytest.approx(sum(map(len, contents(tmp_path / "s").values())), abs=8192)


def test_a_store_past_the_free_space_is_refused_before_it_is_begun(capture, tmp_path):
    # A row of this model takes 8 MiB under these names.
    recorded = Recorded.read("gpt2")
    width, hidden = recorded.config["n_embd"], 2**16
    recorded.config |= {"n_inner": hidden, "n_layer": 1}
    recorded.tensors = {name: values for name, values in recorded.tensors.items() if ".h.1." not in name} | {
        f"transformer.h.0.mlp.{name}": np.zeros(shape, np.float16)
        for name, shape in {
            "c_fc.weight": (width, hidden),
            "c_fc.bias": hidden,
            "c_proj.weight": (hidden, width),
        }.items()
    }
    taps = [f"{'model.' * depth}h.0.mlp.{name}" for depth in range(16) for name in ("c_fc", "act")]
    corpus = write_lines(
        tmp_path / "in.jsonl", [json.dumps([1] * 1000)] * (shutil.disk_usage(tmp_path).total // 2**23 // 1000 + 1)
    )
    assert "free" in capture(corpus, "--tap", *taps, model=recorded.write(tmp_path / "wide"), fails=1)
    assert not (tmp_path / "store").exists()


def test_the_manifest_records_the_model_and_other_settings_are_refused(capture, corpus, model, tmp_path):
    copy = shutil.copytree(model, tmp_path / "copy")
    store = capture(corpus, model=copy)
    before = contents(store)
    assert manifest(store)["settings"].items() >= {"model": str(copy), "weights": "exact", "context": "1024"}.items()
    for other, word in [
        (("-w", "q8"), "other settings"),
        (("--context", 9), "context"),
        (("--skip-special",), "skip_special"),
    ]:
        assert word in capture(corpus, *other, model=copy, fails=1)
    assert "input" in capture(write_lines(tmp_path / "other.txt", LINES[::-1]), model=copy, fails=1)
    weights = bytearray((copy / "model.safetensors").read_bytes())
    weights[-2] ^= 1
    (copy / "model.safetensors").write_bytes(weights)
    assert "weights_hash" in capture(corpus, model=copy, fails=1)
    assert contents(store) == before


@pytest.mark.parametrize(
    ("lines", "more", "status", "words"),
    [
        ([" "], [], 1, "no token to capture"),
        (['{"text": "a"}', '{"body": "b"}'], [], 1, "line 2: text is missing"),
        (['{"text": "a"}', "", "{"], [], 1, "line 3"),
        (['{"text": null}'], [], 1, "a string or a list of token ids"),
        (["[1, 283]"], ["--format", "jsonl"], 1, "line 1 has the token id 283"),
        (["[1, -1]"], ["--format", "jsonl"], 1, "line 1"),
        (["a"], ["--format", "xml"], 1, "csv, tsv or auto"),
        (["a"], ["--context", 1], 1, "no room"),
        (["a"], ["--context", 9999], 1, "9999"),
        (["a"], ["--dtype", "f8"], 1, "bf16"),
        (["a"], ["--tap", "blocks.1.resid_post"], 1, TAP),
        (["a"], ["--from", "de"], 1, "encoder-decoder"),
        (["a"], ["--shard", "2/2"], 2, "from 0 to N-1"),
        (["a"], ["--shard", "1"], 2, "I/N"),
    ],
)
def test_bad_input_is_refused_before_anything_is_written(capture, tmp_path, lines, more, status, words):
    assert words in capture(write_lines(tmp_path / "in.txt", lines), *more, fails=status)
    assert not (tmp_path / "store").exists()


def test_a_pipe_can_be_sharded(capture, corpus):
    piped = capture("-", "--shard", "1/3", input="\n".join(LINES), name="piped")
    assert contents(piped) == contents(capture(corpus, "--shard", "1/3"))


def test_text_needs_a_tokenizer(capture, corpus):
    assert "has no tokenizer" in capture(corpus, model=MODELS / "gpt2", fails=1)


class LongCapture:
    """A capture of many shards, and the store that it gives when nothing disturbs it."""

    def __init__(self, executable: str, model: Path, folder: Path) -> None:
        corpus = write_lines(folder / "corpus.txt", sentences(400, 40))
        options = ["--tap", "layers.*", "--context", "48", "--skip-special", "--shard-rows", "401", "-t", "1"]
        self.command = [executable, "capture", model, "--input", corpus, *options, "--json", "-o"]
        self.finish(folder / "unbroken")
        self.expected = contents(folder / "unbroken")

    def start(self, store: Path, shards: int, stderr=subprocess.PIPE) -> subprocess.Popen:
        """Returns once the store has that many shards, or the run has ended."""
        process = subprocess.Popen([*self.command, store], stdout=subprocess.DEVNULL, stderr=stderr, text=True)
        while process.poll() is None and len(list(store.glob("shard-*.safetensors"))) < shards:
            time.sleep(0.0005)
        return process

    def finish(self, store: Path) -> dict:
        return json.loads(subprocess.run([*self.command, store], capture_output=True, check=True).stdout)


@pytest.fixture(scope="module")
def long_capture(strop_executable, model, tmp_path_factory) -> LongCapture:
    return LongCapture(strop_executable, model, tmp_path_factory.mktemp("long"))


@pytest.mark.filterwarnings("ignore:.*unfinished")
def test_killed_at_random_moments_it_loses_and_rewrites_nothing(long_capture, tmp_path):
    store, generator, rows, written = tmp_path / "store", random.Random(0), [0], {}
    for _ in range(12):
        process = long_capture.start(store, rows[-1] // 401 + generator.randint(1, 3))
        time.sleep(generator.uniform(0, 0.004))
        process.kill()
        process.communicate()
        rows.append(len(strop.Store(store)))
        for path in sorted(store.glob("shard-*.safetensors"))[: rows[-1] // 401]:
            assert path.read_bytes() == long_capture.expected[path.name]
            assert written.setdefault(path, path.stat().st_mtime_ns) == path.stat().st_mtime_ns
    report = long_capture.finish(store)
    assert rows == sorted(rows)
    assert len(set(rows)) > 2
    assert report["resumed_rows"] == rows[-1]
    assert contents(store) == long_capture.expected
    assert long_capture.finish(store)["resumed_rows"] == report["rows"]


def test_a_second_writer_is_refused_and_a_full_disk_loses_nothing(long_capture, tmp_path):
    store = tmp_path / "store"
    process = long_capture.start(store, 3)
    process.send_signal(signal.SIGSTOP)
    second = subprocess.run([*long_capture.command, store], capture_output=True, text=True, check=False)
    # From here on, each write of a shard stops short, as on a full disk.
    resource.prlimit(process.pid, resource.RLIMIT_FSIZE, (20_000, 20_000))
    process.send_signal(signal.SIGCONT)
    message = process.communicate()[1]
    assert second.returncode == 1
    assert "another" in second.stderr
    assert process.returncode == 1
    assert str(store) in message
    assert long_capture.finish(store)["resumed_rows"] >= 2 * 401
    assert contents(store) == long_capture.expected


def test_a_terminal_shows_rate_time_left_and_size(long_capture, tmp_path):
    ours, theirs = pty.openpty()
    process = long_capture.start(tmp_path / "store", 2, stderr=theirs)
    # The bar is drawn only now and then.
    process.send_signal(signal.SIGSTOP)
    time.sleep(0.15)
    process.send_signal(signal.SIGCONT)
    assert process.wait() == 0
    shown = os.read(ours, 1 << 16).decode()
    os.close(ours)
    os.close(theirs)
    assert all(word in shown for word in ("rows/s", " left, ", "B of "))


def test_memory_does_not_grow_with_the_input(strop_executable, model, tmp_path):
    def peak_kib(megabytes: int) -> int:
        record = json.dumps({"text": "the edge", "notes": "x" * 2**14}) + "\n"
        command = [strop_executable, "capture", model, "--tap", TAP, "-o", tmp_path / str(megabytes)]
        with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.DEVNULL, text=True) as process:
            for _ in range(64 * megabytes):
                process.stdin.write(record)
            status = Path(f"/proc/{process.pid}/status").read_text()
        assert process.returncode == 0
        return int(status.split("VmHWM:")[1].split()[0])

    assert peak_kib(21) - peak_kib(1) < 4096


def test_the_benchmark_reports_three_passes_and_leaves_nothing(strop_cli, tmp_path):
    done = strop_cli("bench", "capture", MODELS / "gpt2", "--tokens", 50, "--rounds", 1, "--folder", tmp_path, "--json")
    report = json.loads(done.stdout)
    assert [entry["pass"] for entry in report["passes"]] == ["plain", "retained", "written"]
    assert (report["taps"], report["status"]) == (2, "complete")
    assert list(tmp_path.iterdir()) == []

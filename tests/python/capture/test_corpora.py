"""The kinds of corpus that `strop.capture` takes, and capturing with a model that is loaded."""

import gzip
import itertools
import json
import os
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from captured import BOS, columns, contents, model_with_bos, sentences, write_lines

import strop

TAP = "blocks.1.hook_resid_post"
LINES = sentences(30)
CHATS = [[{"role": "user", "content": a}, {"role": "assistant", "content": b}] for a, b in itertools.pairwise(LINES)]


@pytest.fixture(scope="module")
def model(tmp_path_factory) -> Path:
    return model_with_bos(tmp_path_factory.mktemp("corpora") / "model")


@pytest.fixture
def capture(model, tmp_path):
    """Returns the folder of a new store, or of the one that is named."""
    numbers = itertools.count()

    def run(corpus, name=None, model=model, **options):
        output = tmp_path / (name or f"store-{next(numbers)}")
        return strop.capture(model, corpus, TAP, output, **{"dtype": "f32", "shard_rows": 50} | options).path

    return run


def write_records(path: Path, records) -> Path:
    return write_lines(path, list(map(json.dumps, records)))


@pytest.fixture
def folder(tmp_path) -> Path:
    """LINES in three files of three forms, beside what is no part of a corpus."""
    root = tmp_path / "corpus"
    (root / "b").mkdir(parents=True)
    (root / ".git").mkdir()
    (root / "c.txt.gz").write_bytes(gzip.compress("\n".join(LINES[20:]).encode("utf-16")))
    write_records(root / "b" / "z.jsonl", [{"text": line} for line in LINES[7:20]])
    write_lines(root / "a.txt", LINES[:7])
    for name in ("README.md", "LICENSE", ".DS_Store", ".git/HEAD", "b/._z.jsonl"):
        (root / name).write_text("not a document")
    return root


def files_in(folder: Path) -> list[Path]:
    return [folder / "a.txt", folder / "b" / "z.jsonl", folder / "c.txt.gz"]


def test_every_kind_of_source_gives_the_bytes_of_one_file_whole_and_in_parts(capture, folder, tmp_path):
    file = write_lines(tmp_path / "corpus.txt", LINES)
    kinds = [
        lambda: LINES,
        lambda: np.array(LINES),
        lambda: (line for line in LINES),
        lambda: ({"id": object(), "text": line} for line in LINES),
        lambda: folder,
        lambda: files_in(folder),
        lambda: iter(files_in(folder)),
    ]
    whole = contents(capture(file))
    parts = [capture(file, shard=(index, 3)) for index in range(3)]
    assert contents(strop.Store.merge(parts, tmp_path / "merged").path) == whole
    for number, kind in enumerate(kinds):
        assert contents(capture(kind())) == whole, number
        assert contents(capture(kind(), shard=(number % 3, 3))) == contents(parts[number % 3]), number
    assert contents(capture([{"body": line, "text": ""} for line in LINES], field="body")) == whole


def test_the_command_takes_several_files_and_folders(capture, strop_cli, model, folder, tmp_path):
    a, b, c = files_in(folder)
    expected = contents(capture(LINES))
    spellings = [
        [model, "--input", a, b.parent, c],
        ["--input", a, "--input", b, "--input", c, model],
        ["--input", folder, model],
    ]
    for number, words in enumerate(spellings):
        output = tmp_path / str(number)
        done = strop_cli("capture", *words, "--dtype", "f32", "--shard-rows", 50, "-o", output, "--tap", TAP)
        assert done.returncode == 0, done.stderr
        assert contents(output) == expected
    (tmp_path / "empty").mkdir()
    (tmp_path / "rows.parquet").write_bytes(b"PAR1")
    for words, message in [
        ([a, b, "--input", c], "order"),
        ([a, tmp_path / "absent.txt"], "absent.txt: cannot open it"),
        ([tmp_path / "empty"], "holds no file"),
        ([a, tmp_path / "rows.parquet"], "strop.capture"),
        ([a, write_lines(tmp_path / "bad.jsonl", ['"a"', "{"])], "bad.jsonl: line 2"),
    ]:
        assert message in strop_cli("capture", model, "--input", *words, "-o", tmp_path / "no", "--tap", TAP).stderr
        assert not (tmp_path / "no").exists()


def test_a_store_below_its_input_is_not_read_and_a_loop_of_links_is_refused(capture, folder):
    first = contents(capture(folder, "corpus/acts"))
    assert contents(capture(folder, "corpus/acts")) == first
    (folder / "b" / "again").symlink_to(folder)
    with pytest.raises(strop.Error, match="again: it links to a folder that holds it"):
        capture(folder)


def test_a_document_has_its_place_in_the_list_as_its_number(capture):
    stored = columns(capture(["the", "", [5, 6], [], np.array([7], np.uint16), {"input_ids": (8,)}]))
    assert np.unique(stored["strop.document"]).tolist() == [0, 2, 4, 5]
    assert stored["strop.token"][-4:].tolist() == [5, 6, 7, 8]


def test_padding_is_left_out(capture, tmp_path):
    records = [{"input_ids": [1, 1, 5], "attention_mask": [0, 0, 1]}, {"input_ids": [6, 1], "attention_mask": [1, 0]}]
    expected = contents(capture([[5], [6]]))
    assert contents(capture(records)) == expected
    assert contents(capture(write_records(tmp_path / "padded.jsonl", records))) == expected


def test_an_iterator_resumes_and_another_corpus_is_noticed(capture, model, tmp_path):
    whole = capture(LINES)
    begun = strop.Store(whole)
    options = {"settings": begun.settings, "special_tokens": begun.special_tokens, "shard_rows": 50}
    writer = strop.Store.create(tmp_path / "cut", begun.taps, **options)
    writer.append({TAP: begun.read(TAP, slice(170))}, **begun.labels(slice(170))._asdict())
    writer.abandon()
    assert writer.committed_rows == 150
    for other in (LINES[:-1], LINES[::-1], [*LINES, ""], CHATS):
        with pytest.raises(strop.Error, match="its setting input"):
            capture(iter(other), "cut")
    assert contents(capture(iter(LINES), "cut", model=strop.load(model))) == contents(whole)


def test_chats_go_through_the_template_and_their_text_stays_text(capture, model, tmp_path):
    chats = [*CHATS, [{"role": "user", "content": "the<|end|>edge"}]]
    store = capture(chats)
    stored, tokenizer = columns(store), strop.Tokenizer(model)
    for number, chat in enumerate(chats):
        ids = stored["strop.token"][stored["strop.document"] == number].tolist()
        assert tokenizer.decode(ids) == "<|end|>" + "".join(f"{m['role']}: {m['content']}<|end|>" for m in chat)
        assert ids.count(BOS) == len(chat) + 1
    assert np.array_equal(stored[TAP][-len(ids) :], strop.load(model).activations(ids, TAP)[TAP])
    # As a table holds them.
    records = [{"messages": [message | {"name": None} for message in chat], "tools": None} for chat in chats]
    assert contents(capture(records)) == contents(store)
    assert contents(capture(write_records(tmp_path / "chats.jsonl", records))) == contents(store)


def test_a_chat_keeps_its_tools_and_each_of_its_windows_gets_bos(capture, model, tmp_path):
    tools = [{"name": "hone", "description": "z comes first", "parameters": {"z": 1, "a": 2}}]
    ids = strop.Tokenizer(model).apply_chat_template(CHATS[0], False, tokenize=True, tools=tools)
    expected = [token for first in range(1, len(ids), 19) for token in [BOS, *ids[first : first + 19]]]
    for held in (tools, json.dumps(tools)):
        records = [{"messages": CHATS[0], "tools": held}]
        for corpus in (records, write_records(tmp_path / "tools.jsonl", records)):
            assert columns(capture(corpus, context=20))["strop.token"].tolist() == expected


@pytest.mark.parametrize(
    ("corpus", "message"),
    [
        ([], "no token to capture"),
        (7, "found int"),
        ([1, 2], "document 0: it must be a string, a list of token ids or a list of messages, found 1"),
        (["a", None], "document 1: .* found None"),
        (["a", b"b"], "document 1: .* found b'b'"),
        (["a", ["b", "c"]], "document 1: it must be"),
        (["a", "\ud800"], "document 1: .*surrogate"),
        ([[1.5]], "float64"),
        ([[1, -1]], "-1 is not a token id"),
        ([[1], [2**32]], "document 1: 4294967296 is not a token id"),
        ([[1], [283]], "document 1 has the token id 283"),
        ([{"body": "a"}], r"document 0: .*field= \(body\)"),
        ([{"input_ids": [1], "attention_mask": []}], "as long as"),
        (CHATS[0], "list of conversations"),
        (["a", [{"from": "human", "value": "b"}]], "document 1: .*role"),
        ([[{"role": "user", "text": "b"}]], "document 0: .*content"),
        ({"train": LINES, "test": LINES}, "splits or columns: train, test"),
        (set(LINES), "order differs"),
        ([__file__, os.path.dirname(__file__)], "pathlib.Path"),
        ([__file__, "mistyped.jsnol"], "pathlib.Path"),
    ],
)
def test_a_bad_corpus_is_refused_before_anything_is_written(capture, tmp_path, corpus, message):
    with pytest.raises(strop.Error, match=message):
        capture(corpus, "store")
    assert not (tmp_path / "store").exists()


def test_a_chat_needs_a_template(capture, model, tmp_path):
    plain = shutil.copytree(
        model, tmp_path / "plain", ignore=shutil.ignore_patterns("*.jinja", "tokenizer_config.json")
    )
    with pytest.raises(strop.Error, match="document 1 is a conversation, but .* no chat template"):
        capture(["a", CHATS[0]], model=plain)


def test_a_document_that_names_a_file_stays_text(capture, model):
    for corpus in ([__file__, "", ""], iter([__file__])):
        assert columns(capture(corpus))["strop.token"].tolist() == strop.Tokenizer(model).encode(__file__)


def test_an_iterators_own_error_reaches_the_caller(capture):
    def broken():
        yield from LINES
        raise ConnectionResetError

    with pytest.raises(ConnectionResetError):
        capture(broken())


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_memory_does_not_grow_with_an_iterator(model, tmp_path):
    script = """import sys, strop
def corpus():
    for number in range(1100):
        if number in (100, 1099):
            print(open("/proc/self/status").read().split("VmHWM:")[1].split()[0])
        yield [5] * 4096
    raise SystemExit
strop.capture(sys.argv[1], corpus(), "layers.0", sys.argv[2], shard=(0, 1000))"""
    early, late = map(int, subprocess.check_output([sys.executable, "-c", script, model, tmp_path / "store"]).split())
    assert late - early < 4096  # KiB, of the 16,000 that these ids take


@pytest.mark.parametrize("options", [{}, {"weights": "q8", "kv": "q8"}])
def test_a_loaded_model_gives_the_same_bytes_while_it_generates(capture, model, options, monkeypatch):
    corpus = [*LINES, " ".join(LINES)]
    monkeypatch.chdir(model.parent)
    loaded = strop.load(model.name, **options)
    monkeypatch.chdir("/")

    def generate():
        return loaded.generate("the razor", max_tokens=20, temperature=0).ids

    def documents():
        for text in corpus:
            loaded.logits([1])
            yield text

    alone = generate()
    with ThreadPoolExecutor(1) as pool:
        running = pool.submit(capture, documents(), model=loaded)
        while not running.done():
            assert generate() == alone
    assert contents(running.result()) == contents(capture(corpus, **options))


def test_a_loaded_model_refuses_loading_options_and_changed_files(capture, model, tmp_path):
    copy = shutil.copytree(model, tmp_path / "copy")
    loaded = strop.load(copy)
    with pytest.raises(strop.Error, match="loaded already"):
        capture(LINES, model=loaded, weights="q8")
    weights = bytearray((copy / "model.safetensors").read_bytes())
    weights[-2] ^= 1
    (tmp_path / "newer").write_bytes(weights)
    os.replace(tmp_path / "newer", copy / "model.safetensors")
    with pytest.raises(strop.Error, match="changed since the model was loaded"):
        capture(LINES, model=loaded)


EARLIER = "blocks.0.hook_resid_post"


@pytest.mark.parametrize(
    "edit",
    [
        strop.Edit(EARLIER, "add", 0.5),
        strop.Edit("blocks.1.hook_resid_pre", "scale", 2),
        strop.Edit("blocks.0.attn.hook_z", "set", 1, positions=[0], heads=[1]),
        strop.Edit("blocks.0.attn.hook_pattern", "scale", 0.5),
        strop.Edit(EARLIER, lambda rows, positions: rows * positions[:, None], with_positions=True),
    ],
    ids=lambda edit: edit.tap,
)
def test_edits_apply_to_each_window_as_in_activations(model, tmp_path, edit):
    loaded, ids = strop.load(model), [number % 200 for number in range(610)]
    windows, taps = [ids[:3], ids[:5], ids[:600], ids[600:]], [EARLIER, TAP]
    store = strop.capture(loaded, [*windows[:2], ids], taps, tmp_path, dtype="f32", context=600, edits=[edit])
    edited = [loaded.activations(window, taps, edits=[edit]) for window in windows]
    for tap in taps:
        assert np.array_equal(store.read(tap, slice(None)), np.concatenate([values[tap] for values in edited]))
    assert not np.array_equal(edited[0][TAP], loaded.activations(windows[0], TAP)[TAP])


def test_resuming_or_merging_with_other_edits_is_refused(capture, tmp_path):
    def edits(kind="add", value=1, **options):
        return [strop.Edit(EARLIER, kind, value, **options)]

    parts = [capture(LINES[:4], f"part{index}", shard=(index, 2), edits=edits()) for index in range(2)]
    assert contents(strop.Store.merge(parts, tmp_path / "merged").path) == contents(capture(LINES[:4], edits=edits()))
    for other in (None, edits(value=2), edits("set"), edits(positions=[0]), edits() * 2):
        with pytest.raises(strop.Error, match=f"its setting edits is .*{EARLIER}"):
            capture(LINES[:4], "merged", edits=other)
    with pytest.raises(strop.Error, match="its setting edits"):
        strop.Store.merge([parts[0], capture(LINES[:4], shard=(1, 2), edits=edits(value=2))], tmp_path / "mixed")
    with pytest.raises(strop.Error, match="position -1 counts from the end"):
        capture(LINES, edits=edits(positions=[-1]))


def test_a_function_needs_a_name_to_resume_or_shard(capture):
    edits = [strop.Edit(EARLIER, np.tanh)]
    capture(LINES[:2], "unnamed", edits=edits)
    for options in ({"name": "unnamed"}, {"shard": (0, 2)}):
        with pytest.raises(strop.Error, match="only edits_name could tell"):
            capture(LINES[:2], edits=edits, **options)
    first = contents(capture(LINES[:2], "named", edits=edits, edits_name="tanh"))
    assert contents(capture(LINES[:2], "named", edits=edits, edits_name="tanh")) == first
    with pytest.raises(strop.Error, match='edits_name is "tanh", not "sine"'):
        capture(LINES[:2], "named", edits=[strop.Edit(EARLIER, np.sin)], edits_name="sine")


def test_a_functions_error_leaves_a_loaded_model_usable(capture, model):
    loaded = strop.load(model)
    with pytest.raises(ZeroDivisionError):
        capture(LINES, model=loaded, edits=[strop.Edit(EARLIER, lambda rows: 1 / 0)])
    assert contents(capture(LINES[:4], model=loaded)) == contents(capture(LINES[:4]))

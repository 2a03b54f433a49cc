import json
import os
import shutil
import signal
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from comparison import assert_close
from recorded import MODELS, read_safetensors, write_safetensors
from recorded_encoders import EMBEDDERS, ENCODERS, LONG, QUERIES, RERANKERS, SHORT, TEXTS, altered, reference

import strop


def load(name, **options):
    return strop.load(ENCODERS / name, **options)


def results(model, texts):
    if model.embedder.is_reranker:
        return model.rerank(QUERIES[0], texts, truncate=True)
    return model.embed(texts, truncate=True)


@pytest.mark.parametrize("name", EMBEDDERS)
def test_vectors_match_sentence_transformers(name):
    model, expected = load(name), reference(name)
    vectors = model.embed(TEXTS, truncate=True)
    assert (vectors.dtype, vectors.shape[1]) == (np.float32, model.embedder.width)
    assert_close(vectors, expected["vectors"])
    if "query_vectors" in expected:
        assert_close(model.embed(TEXTS, prompt_name="query", truncate=True), expected["query_vectors"])
        assert_close(model.embed(TEXTS, prompt="the edge, ", truncate=True), expected["query_vectors"])


@pytest.mark.parametrize("name", RERANKERS)
def test_scores_match_cross_encoder(name):
    model = load(name)
    assert_close([model.rerank(query, TEXTS, truncate=True) for query in QUERIES], reference(name)["scores"])


@pytest.mark.parametrize("name", EMBEDDERS + RERANKERS)
def test_tokens_and_taps_match_transformers(name):
    model, expected = load(name), reference(name)
    assert model.tokenizer.encode(LONG)[:270] == expected["ids"].tolist()
    tap = "blocks.0.hook_resid_post"
    assert_close(model.activations(expected["ids"], tap)[tap][::30], expected["hidden"])


@pytest.mark.parametrize("weights", ["exact", "q4"])
@pytest.mark.parametrize("name", EMBEDDERS + RERANKERS)
def test_a_text_has_the_same_bits_in_any_batch(name, weights):
    model = load(name, weights=weights, threads=1)
    alone = np.concatenate([results(model, [text]) for text in TEXTS])
    order = np.random.default_rng(0).integers(len(TEXTS), size=24)
    assert np.array_equal(results(load(name, weights=weights, threads=3), [TEXTS[i] for i in order]), alone[order])


@pytest.mark.parametrize("name", ["bert", "qwen3-mean", "bert-reranker"])
def test_threads_share_a_model(name):
    model = load(name, threads=1)
    expected = results(model, TEXTS)
    with ThreadPoolExecutor(4) as pool:
        for found in pool.map(lambda _: results(model, TEXTS), range(8)):
            assert np.array_equal(found, expected)


def test_a_decoder_with_a_head_embeds_between_its_tokens():
    model = load("qwen3-mean")
    expected = model.generate("the", 6)
    stream = model.stream("the", 6)
    for _ in stream:
        assert_close(model.embed(TEXTS, truncate=True), reference("qwen3-mean")["vectors"])
    assert stream.result == expected


def test_ctrl_c_is_answered_and_loses_nothing():
    model = load("xlm-roberta", threads=1)
    ids = [reference("xlm-roberta")["ids"]] * 20_000
    timer = threading.Timer(0.3, os.kill, [os.getpid(), signal.SIGINT])
    timer.start()
    with pytest.raises(KeyboardInterrupt):
        model.embed(ids)
    timer.join()
    assert_close(model.embed(TEXTS, truncate=True), reference("xlm-roberta")["vectors"])


@pytest.mark.parametrize("name", ["bert", "xlm-roberta", "bert-reranker", "modernbert-modular-reranker", "qwen3-last"])
def test_a_quantised_folder_keeps_its_modules(name, strop_cli, tmp_path):
    done = strop_cli("quantize", ENCODERS / name, "-w", "q8_0", "--no-calibrate", "-o", tmp_path / "q8")
    assert done.returncode == 0, done.stderr
    found, exact = results(strop.load(tmp_path / "q8"), TEXTS), results(load(name), TEXTS)
    assert not np.array_equal(found, exact)
    assert_close(found, exact, 0.1)
    assert np.array_equal(found, results(strop.load(ENCODERS / name, weights="q8_0"), TEXTS))


def test_inspect_and_capture(ask, tmp_path):
    report = ask("inspect", ENCODERS / "bert", "-w", "q8,mlp=q4")
    assert report["embedder"] == {"task": "embed", "width": 35, "max_tokens": 300, "prompts": ["document", "query"]}
    formats = {matrix["name"]: matrix["format"] for matrix in report["matrices"]}
    assert (formats["encoder.layer.1.attention.self.key"], formats["encoder.layer.1.output.dense"]) == ("q8", "q4")
    ids = reference("bert")["ids"]
    (tmp_path / "ids.jsonl").write_text(json.dumps(ids.tolist()))
    options = ["--tap", "bert.encoder.layer.0", "--dtype", "f32", "-o", tmp_path / "store"]
    ask("capture", ENCODERS / "bert", "--input", tmp_path / "ids.jsonl", *options)
    ask("store", "export", tmp_path / "store", "-o", tmp_path / "rows.npy")
    assert_close(np.load(tmp_path / "rows.npy")[::30], reference("bert")["hidden"])


def test_long_text_is_refused_by_default():
    model = load("bert-older")
    assert model.embed(["a " * 38]).shape == (1, 20)
    with pytest.raises(strop.Error, match=r'text 2 of 3 \("a a .*has 41 tokens.*at most 40.*truncate'):
        model.embed(["a", "a " * 39, "a"])
    with pytest.raises(strop.Error, match=r"text 1 of 1 .* has over 40 tokens"):
        model.embed(["a " * 500_000])
    assert np.array_equal(model.embed(["a " * 500_000], truncate=True), model.embed(["a " * 38]))
    with pytest.raises(strop.Error, match=r"text 2 of 2 .*with the query, has 65 tokens.*at most 64"):
        load("bert-reranker").rerank("a " * 31, ["a " * 30, "a " * 31])
    with pytest.raises(strop.Error, match=r"the query .*at most 64"):
        load("bert-reranker").rerank(LONG, ["a"])


def test_truncation_follows_the_tokenizers_side(tmp_path):
    model = strop.load(altered("bert-older", tmp_path / "m", "tokenizer_config.json", truncation_side="left"))
    assert np.array_equal(model.embed(["b " * 50 + "a " * 38], truncate=True), model.embed(["a " * 38]))


def test_token_ids_are_read_as_they_are():
    model = load("xlm-roberta")
    ids = [model.tokenizer.encode(text) for text in TEXTS]
    assert np.array_equal(model.embed(ids, truncate=True), model.embed(TEXTS, truncate=True))
    for given, message in [(ids, "text 6 of 7 has"), ([[0, 1, 2]], "padding"), ([[9999]], "outside"), ([[]], "no tok")]:
        with pytest.raises(strop.Error, match=message):
            model.embed(given)


def test_text_stays_text():
    reranker = load("bert-reranker")
    assert np.array_equal(reranker.rerank("a [SEP] b", ["[CLS] c"]), reranker.rerank("a [ SEP ] b", ["[ CLS ] c"]))
    model = load("xlm-roberta")
    assert not np.array_equal(model.embed(["a </s> b"]), model.embed([model.tokenizer.encode("a </s> b")]))
    assert np.isfinite(model.embed(["a <pad> b"])).all()


def test_dimensions_need_a_model_that_was_trained_for_them(tmp_path):
    whole = load("bert").embed(SHORT[:3], dimensions=35)
    with pytest.raises(strop.Error, match=r"dimensions must be 35.*is_matryoshka"):
        load("bert").embed(SHORT[:3], dimensions=8)
    model = strop.load(altered("bert", tmp_path / "m", matryoshka_dimensions=[8, 16]))
    assert_close(model.embed(SHORT[:3], dimensions=8), whole[:, :8] / np.linalg.norm(whole[:, :8], axis=1)[:, None])
    with pytest.raises(strop.Error, match="not among the matryoshka_dimensions"):
        model.embed(SHORT[:3], dimensions=9)


def test_no_texts_give_no_rows():
    assert load("bert").embed([]).shape == (0, 35)
    assert load("bert-reranker").rerank("a", []).shape == (0,)


@pytest.mark.parametrize(
    ("name", "call", "message"),
    [
        ("bert", lambda model: model.generate("a"), "cannot generate text. Use `strop embed`"),
        ("bert", lambda model: model.logits([1]), "cannot generate"),
        ("bert", lambda model: model.translate(["a"]), "cannot generate"),
        ("bert-reranker", lambda model: model.chat([{"role": "user", "content": "a"}]), "Use `strop rerank`"),
        ("qwen3-last", lambda model: model.generate("a"), "cannot generate"),
        ("bert", lambda model: model.rerank("a", ["b"]), "no head that scores"),
        ("bert-reranker", lambda model: model.embed(["a"]), "is a reranker"),
        (MODELS / "llama", lambda model: model.embed([[1]]), "made to generate text"),
        ("bert", lambda model: model.embed("a"), "must be a list"),
        ("bert", lambda model: model.embed(["a", None]), "text 2 of 2 must be a str"),
        ("bert", lambda model: model.embed(["a"], prompt_name="title"), "It has document, query"),
        ("bert", lambda model: model.embed(["a"], prompt_name="query", prompt="b"), "not both"),
        ("bert", lambda model: model.embed([[2, 3]], prompt="b"), "Leave out the prompt"),
    ],
)
def test_the_wrong_call_is_explained(name, call, message):
    with pytest.raises(strop.Error, match=message):
        call(load(name))


@pytest.mark.parametrize(
    ("name", "file", "key", "value"),
    [
        ("bert", "config.json", "position_embedding_type", "relative_key"),
        ("bert", "config.json", "is_decoder", True),
        ("bert", "config.json", "hidden_act", "mish"),
        ("bert", "config.json", "num_attention_heads", 3),
        ("xlm-roberta", "config.json", "pad_token_id", 299),
        ("modernbert-reranker", "config.json", "classifier_pooling", "max"),
        ("roberta-reranker", "config.json", "sbert_ce_default_activation_function", "torch.nn.Softmax"),
        ("bert", "1_Pooling/config.json", "pooling_mode", "median"),
        ("bert-older", "1_Pooling/config.json", "pooling_mode_median_tokens", True),
        ("bert", "2_Dense/config.json", "activation_function", "mine.Tanh"),
        ("bert", "2_Dense/config.json", "use_residual", True),
        ("bert", "2_Dense/config.json", "in_features", 20),
        ("bert", "2_Dense/config.json", "module_input_name", "token_embeddings"),
        ("bert", "sentence_bert_config.json", "query_length", 32),
        ("bert", "sentence_bert_config.json", "transformer_task", "fill-mask"),
        ("bert", "sentence_bert_config.json", "config_args", {"hidden_act": "relu"}),
        ("bert", "config_sentence_transformers.json", "model_type", "SparseEncoder"),
        ("bert", "config_sentence_transformers.json", "default_prompt_name", "title"),
        ("qwen3-last", "sentence_bert_config.json", "modality_config", {"message": {"method": "forward"}}),
        ("qwen3-last", "config.json", "is_causal", False),
    ],
)
def test_what_is_unsupported_is_refused_by_its_key(name, file, key, value, tmp_path):
    with pytest.raises(strop.Error, match=f"{file}: {key}"):
        strop.load(altered(name, tmp_path / "m", file, **{key: value})).embed(["a"])


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda modules: modules[2].update(type="sentence_transformers.models.LSTM"), "LSTM"),
        (lambda modules: modules[2].update(type="mine.Dense"), "mine.Dense"),
        (lambda modules: modules[2].update(path="../2_Dense"), "inside the model's folder"),
        (lambda modules: modules.pop(1), "one Pooling"),
        (lambda modules: modules[2].update(path="1_Pooling"), "1_Pooling/config.json"),
    ],
)
def test_other_modules_are_refused(change, message, tmp_path):
    path = altered("bert", tmp_path / "m") / "modules.json"
    modules = json.loads(path.read_text())
    change(modules)
    path.write_text(json.dumps(modules))
    with pytest.raises(strop.Error, match=message):
        strop.load(path.parent)


def test_unsupported_modules_leave_a_decoder_able_to_generate(tmp_path):
    model = strop.load(altered("qwen3-mean", tmp_path / "m", "1_Pooling/config.json", pooling_mode="median"))
    assert model.embedder is None
    assert model.generate("the", 3) == load("qwen3-mean").generate("the", 3)


def test_a_classifier_of_several_labels_is_no_reranker(tmp_path):
    folder = altered("modernbert-reranker", tmp_path / "m", id2label={"0": "no", "1": "yes"})
    tensors = read_safetensors(folder / "model.safetensors")
    doubled = {name: np.concatenate([values] * 2) for name, values in tensors.items() if name.startswith("classifier")}
    write_safetensors(folder / "model.safetensors", tensors | doubled)
    with pytest.raises(strop.Error, match=r"2 labels \(id2label"):
        strop.load(folder).rerank("a", ["b"])


def test_damaged_weights_give_no_vector(tmp_path):
    folder = shutil.copytree(ENCODERS / "bert", tmp_path / "m")
    tensors = read_safetensors(folder / "model.safetensors")
    tensors["encoder.layer.1.output.dense.bias"][3] = np.inf
    write_safetensors(folder / "model.safetensors", tensors)
    with pytest.raises(strop.Error, match="NaN or infinity"):
        strop.load(folder).embed(["a"])

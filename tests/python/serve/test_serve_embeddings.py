from concurrent.futures import ThreadPoolExecutor

import numpy as np
import openai
import pytest
from comparison import assert_close
from recorded_encoders import ENCODERS, LONG, QUERIES, SHORT, TEXTS, altered, reference
from serving import serving

import strop


@pytest.fixture(scope="module")
def server(strop_executable, tmp_path_factory):
    nested = altered("bert", tmp_path_factory.mktemp("models") / "nested", is_matryoshka=True)
    models = [ENCODERS / name for name in ("bert", "xlm-roberta", "qwen3-mean", "bert-reranker")]
    with serving(strop_executable, *models, nested) as running:
        yield running


def vectors(reply):
    assert [entry.index for entry in reply.data] == list(range(len(reply.data)))
    return np.array([entry.embedding for entry in reply.data], np.float32)


# Asked for no format, the client asks for base64 and decodes it.
@pytest.mark.parametrize("options", [{}, {"encoding_format": "float"}], ids=["base64", "float"])
@pytest.mark.parametrize("name", ["bert", "xlm-roberta", "qwen3-mean"])
def test_vectors(server, name, options):
    reply = server.client().embeddings.create(model=name, input=TEXTS, extra_body={"truncate": True}, **options)
    assert reply.model == name
    assert_close(vectors(reply), reference(name)["vectors"])
    assert np.array_equal(vectors(reply), strop.load(ENCODERS / name).embed(TEXTS, truncate=True))


def test_every_form_of_input(server):
    create, model = server.client().embeddings.create, strop.load(ENCODERS / "xlm-roberta")
    ids = [model.tokenizer.encode(text) for text in SHORT]
    for given, count in [(SHORT[0], 1), (ids[0], 1), (SHORT, len(SHORT)), (ids, len(SHORT))]:
        reply = create(model="xlm-roberta", input=given)
        assert np.array_equal(vectors(reply), model.embed(SHORT[:count]))
        assert reply.usage.prompt_tokens == reply.usage.total_tokens == sum(map(len, ids[:count]))


def test_prompts_and_dimensions(server):
    create = server.client().embeddings.create
    asked = create(model="bert", input=TEXTS, dimensions=35, extra_body={"prompt_name": "query", "truncate": True})
    assert_close(vectors(asked), reference("bert")["query_vectors"])
    for width in (1, 2, 3):  # each length of base64's padding
        start = reference("bert")["vectors"][:1, :width]
        assert_close(vectors(create(model="nested", input=TEXTS[0], dimensions=width)), start / np.linalg.norm(start))


def test_clients_share_a_model(server):
    create = server.client().embeddings.create
    with ThreadPoolExecutor(4) as pool:
        found = list(pool.map(lambda text: vectors(create(model="bert", input=[text] * 40)), SHORT))
    assert np.array_equal(np.array(found)[:, -1], strop.load(ENCODERS / "bert").embed(SHORT))


def test_rerank(server):
    body = {"query": QUERIES[0], "documents": [{"text": TEXTS[0]}, *TEXTS[1:]], "truncate": True}
    results = server.client().post("/rerank", body=body, cast_to=object)["results"]
    scores = reference("bert-reranker")["scores"][0]
    assert [result["index"] for result in results] == np.argsort(-scores).tolist()
    assert_close([result["relevance_score"] for result in results], np.sort(scores)[::-1])
    best = server.post("/v1/rerank", body | {"top_n": 2, "return_documents": True}).json["results"]
    assert best == [result | {"document": {"text": TEXTS[result["index"]]}} for result in results[:2]]


@pytest.mark.parametrize(
    ("route", "body", "code", "message"),
    [
        ("embeddings", {"input": ["a", LONG]}, "context_length_exceeded", "input[1]"),
        ("embeddings", {"input": "a", "dimensions": 8}, "invalid_request", "dimensions must be 35"),
        ("embeddings", {"input": "a", "encoding_format": "int8"}, "invalid_request", "float or base64"),
        ("embeddings", {"input": "a", "normalize": False}, "unsupported_parameter", "normalize"),
        ("embeddings", {"input": []}, "invalid_request", "from 1 to 2048"),
        ("embeddings", {"input": ["a"] * 2049}, "invalid_request", "from 1 to 2048"),
        ("embeddings", {}, "invalid_request", "input must be"),
        ("embeddings", {"input": [100257]}, "invalid_request", "own tokenizer"),
        ("embeddings", {"input": "a", "model": "bert-reranker"}, "wrong_kind_of_model", "embedding"),
        ("rerank", {"query": "a", "documents": ["a", LONG]}, "context_length_exceeded", "documents[1]"),
        ("rerank", {"documents": ["a"]}, "invalid_request", "query"),
        ("rerank", {"query": "a"}, "invalid_request", "documents"),
        ("rerank", {"query": "a", "documents": ["a"], "model": "bert"}, "wrong_kind_of_model", "reranking"),
    ],
)
def test_refusals(server, route, body, code, message):
    answer = server.post(f"/v1/{route}", body)
    assert (answer.status, answer.json["error"]["code"]) == (400, code)
    assert message in answer.json["error"]["message"]


def test_an_encoder_does_not_chat(server):
    with pytest.raises(openai.NotFoundError, match="no text model"):
        server.client().chat.completions.create(model="bert", messages=[{"role": "user", "content": "a"}])

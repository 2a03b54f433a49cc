"""The OpenAI routes, through the official client."""

import numpy as np
import openai
import pytest
from chat_templates import LLAMA, TOOLS, TURNS, assistant, chat_model, reference, user
from serving import serving

import strop

# The client says so of /v1/completions.
pytestmark = pytest.mark.filterwarnings("ignore:deprecated")

CONTEXT = 200
HI = [user("Hi")]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return chat_model(tmp_path_factory.mktemp("chat"), max_position_embeddings=CONTEXT)


@pytest.fixture(scope="module")
def model(folder):
    return strop.load(folder, threads=1)


@pytest.fixture(scope="module")
def client(strop_executable, folder):
    with serving(strop_executable, folder) as server:
        yield server.client()


def chat(client, messages=HI, **options):
    return client.chat.completions.create(
        model="any", messages=messages, **{"temperature": 0, "max_tokens": 20} | options
    )


def complete(client, prompt="The razor", **options):
    return client.completions.create(model="any", prompt=prompt, **{"temperature": 0} | options)


def prompt_ids(model, messages=HI, **variables):
    return model.tokenizer.encode(reference(TURNS, messages, **variables), add_special_tokens=False)


def log_softmax(logits):
    return logits - np.logaddexp.reduce(logits.astype(np.float64), axis=-1, keepdims=True)


def test_models(client, folder):
    assert [entry.id for entry in client.models.list()] == [folder.name]
    assert client.models.retrieve("org/name").id == folder.name


def test_chat_whole_and_streamed(client, model):
    ids = prompt_ids(model)
    expected = model.generate(ids, max_tokens=20).text
    whole = chat(client)
    assert (whole.object, whole.choices[0].message.role) == ("chat.completion", "assistant")
    assert (whole.choices[0].message.content, whole.choices[0].finish_reason) == (expected, "length")
    usage = whole.usage
    assert (usage.prompt_tokens, usage.completion_tokens, usage.total_tokens) == (len(ids), 20, len(ids) + 20)

    *chunks, last = chat(client, stream=True, stream_options={"include_usage": True})
    assert "".join(chunk.choices[0].delta.content or "" for chunk in chunks) == expected
    assert [chunk.choices[0].finish_reason for chunk in chunks] == [None] * (len(chunks) - 1) + ["length"]
    assert len(chunks) > 5 and len({chunk.id for chunk in chunks}) == 1 and chunks[0].id != whole.id
    assert (last.choices, last.usage.total_tokens) == ([], usage.total_tokens)

    with client.chat.completions.stream(model="any", messages=HI, temperature=0, max_completion_tokens=20) as stream:
        message = [event for event in stream if event.type == "chunk"][-1].snapshot.choices[0].message
    assert (message.role, message.content) == ("assistant", expected)


def test_messages_reach_the_template(client, model):
    parts = [{"type": "text", "text": 'a "b"'}, {"type": "text", "text": "東"}]
    sent = [{"role": "developer", "content": "Be brief"}, user(parts), assistant("\\\x00", tool_calls=None), user("")]
    meant = [{"role": "system", "content": "Be brief"}, user('a "b"\n東'), assistant("\\\x00"), user("")]
    reply = chat(client, sent, extra_body={"chat_template_kwargs": {"lead": "So"}})
    assert reply.choices[0].message.content == model.generate(prompt_ids(model, meant, lead="So"), max_tokens=20).text


def test_completions(client, model):
    expected = [model.generate(prompt, max_tokens=16).text for prompt in ("The razor", "A strop")]
    assert complete(client).choices[0].text == expected[0]
    assert complete(client, model.tokenizer.encode("The razor")).choices[0].text == expected[0]
    assert "".join(chunk.choices[0].text for chunk in complete(client, stream=True)) == expected[0]
    several = complete(client, ["The razor", "A strop"], n=2)
    assert [(choice.index, choice.text) for choice in several.choices] == [(i, expected[i // 2]) for i in range(4)]
    assert several.usage.prompt_tokens == len(model.tokenizer.encode("The razor") + model.tokenizer.encode("A strop"))
    assert several.usage.completion_tokens == 64


def test_without_a_limit_a_chat_fills_the_context(client):
    reply = chat(client, max_tokens=None)
    assert (reply.choices[0].finish_reason, reply.usage.total_tokens) == ("length", CONTEXT + 1)


def test_stop_strings(client):
    text = chat(client, max_tokens=60).choices[0].message.content
    stop = text[12:15]
    expected = text[: text.index(stop)]
    choice = chat(client, max_tokens=60, stop=stop).choices[0]
    assert (choice.message.content, choice.finish_reason) == (expected, "stop")
    chunks = list(chat(client, max_tokens=60, stop=["never said", stop], stream=True))
    assert "".join(chunk.choices[0].delta.content or "" for chunk in chunks) == expected
    assert chunks[-1].choices[0].finish_reason == "stop"


def test_seeds_and_sampling_options(client, model):
    shaping = {"top_k": 40, "min_p": 0.01, "repetition_penalty": 1.3}
    choices = chat(client, temperature=1.5, top_p=0.9, seed=7, n=2, extra_body=shaping).choices
    for choice, seed in zip(choices, (7, 8), strict=True):
        expected = model.generate(prompt_ids(model), max_tokens=20, temperature=1.5, top_p=0.9, seed=seed, **shaping)
        assert choice.message.content == expected.text
    assert len({chat(client, temperature=2).choices[0].message.content for _ in range(2)}) == 2


def test_penalties_and_bias_follow_openais_formula(client, model):
    ids = model.tokenizer.encode("The razor")
    bias, counts = np.zeros((2, model.logits(ids).shape[1]))
    bias[[70, 71]] = 6, 5
    generated = []
    for _ in range(40):
        generated.append(int(np.argmax(model.logits(ids + generated)[-1] + bias - 0.3 * counts - 0.9 * (counts > 0))))
        counts[generated[-1]] += 1
    options = {"max_tokens": 40, "logit_bias": {70: 6, 71: 5}}
    text = complete(client, frequency_penalty=0.3, presence_penalty=0.9, **options).choices[0].text
    assert text == model.tokenizer.decode(generated) != complete(client, **options).choices[0].text


def test_logprobs_are_the_models_own(client, model):
    ids = prompt_ids(model)
    options = {"temperature": 1.5, "seed": 3, "max_tokens": 30}
    generated = model.generate(ids, **options).ids
    table = log_softmax(model.logits(ids + generated)[len(ids) - 1 : -1])
    chosen = table[np.arange(30), generated]

    choice = chat(client, logprobs=True, top_logprobs=3, **options).choices[0]
    steps = choice.logprobs.content
    np.testing.assert_allclose([step.logprob for step in steps], chosen, atol=1e-4)
    np.testing.assert_allclose(
        [[top.logprob for top in step.top_logprobs] for step in steps], -np.sort(-table)[:, :3], atol=1e-4
    )
    assert b"".join(bytes(step.bytes) for step in steps).decode(errors="replace") == choice.message.content
    chunks = chat(client, logprobs=True, top_logprobs=3, stream=True, **options)
    assert [
        step for chunk in chunks if chunk.choices[0].logprobs for step in chunk.choices[0].logprobs.content
    ] == steps

    legacy = complete(client, ids, logprobs=2, **options).choices[0].logprobs
    np.testing.assert_allclose(legacy.token_logprobs, chosen, atol=1e-4)
    np.testing.assert_allclose([max(top.values()) for top in legacy.top_logprobs], table.max(axis=1), atol=1e-4)
    assert legacy.tokens == [step.token for step in steps]
    assert all(token in top for token, top in zip(legacy.tokens, legacy.top_logprobs, strict=True))
    assert legacy.text_offset[0] == 0 and legacy.text_offset == sorted(legacy.text_offset)


def test_echo_scores_the_prompt(client, model):
    text = "The razor, é."
    ids = model.tokenizer.encode(text)
    after = model.generate(ids, max_tokens=2)
    table = log_softmax(model.logits(ids + after.ids)[:-1])
    chosen = table[np.arange(len(table)), (ids + after.ids)[1:]]
    for choice in complete(client, [ids, text], echo=True, logprobs=1, max_tokens=2, n=2).choices:
        scores = choice.logprobs
        assert choice.text == text + after.text and scores.token_logprobs[0] is scores.top_logprobs[0] is None
        np.testing.assert_allclose(scores.token_logprobs[1:], chosen, atol=1e-4)
        np.testing.assert_allclose([max(top.values()) for top in scores.top_logprobs[1:]], table.max(axis=1), atol=1e-4)
        assert scores.text_offset[len(ids) - 1 : len(ids) + 1] == [len(text) - 1, len(text)]
    chunks = [chunk.choices[0] for chunk in complete(client, text, echo=True, logprobs=1, max_tokens=2, stream=True)]
    assert [token for chunk in chunks if chunk.logprobs for token in chunk.logprobs.tokens] == scores.tokens
    alone = complete(client, text, echo=True, logprobs=0, max_tokens=0)
    assert alone.choices[0].logprobs.token_logprobs == scores.token_logprobs[: len(ids)]
    assert (alone.choices[0].text, alone.usage.total_tokens) == (text, len(ids))
    assert complete(client, text, echo=True, max_tokens=2).choices[0].text == text + after.text


def test_an_echo_that_the_model_ends_at_once_still_has_a_last_entry(strop_executable, model, tmp_path):
    """lm-eval drops the last entry unseen, so without it a score would lack its last token."""
    ids = model.tokenizer.encode("The razor")
    (stop,) = model.generate(ids, max_tokens=1).ids
    with serving(strop_executable, chat_model(tmp_path, eos_token_id=stop)) as server:
        choice = complete(server.client(), ids, echo=True, logprobs=1, max_tokens=1).choices[0]
    assert (choice.text, choice.finish_reason) == ("The razor", "stop")
    expected = log_softmax(model.logits(ids))[np.arange(len(ids)), [*ids[1:], stop]]
    np.testing.assert_allclose(choice.logprobs.token_logprobs[1:], expected, atol=1e-4)


def test_only_whole_prompts_and_pages_are_reused_and_never_across_keys(client, model):
    def cached(ids, key="mine"):
        reply = complete(client.with_options(api_key=key), ids, max_tokens=1)
        assert reply.choices[0].text == model.generate(ids, max_tokens=1).text
        return reply.usage.prompt_tokens_details.cached_tokens

    secret = [100 + position % 50 for position in range(150)]
    assert cached(secret) == 0
    guesses = [cached([*secret[:right], 7]) for right in (20, 21, 22, 127, 128, 129, 149)]
    assert guesses == [0, 0, 0, 0, 128, 128, 128]
    assert [cached(secret), cached([*secret, 7]), cached(secret, key="theirs")] == [149, 150, 0]


def test_options_that_change_nothing_are_accepted(client):
    neutral = {"tools": [], "tool_choice": "auto", "response_format": {"type": "text"}, "user": "me", "store": False}
    neutral |= {"reasoning_effort": "low", "verbosity": "low", "prompt_cache_options": {"mode": "implicit"}}
    assert chat(client, audio=None, extra_body={"mirostat": 0}, **neutral).choices == chat(client).choices


def test_llama_cpps_spellings(client):
    penalised = chat(client, extra_body={"repetition_penalty": 9}).choices
    assert chat(client, extra_body={"repeat_penalty": 9}).choices == penalised != chat(client).choices
    assert chat(client, max_tokens=-1).choices == chat(client, max_tokens=None).choices


@pytest.mark.parametrize(
    ("options", "named"),
    [
        ({"tools": TOOLS}, "cannot use tools"),
        ({"tool_choice": "sometimes"}, "tool_choice must be"),
        ({"response_format": {"type": "xml"}}, "response_format.type must be"),
        ({"response_format": {"type": "json_schema", "json_schema": {"name": "a"}}}, "schema is missing"),
        ({"reasoning_effort": "some"}, "reasoning_effort must be"),
        ({"extra_body": {"mirostat": 2}}, "mirostat is not supported"),
        ({"messages": [user([{"type": "image_url", "image_url": {"url": "data:,"}}])]}, "image_url is not supported"),
        ({"messages": [assistant("", tool_calls=[{}])]}, "name is missing"),
        ({"messages": [{"role": "function", "content": ""}]}, r"messages\[0\].role must be"),
        ({"messages": [{"role": "user"}]}, r"messages\[0\].content is missing"),
        ({"messages": []}, "at least one message"),
        ({"messages": [user("forbidden")]}, "that word is not allowed"),
        ({"messages": [user("\x01" * 300)]}, f"context holds {CONTEXT}"),
        ({"temperature": -1}, "temperature must be"),
        ({"temperature": "hot"}, "temperature must be a number"),
        ({"max_tokens": -5}, "max_tokens must be"),
        ({"n": 1000}, "n must be"),
        ({"top_logprobs": 2}, "needs logprobs"),
        ({"logit_bias": {9999: 1}}, "9999"),
        ({"frequency_penalty": 3}, "frequency_penalty must be"),
        ({"stop": ["x" * 300]}, "longer than 256"),
    ],
)
@pytest.mark.parametrize("stream", [False, True])
def test_refusals(client, options, named, stream):
    with pytest.raises(openai.BadRequestError, match=named) as refusal:
        chat(client, stream=stream, **options)
    assert refusal.value.type == "invalid_request_error"


@pytest.mark.parametrize("options", [{"echo": 1}, {"best_of": 2}, {"suffix": "x"}, {"prompt": [9999]}, {"prompt": []}])
def test_completion_refusals(client, options):
    with pytest.raises(openai.BadRequestError, match=next(iter(options))):
        complete(client, **options)


def test_a_model_without_a_template_only_completes(strop_executable):
    with serving(strop_executable, LLAMA) as server:
        assert complete(server.client()).usage.completion_tokens == 16
        with pytest.raises(openai.BadRequestError, match="no chat template.*/v1/completions"):
            chat(server.client())
        assert "translation model" in server.post("/translate", {"q": "a"}).json["error"]

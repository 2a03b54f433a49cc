"""Game strings, subtitles and chat through trained models, which by themselves drop or garble parts of them."""

import os
import random
import re
from pathlib import Path

import pytest

import strop

PREFIX = "translate English to German: "
T5, FLAN = "google-t5/t5-small", "google/flan-t5-small"
NEWS = [
    "The council approved the new bridge on Monday.",
    "Police said that nobody was hurt in the fire.",
    "Shares fell sharply after the bank cut its forecast.",
    '"We will not give up," the coach told reporters.',
    "Heavy rain closed several roads in the north.",
    "Voters go to the polls next week, and the race is close.",
    "Will the minister resign?",
    "The museum opens again in spring. Tickets are already on sale.",
]
WORDS = [
    *["{0}", "{player}", "{{count}}", "${sum}", "%s", "%1$d", "%(name)s", r"\n", r"{\an8}", "<br>", "&amp;", "&#8212;"],
    *["https://example.com/a?lang=en&b=2", "ann@example.org", "😀", "👍🏽", ":)", "♪", "¥500", "½", "1,234.56"],
    *["Łukasz", "Søren", "東京"],
]
PAIRS = [("<b>", "</b>"), ('<a href="/x">', "</a>"), ("[i]", "[/i]"), (r"{\u1}", r"{\u0}"), ("<s>", "</s>")]


@pytest.fixture(scope="module")
def t5():
    return strop.load(T5)


def translated(model, line, **options):
    return model.translations([line], PREFIX, **options)[0]


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("Hello {0}, you have {1} new messages.", r"Hallo \{0\}, .* \{1\} neue Nachrichten\."),
        ("Press <b>Start</b> to continue.", r"Drücken Sie <b>Start</b>,? um fortzufahren\."),
        (
            "The old price was <s>ten euros</s> and the new price is five euros.",
            r"Der alte Preis war <s>zehn Euro</s> und der neue Preis .* fünf Euro\.",
        ),
        ("Meet Łukasz and Søren in São Paulo.", r"Treffen Sie Łukasz und Søren in São Paulo\."),
        ("Damage < 5", "Schaden < 5|< 5 Schaden"),
        ("It costs ¥500.", r"Es kostet ¥500\."),
        ("Add ½ cup of sugar.", ".* ½ Tasse Zucker .*"),
        (r"You found\na sword.", r"Sie haben\\nein Schwert gefunden\."),
        ("Thank you so much for the flowers! 😀 See you tomorrow.", "Vielen Dank für die Blumen! 😀 .*morgen.*"),
        ("Thank you so much for the flowers! :) See you tomorrow.", r"Vielen Dank für die Blumen! :\) .*morgen.*"),
        ("The meeting is over. 20 people stayed in the room.", r"Das Treffen ist vorbei\. 20 Personen blieben .*"),
        ("The answer is no. 20 people stayed in the room.", r"Die Antwort .*\. 20 Personen blieben .*"),
        ("yes. no. maybe so. i think we should leave.", r"(?i)ja\. nein\. vielleicht so\. ich denke, .*"),
        ("😀", "😀"),
        ("こんにちは", "こんにちは"),
        ("The total is 1,234.56 dollars.", r"Die .* 1,234\.56 Dollar\."),
        ("We expect 3,000 guests.", r"Wir erwarten 3[. ]?000 Gäste\."),
        ("Visit https://example.com/?lang=en today.", r"Besuchen Sie .*https://example\.com/\?lang=en\b.*"),
        ("  Hello\tworld ", "  Hallo\tWelt "),
    ],
)
def test_nothing_is_lost(t5, line, expected):
    result = translated(t5, line)
    assert re.fullmatch(expected, result.text), result.text
    assert (result.finish_reason, result.unknown_characters, result.incomplete_sentences) == ("stop", 0, 0)


def test_a_character_that_the_model_cannot_write_is_shown_and_a_glossary_supplies_it(t5):
    result = translated(t5, "Austria needs oil.")
    assert (result.text, result.unknown_characters) == ("\ufffdsterreich braucht \ufffdl.", 2)
    with pytest.warns(RuntimeWarning, match=r"U\+FFFD"):
        t5.translate(["Austria needs oil."], PREFIX)
    glossary = {"Austria": "Österreich", "oil": "Öl"}
    assert re.fullmatch(
        r"Österreich (braucht|benötigt) Öl\.", translated(t5, "Austria needs oil.", glossary=glossary).text
    )


def test_alternatives_keep_the_spans(t5):
    line = "Hello {0}, the house is small."
    result = translated(t5, line, alternatives=3)
    assert result.text == translated(t5, line).text
    assert len(result.alternatives) == 3 and all(text.count("{0}") == 1 for text in result.alternatives)


def with_spans(line: str, draw: random.Random) -> tuple[str, list[str], tuple[str, str]]:
    words, spans, pair = line.split(), draw.sample(WORDS, draw.randint(1, 3)), draw.choice(PAIRS)
    for span in spans:
        words.insert(draw.randint(0, len(words)), span)
    first, last = sorted(draw.choices(range(len(words)), k=2))
    words[first] = pair[0] + words[first]
    words[last] += pair[1]
    return " ".join(words), spans, pair


@pytest.mark.parametrize("name", [T5, FLAN])
def test_each_span_comes_back_exactly_once(name):
    draw = random.Random(name)
    lines = NEWS * 3
    if folder := os.environ.get("STROP_TEXT_DIR"):
        for path in Path(folder).glob("*.en.txt"):
            short = [line for line in path.read_text(encoding="utf-8").splitlines() if 20 < len(line) < 120]
            lines += draw.sample(short, min(16, len(short)))
    cases = [with_spans(line, draw) for line in lines]
    model = strop.load(name, weights="q8")
    results = model.translations([case[0] for case in cases], PREFIX)
    for (line, spans, pair), result in zip(cases, results, strict=True):
        assert all(result.text.count(span) == 1 for span in (*spans, *pair)), (line, result.text)
        assert result.text.index(pair[0]) < result.text.index(pair[1]), (line, result.text)
        assert "ZX" not in result.text and result.text != line
    assert [translated(model, case[0]) for case in cases[:4]] == results[:4]

"""Documents with a trained model, which moves words about as a random one does not."""

import pysubs2
import pytest
from document_shapes import DOCUMENTS, SAMPLES, shape_of

import strop

pytestmark = pytest.mark.filterwarnings("ignore:.*did not come through whole")


@pytest.fixture(scope="module")
def model():
    return strop.load("google-t5/t5-small")


@pytest.mark.parametrize("path", SAMPLES, ids=lambda path: path.name)
def test_the_structure_is_kept(model, path):
    source = path.read_text(encoding="utf-8")
    result = model.translate_file(path, target="de")
    assert shape_of(result.text, path.suffix) == shape_of(
        source.replace('<html lang="en"', '<html lang="de"'), path.suffix
    )
    assert result.text != source and not any(loss.untranslated for loss in result.losses)


def test_text_after_a_drawing_is_translated(model):
    assert "Alle Rechte vorbehalten" in model.translate_file(DOCUMENTS / "page.html", target="de").text


def test_a_sentence_over_two_lines_is_translated_whole(model):
    cues = pysubs2.SSAFile.from_string(model.translate_file(DOCUMENTS / "film.srt", target="de").text)
    whole, question, answer = model.translate(
        ["I think that we should leave before the police arrive.", "Where are you going?", "To the station."],
        target="de",
    )
    assert cues[0].text.count("\\N") == 1 and cues[0].text.replace("\\N", " ") == whole
    assert cues[1].plaintext == f"- {question}\n- {answer}"

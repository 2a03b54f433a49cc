"""The source "auto", and the source that M2M100 is told when none is named."""

import json
import shutil

import numpy as np
import pytest
from recorded import read_safetensors, restate, write_safetensors
from recorded_translators import DATA, copy_with, with_tokenizer

import strop

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")

ENGLISH = "The razor is sharp, and the barber has worked in this town for many years."
FRENCH = "Le rasoir est tranchant, et le barbier travaille dans cette ville depuis longtemps."
GERMAN = "Das Rasiermesser ist scharf, und der Barbier arbeitet seit vielen Jahren in dieser Stadt."
SPANISH = "La navaja está afilada, y el barbero trabaja en esta ciudad desde hace muchos años."
OPTIONS = {"target": "de", "max_tokens": 6}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    tasks = {f"translation_{pair}": {"prefix": f"{pair}: "} for pair in ("en_to_de", "fr_to_de")}
    return with_tokenizer(tmp_path_factory.mktemp("translator"), task_specific_params=tasks)


@pytest.fixture(scope="module")
def model(folder):
    return strop.load(folder, threads=1)


def m2m100(folder, **tokenizer_settings):
    size = 240
    shutil.copytree(
        DATA / "translation_tokenizers" / "m2m100", copy_with("m2m100", folder, vocab_size=size), dirs_exist_ok=True
    )
    tensors = read_safetensors(folder / "model.safetensors")
    width = tensors["model.shared.weight"].shape[1]
    tensors["model.shared.weight"] = np.random.default_rng(2).normal(0, 0.2, (size, width)).astype(np.float32)
    # So that one token of a long source changes the output.
    for name in [name for name in tensors if "encoder_attn" in name and name.endswith("proj.weight")]:
        tensors[name] = 8 * restate(tensors[name], "F32")
    write_safetensors(folder / "model.safetensors", tensors)
    settings = folder / "tokenizer_config.json"
    settings.write_text(json.dumps(json.loads(settings.read_text()) | tokenizer_settings))
    return strop.load(folder, threads=1)


def test_auto_detects_each_text(model, folder, strop_cli):
    def named(text, source):
        return model.translate([text], source=source, **OPTIONS)[0]

    texts = [FRENCH, ENGLISH, GERMAN, "", "Ciao"]
    expected = [named(FRENCH, "fr"), named(ENGLISH, "en"), GERMAN, "", named("Ciao", "en")]
    assert expected[0] != named(FRENCH, "en")
    assert model.translate(texts, source="auto", **OPTIONS) == expected
    done = strop_cli("translate", folder, "--from", "auto", "--to", "de", "-n", 6, input="\n".join(texts))
    assert done.stdout.splitlines() == expected
    with pytest.raises(strop.Error, match=r"La navaja.* is in Spanish"):
        model.translate([ENGLISH, SPANISH], source="auto", **OPTIONS)
    with pytest.raises(strop.Error, match="no task"):
        model.translate([SPANISH], source="auto", target="es")


def test_a_document_is_judged_as_a_whole(model):
    def translated(page, source):
        return model.translate_document(page, "html", source=source, **OPTIONS).text

    page = f'<html lang="fr"><h1>Menu</h1><p>{FRENCH}</p>'
    assert translated(page, "auto") == translated(page, "fr") != translated(page, "en")
    assert translated(page, "auto").startswith('<html lang="de"><h1>')
    assert translated(f"<h1>Menu</h1>{GERMAN}", "auto") == f"<h1>Menu</h1>{GERMAN}"


def test_m2m100_is_told_the_language_that_a_text_is_certainly_in(tmp_path):
    model = m2m100(tmp_path)
    texts = {FRENCH: "fr", ENGLISH: "en", "Bonjour": "en", SPANISH: "es"}
    expected = [model.translations([text], source=source, **OPTIONS)[0] for text, source in texts.items()]
    assert expected[0] != model.translations([FRENCH], source="en", **OPTIONS)[0]
    assert model.translations(list(texts), **OPTIONS) == expected
    assert [model.translations([text], **OPTIONS)[0] for text in texts] == expected
    assert model.translations([FRENCH], source="auto", **OPTIONS)[0] == expected[0]


def test_a_default_that_the_detector_lacks_is_not_overruled(tmp_path):
    model = m2m100(tmp_path, src_lang="ast")
    unnamed, asturian, spanish = (model.translations([SPANISH], source=code, **OPTIONS) for code in (None, "ast", "es"))
    assert unnamed == asturian != spanish

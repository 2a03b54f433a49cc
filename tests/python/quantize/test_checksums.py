"""No file of a quantised folder can change unnoticed."""

import json
import random
import shutil

import numpy as np
import pytest
import xxhash
from recorded import MODELS, Recorded, read_safetensors

import strop

LIST = "strop_checksums.json"
SAMPLES = MODELS.parent / "quantized"
COMPANIONS = {
    "generation_config.json": '{"eos_token_id": 2}',
    "tokenizer_config.json": '{"eos_token": "a"}',
    "chat_template.jinja": "{{ messages[0].content }}",
    "additional_chat_templates/tool_use.jinja": "{{ tools }}",
}
CHECKED = ["config.json", "model.safetensors", "tokenizer.json", *COMPANIONS]


def checksum_as_documented(content):
    pieces = (content[start : start + 2**23] for start in range(0, len(content), 2**23))
    return xxhash.xxh3_64_hexdigest(b"".join(xxhash.xxh3_64_digest(piece) for piece in pieces))


def flip(file, position, bit=0):
    content = bytearray(file.read_bytes())
    content[position] ^= 1 << bit
    file.write_bytes(content)


@pytest.fixture
def folder(strop_cli, tmp_path):
    source = shutil.copytree(MODELS / "llama", tmp_path / "source")
    for name, content in (COMPANIONS | {"LICENSE": "terms"}).items():
        (source / name).parent.mkdir(exist_ok=True)
        (source / name).write_text(content)
    assert strop_cli("quantize", source, "-w", "q4", "--no-calibrate", "-o", tmp_path / "q").returncode == 0
    return tmp_path / "q"


def test_every_file_but_the_licence_has_the_documented_checksum(folder):
    expected = {name: checksum_as_documented((folder / name).read_bytes()) for name in CHECKED}
    assert json.loads((folder / LIST).read_text()) == expected


def test_a_file_of_several_pieces(strop_cli, tmp_path):
    recorded = Recorded.read("gpt2")
    positions = recorded.tensors["transformer.wpe.weight"]
    recorded.config["n_positions"] = rows = 20_000_000 // positions[0].nbytes
    recorded.tensors["transformer.wpe.weight"] = np.resize(positions, (rows, positions.shape[1]))
    source, folder = recorded.write(tmp_path / "source"), tmp_path / "q"
    assert strop_cli("quantize", source, "-w", "q8", "--no-calibrate", "-o", folder).returncode == 0
    file = folder / "model.safetensors"
    assert json.loads((folder / LIST).read_text())[file.name] == checksum_as_documented(file.read_bytes())
    flip(file, -(2**20))
    assert "does not match its checksum" in strop_cli("inspect", folder).stderr


@pytest.mark.parametrize("name", CHECKED)
def test_one_flipped_bit_is_an_error(folder, name):
    chance, whole = random.Random(name), (folder / name).read_bytes()
    for _ in range(40):
        flip(folder / name, chance.randrange(len(whole)), chance.randrange(8))
        with pytest.raises(strop.Error, match=name):
            strop.load(folder)
        (folder / name).write_bytes(whole)


def test_damage_to_the_list_itself_is_an_error(folder):
    whole = (folder / LIST).read_bytes()
    for position in range(len(whole)):
        flip(folder / LIST, position)
        with pytest.raises(strop.Error, match=LIST):
            strop.load(folder)
        (folder / LIST).write_bytes(whole)


@pytest.mark.parametrize(
    ("name", "command"),
    [("model.safetensors", ["run", "a"]), ("model.safetensors", ["inspect"]), ("tokenizer.json", ["tokenize", "a"])],
)
def test_commands_print_nothing_from_a_damaged_folder(strop_cli, folder, name, command):
    flip(folder / name, (folder / name).stat().st_size // 2)
    done = strop_cli(command[0], folder, *command[1:])
    assert (done.returncode, done.stdout) == (1, "")
    assert f"{name}: it does not match its checksum" in done.stderr


@pytest.mark.parametrize("name", [LIST, "chat_template.jinja"])
def test_a_lost_file_is_an_error(folder, name):
    (folder / name).unlink()
    with pytest.raises(strop.Error, match=f"{name}.*missing"):
        strop.load(folder)


def test_only_the_weights_cannot_be_taken_off_the_list(folder):
    expected = strop.load(folder).logits([1, 2])
    (folder / "chat_template.jinja").write_text("mine")
    listed = json.loads((folder / LIST).read_text())
    del listed["chat_template.jinja"]
    (folder / LIST).write_text(json.dumps(listed))
    assert np.array_equal(strop.load(folder).logits([1, 2]), expected)
    (folder / LIST).write_text("{}")
    with pytest.raises(strop.Error, match="has no checksum"):
        strop.load(folder)


def test_both_versions_hold_the_same_model():
    old, new = (read_safetensors(SAMPLES / version / "model.safetensors") for version in ("v1", "v2"))
    assert old.keys() == new.keys() and all(np.array_equal(old[name], new[name]) for name in old)
    assert np.array_equal(*(strop.load(SAMPLES / version).logits([1, 2, 3]) for version in ("v1", "v2")))

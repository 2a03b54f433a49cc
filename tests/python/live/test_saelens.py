"""The SAELens example at a tiny size."""

import re
import runpy
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from captured import sentences, write_lines

import strop

EXAMPLE = Path(__file__).parents[3] / "examples" / "saelens_autoencoder.py"


def test_the_example_trains_and_its_losses_are_those_of_a_hook_on_transformers(tmp_path, monkeypatch, capsys):
    from transformers import AutoModelForCausalLM, AutoTokenizer

    lines = sentences(34)
    arguments = [write_lines(tmp_path / "corpus.txt", lines), tmp_path / "store", "--features", 128, "--steps", 60]
    monkeypatch.setattr(sys, "argv", list(map(str, [EXAMPLE, *arguments, "--held-out", 4])))
    example = runpy.run_path(str(EXAMPLE), run_name="__main__")
    printed = capsys.readouterr().out
    clean, spliced, zeroed = map(float, re.findall(r"\d+\.\d{3}", printed))
    assert float(re.search(r"loss recovered: (.*)%", printed)[1]) > 50
    assert spliced != clean

    # GPT-2's outliers are the first rows of its windows.
    store, tap = strop.Store(tmp_path / "store"), example["TAP"]
    outliers = store.labels(store.rows_above_norm(tap, 10 * store.median_norm(tap)))
    assert (outliers.documents.tolist(), set(outliers.positions)) == (list(range(30)), {0})

    reference = AutoModelForCausalLM.from_pretrained(example["MODEL"])
    encoded = AutoTokenizer.from_pretrained(example["MODEL"])(lines[-4:])["input_ids"]
    windows = [torch.tensor([ids]) for ids in encoded if len(ids) > 1]
    weights = [window.shape[1] - 1 for window in windows]

    @torch.no_grad()
    def loss():
        return np.average([reference(window, labels=window).loss.item() for window in windows], weights=weights)

    assert clean == pytest.approx(loss(), abs=2e-3)
    reference.transformer.h[6].register_forward_hook(lambda _, __, x: torch.cat([x[:, :1], 0 * x[:, 1:]], 1))
    assert zeroed == pytest.approx(loss(), abs=2e-3)

"""What a quantised KV cache costs a trained model."""

import json
from pathlib import Path

import pytest

ESSAY = Path(__file__).parents[3] / "docs/internals/architecture.md"


@pytest.mark.parametrize("name", ["openai-community/gpt2", "HuggingFaceTB/SmolLM2-135M-Instruct"])
def test_q8_costs_next_to_nothing(strop_cli, tmp_path, name):
    arguments = ["--text", ESSAY, "--tokens", 200, "--kv", "q8", "--rounds", 1, "-o", tmp_path, "--json"]
    done = strop_cli("sweep", name, *arguments)
    assert done.returncode == 0, done.stderr
    assert 0 < json.loads(done.stdout)["policies"][1]["mean_kl"] < 0.005

"""Trained models give the CPU's greedy text on lavapipe."""

import pytest
from lavapipe import lavapipe

pytestmark = pytest.mark.skipif(not lavapipe(), reason="needs lavapipe, which scripts/test-vulkan installs")


@pytest.mark.parametrize(
    "command",
    [
        # The chat template makes this prompt long enough for the tiled kernels.
        ["run", "HuggingFaceTB/SmolLM2-135M-Instruct", "What is a razor for?", "-n", 8, "--temperature", 0],
        ["run", "openai-community/gpt2", "The capital of France is", "-n", 8],
        ["translate", "google-t5/t5-small", "The house is wonderful.", "--from", "en", "--to", "de", "--beams", 1],
    ],
    ids=["smollm2", "gpt2", "t5"],
)
def test_greedy_text_is_the_cpus(strop_cli, command):
    on_cpu = strop_cli(*command)
    on_vulkan = strop_cli(*command, "--device", "vulkan", env=lavapipe(), timeout=600)
    assert on_vulkan.returncode == 0, on_vulkan.stderr
    assert on_vulkan.stdout == on_cpu.stdout and len(on_cpu.stdout.split()) >= 4

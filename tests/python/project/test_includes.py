"""Folders include only those that the design allows."""

import shutil
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[3]


def check(root):
    return subprocess.run([sys.executable, ROOT / "scripts/check_includes.py", root], capture_output=True, text=True)


def test_the_sources_keep_to_the_order_of_folders():
    result = check(ROOT)
    assert (result.returncode, result.stderr) == (0, "")


@pytest.mark.parametrize(
    ("source", "include", "message"),
    [
        ("src/base/a.cpp", '"cpu/b.h"', "src/base/a.cpp:1: src/base may not include src/cpu"),
        ("src/base/deep/a.h", '"../../cpu/b.h"', "src/base may not include src/cpu"),
        ("include/strop/a.h", "<cpu/b.h>", "include/strop may not include src/cpu"),
        ("src/models/a.cpp", '"cpu/b.h"', "src/models may not include src/cpu"),
        ("src/unlisted/a.cu", "<vector>", "does not list src/unlisted"),
    ],
)
def test_a_forbidden_include_is_named(tmp_path, source, include, message):
    shutil.copytree(ROOT / "docs", tmp_path / "docs")
    for name, text in [("src/cpu/b.h", ""), (source, f"#include {include}\n")]:
        (tmp_path / name).parent.mkdir(parents=True)
        (tmp_path / name).write_text(text)
    result = check(tmp_path)
    assert result.returncode == 1
    assert message in result.stderr

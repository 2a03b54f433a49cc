#!/usr/bin/env python3
"""Fails if a folder includes one that stands below it in the architecture page's table, or is not in that table.

Usage: scripts/check_includes.py [ROOT]
"""

import os
import re
import sys
from collections.abc import Iterator
from pathlib import Path

# Model files hold no intrinsics, threads or CUDA, although the back ends stand above them.
BARRED = {"src/models": ("src/cpu", "src/gpu", "src/cuda", "src/vulkan")}


def folder_of(path: Path, root: Path) -> str:
    return "/".join(Path(os.path.relpath(path, root)).parts[:2])


def included_folders(source: Path, root: Path) -> Iterator[tuple[int, str]]:
    for number, line in enumerate(source.read_text(encoding="utf-8").splitlines(), 1):
        if match := re.match(r'\s*#\s*include\s*["<]([^">]+)', line):
            candidates = (base / match[1] for base in (source.parent, root / "src", root / "include"))
            if header := next((path for path in candidates if path.is_file()), None):
                yield number, folder_of(header, root)


def faults(root: Path) -> Iterator[str]:
    page = (root / "docs/internals/architecture.md").read_text(encoding="utf-8")
    order = re.findall(r"^\| `((?:include|src)/\w+)` \|", page, re.MULTILINE)
    for source in sorted([*root.glob("include/**/*"), *root.glob("src/**/*")]):
        if source.suffix not in (".h", ".cpp", ".cu", ".cuh"):
            continue
        name, folder = source.relative_to(root), folder_of(source, root)
        if folder not in order:
            yield f"{name}: docs/internals/architecture.md does not list {folder}"
            continue
        allowed = set(order[: order.index(folder) + 1]) - set(BARRED.get(folder, ()))
        for number, included in included_folders(source, root):
            if included not in allowed:
                yield f"{name}:{number}: {folder} may not include {included}. See docs/internals/architecture.md"


if __name__ == "__main__":
    sys.exit("\n".join(faults(Path(sys.argv[1]) if sys.argv[1:] else Path(__file__).resolve().parents[1])) or None)

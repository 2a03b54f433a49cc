"""Runs the engine under a chosen ISA. A process picks its kernels once, so each ISA gets a process of its own."""

import multiprocessing
import os
import platform
import subprocess
import sys
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from unittest import mock

import strop

_AVX2 = {"avx2", "fma", "f16c"}
_NEEDS = {
    "scalar": set(),
    "avx2": _AVX2,
    "avxvnni": _AVX2 | {"avx_vnni"},
    "avx512": _AVX2 | {"avx512f", "avx512bw", "avx512dq", "avx512vl", "avx512_vnni"},
    "neon": {"asimddp"},
}


def _cpu_flags() -> set[str]:
    """What the system says of the CPU, under Linux's names, and without asking the engine."""
    if sys.platform != "darwin":
        return set(Path("/proc/cpuinfo").read_text().split())
    if platform.machine() == "arm64":
        return {"asimddp"}
    names = subprocess.check_output(["sysctl", "-n", "machdep.cpu.features", "machdep.cpu.leaf7_features"], text=True)
    return set(names.lower().replace("vnni", "_vnni").split())


EVERY_ISA = [isa for isa, flags in _NEEDS.items() if flags <= _cpu_flags()]
# The reference and the table that is chosen: enough where a test adds no kernel to those of test_parity.py.
ISAS = sorted({EVERY_ISA[0], EVERY_ISA[-1]})


@contextmanager
def process_with(isa: str) -> Iterator[ProcessPoolExecutor]:
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
        with mock.patch.dict(os.environ, STROP_ISA=isa):
            assert process.submit(strop.isa).result() == isa
        yield process


def logits(folder: Path, ids: list[int], **load_options):
    return strop.load(folder, **load_options).logits(ids)


def greedy(folder: Path, ids: list[int], steps: int) -> list[int]:
    return strop.load(folder).generate(ids, max_tokens=steps).ids


def decoder_logits(folder: Path, ids: list[int], decoder_ids: list[int], **load_options):
    return strop.load(folder, **load_options).logits(ids, decoder_ids=decoder_ids)

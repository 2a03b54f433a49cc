"""Runs the engine under a chosen ISA. A process picks its kernels once, so each ISA gets a process of its own."""

import multiprocessing
import os
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from unittest import mock

import pytest

import strop

_HAS_AVX2 = "avx2" in Path("/proc/cpuinfo").read_text().split()
ISAS = ["scalar", pytest.param("avx2", marks=pytest.mark.skipif(not _HAS_AVX2, reason="this CPU has no AVX2"))]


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

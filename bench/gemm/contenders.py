"""One library's fp32 matmul over a list of shapes. `measure` is run as a worker."""

import functools
import os
import statistics
import time
from collections.abc import Callable
from typing import Any

from bench.common.side_by_side import BenchError

Prepare = Callable[[Any, Any, Any], Callable[[], object]]


def load(library: str, threads: int) -> tuple[str, Prepare]:
    """The library's version, and a function that binds a call to NumPy operands."""
    # These would hold OpenBLAS to an older kernel than the CPU runs.
    for name in ("OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE"):
        os.environ.pop(name, None)
    os.environ["OPENBLAS_NUM_THREADS"] = str(threads if library == "OpenBLAS" else 1)
    if library == "Strop":
        import strop

        strop.set_threads(threads)
        return f"{strop.__version__} on {strop.isa()}", lambda a, b, c: functools.partial(strop.matmul, a, b, c)
    if library == "MKL":
        import torch

        if not torch.backends.mkl.is_available():
            raise BenchError("this build of torch has no MKL")
        torch.set_num_threads(threads)
        shared = torch.from_numpy
        return f"torch {torch.__version__}", lambda a, b, c: functools.partial(
            torch.mm, shared(a), shared(b), out=shared(c)
        )
    import numpy as np

    blas = np.show_config(mode="dicts")["Build Dependencies"]["blas"]
    if "openblas" not in blas["name"]:
        raise BenchError(f"this build of NumPy uses {blas['name']}, not OpenBLAS")
    return f"{blas['version']} in NumPy {np.__version__}", lambda a, b, c: functools.partial(np.matmul, a, b, c)


def seconds_per_call(call: Callable[[], object], calls: int) -> float:
    start = time.perf_counter()
    for _ in range(calls):
        call()
    return (time.perf_counter() - start) / calls


def measure(library: str, shapes: list[str], threads: int, sample_ms: int) -> dict[str, object]:
    """GFLOP/s by shape: the median of three samples, once the whole output has matched float64."""
    version, prepare = load(library, threads)
    import numpy as np

    figures: dict[str, object] = {"version": version}
    for shape in shapes:
        m, n, k = map(int, shape.split("x"))
        random = np.random.default_rng([m, n, k])
        a, b = (random.uniform(-1, 1, size).astype(np.float32) for size in ((m, k), (k, n)))
        c = np.full((m, n), np.nan, np.float32)
        call = prepare(a, b, c)
        call()
        # Rounding in fp32 grows with the length of the sums.
        if not np.allclose(c, a.astype(np.float64) @ b.astype(np.float64), rtol=1e-4, atol=1e-4 * max(1, k / 1024)):
            raise BenchError(f"{library} is wrong on {shape}")
        calls = 1
        while seconds_per_call(call, calls) * calls < sample_ms / 2000:
            calls *= 2
        figures[shape] = 2e-9 * m * n * k / statistics.median(seconds_per_call(call, calls) for _ in range(3))
    return figures

"""llama.cpp's importance matrix, collected as its llama-imatrix tool does: by watching each matmul of its own graph.

llama-cpp-python does not ship that tool. `collect` is run as a worker.
"""

import ctypes
from pathlib import Path

import llama_cpp
import numpy as np
from numpy.typing import NDArray

from bench.common.side_by_side import BenchError, atomically
from bench.llama_cpp.peer import Session, make_batch


class Tensor(ctypes.Structure):
    """struct ggml_tensor, up to its name."""


Tensor._fields_ = [
    ("type", ctypes.c_int),
    ("buffer", ctypes.c_void_p),
    ("ne", ctypes.c_int64 * 4),
    ("nb", ctypes.c_size_t * 4),
    ("op", ctypes.c_int),
    ("op_params", ctypes.c_int32 * 16),
    ("flags", ctypes.c_int32),
    ("src", ctypes.POINTER(Tensor) * 10),
    ("view_src", ctypes.c_void_p),
    ("view_offs", ctypes.c_size_t),
    ("data", ctypes.POINTER(ctypes.c_float)),
    ("name", ctypes.c_char * 64),
]


def collect(path: str, windows: list[list[int]], target: str, threads: int) -> None:
    """Saves the mean square of each input of each matrix, the vocabulary head included."""
    op_name = ctypes.CDLL(str(Path(llama_cpp.__file__).parent / "lib/libggml-base.so")).ggml_op_name
    op_name.restype = ctypes.c_char_p
    means: dict[str, list[NDArray[np.float64]]] = {}

    def watch(address: int, ask: bool, _: object) -> bool:
        node = Tensor.from_address(address)
        if ask:
            return bool(op_name(node.op) == b"MUL_MAT" and node.src[0].contents.name.endswith(b".weight"))
        weights, inputs = node.src[0].contents, node.src[1].contents
        rows = np.ctypeslib.as_array(inputs.data, (inputs.ne[1], inputs.nb[1] // 4))[:, : inputs.ne[0]]
        means.setdefault(weights.name.decode(), []).append(np.square(rows).mean(axis=0, dtype=np.float64))
        return True

    callback = llama_cpp.ggml_backend_sched_eval_callback(watch)
    session = Session(path, len(windows[0]), threads, flash_attention=False, watch=callback)
    for ids in windows:
        session.clear()
        session.decode([make_batch(ids, 0, outputs=len(ids))])
    if not means:
        raise BenchError("saw no matmul in llama.cpp's graph; struct ggml_tensor may have changed")
    with atomically(Path(target)) as partial, partial.open("wb") as file:
        np.savez(
            file,
            allow_pickle=False,
            **{name: np.mean(parts, axis=0).astype(np.float32) for name, parts in means.items()},
        )

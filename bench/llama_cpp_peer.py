"""llama.cpp through its C API. The public functions are run as workers."""

import ctypes
import logging
import os
import platform
import time
from collections.abc import Sequence
from pathlib import Path

import divergence
import gguf_conversion
import llama_cpp
import numpy as np
from side_by_side import BenchError, atomically

logging.getLogger("llama-cpp-python").setLevel(logging.ERROR)
llama_cpp.llama_backend_init()


class Session:
    """A model and one sequence, with repacked weights and llama.cpp's default f16 KV cache."""

    def __init__(self, path: str, length: int, threads: int, flash_attention: bool, watch: object = None) -> None:
        loading = llama_cpp.llama_model_default_params()
        loading.n_gpu_layers = 0
        loading.use_extra_bufts = True
        model = llama_cpp.llama_model_load_from_file(os.fsencode(path), loading)
        if not model:
            raise BenchError(f"llama.cpp cannot load {path}")
        settings = llama_cpp.llama_context_default_params()
        settings.n_ctx = settings.n_batch = length
        settings.n_threads = settings.n_threads_batch = threads
        settings.no_perf = True
        if watch:
            settings.cb_eval = watch
        settings.flash_attn_type = (
            llama_cpp.LLAMA_FLASH_ATTN_TYPE_ENABLED if flash_attention else llama_cpp.LLAMA_FLASH_ATTN_TYPE_DISABLED
        )
        self.context = llama_cpp.llama_init_from_model(model, settings)
        if not self.context:
            raise BenchError(f"llama.cpp cannot make a context of {length} tokens for {path}")
        self.vocab_size = llama_cpp.llama_vocab_n_tokens(llama_cpp.llama_model_get_vocab(model))
        self.weight_bytes = llama_cpp.llama_model_size(model)

    def clear(self) -> None:
        llama_cpp.llama_memory_clear(llama_cpp.llama_get_memory(self.context), False)

    def decode(self, batches: Sequence[llama_cpp.llama_batch]) -> float:
        """Returns the seconds taken."""
        start = time.perf_counter()
        for batch in batches:
            if status := llama_cpp.llama_decode(self.context, batch):
                raise BenchError(f"llama_decode returned {status}")
            llama_cpp.llama_synchronize(self.context)
        return time.perf_counter() - start

    def logits(self, ids: list[int]) -> divergence.Logits:
        self.clear()
        self.decode([make_batch(ids, 0, outputs=len(ids))])
        return np.ctypeslib.as_array(llama_cpp.llama_get_logits(self.context), (len(ids), self.vocab_size)).copy()


def make_batch(ids: Sequence[int], position: int, outputs: int = 1) -> llama_cpp.llama_batch:
    """Asks for the logits of the last `outputs` tokens. The worker's exit frees it."""
    batch = llama_cpp.llama_batch_init(len(ids), 0, 1)
    batch.n_tokens = len(ids)
    for index, token in enumerate(ids):
        batch.token[index] = token
        batch.pos[index] = position + index
        batch.n_seq_id[index] = 1
        batch.seq_id[index][0] = 0
        batch.logits[index] = index >= len(ids) - outputs
    return batch


def describe() -> dict[str, str]:
    """Refuses a build without the machine's vector instructions, which would be an unfairly slow peer."""
    features = llama_cpp.llama_print_system_info().decode().strip(" |")
    needed = "AVX2" if platform.machine() == "x86_64" else "NEON"
    for feature in (needed, "REPACK"):
        if f"{feature} = 1" not in features:
            raise BenchError(f"llama.cpp was built without {feature} ({features}). Use bench/llama_cpp_compare.sh")
    return {"llama_cpp_python": llama_cpp.__version__, "features": features}


def convert(folder: str, target: str, as_f32: bool) -> None:
    with atomically(Path(target)) as partial:
        gguf_conversion.convert(Path(folder), partial, as_f32)


def quantize(source: str, target: str, file_type: str, threads: int, importance: str | None = None) -> None:
    """The quantiser's defaults, which give the vocabulary head more bits than Q4_0."""
    settings = llama_cpp.llama_model_quantize_default_params()
    settings.ftype = getattr(llama_cpp, f"LLAMA_FTYPE_MOSTLY_{file_type}")
    settings.nthread = threads
    if importance:
        means = dict(np.load(importance))
        # A null entry ends the list.
        settings.imatrix = entries = (llama_cpp.llama_model_imatrix_data * (len(means) + 1))()
        for index, (name, values) in enumerate(means.items()):
            entries[index] = (name.encode(), values.ctypes.data_as(ctypes.POINTER(ctypes.c_float)), values.size)
    with atomically(Path(target)) as partial:
        if llama_cpp.llama_model_quantize(os.fsencode(source), os.fsencode(partial), ctypes.byref(settings)) != 0:
            raise BenchError(f"llama.cpp cannot quantise {source} to {file_type}")


def measure_speed(path: str, prompt: int, tokens: int, threads: int, flash_attention: bool) -> dict[str, float]:
    """Like one round of `strop bench decode`: an untimed pass, then a timed one, with no sampling."""
    session = Session(path, prompt + tokens, threads, flash_attention)
    ids = np.random.default_rng(0).integers(session.vocab_size, size=prompt + tokens).tolist()
    prefill = [make_batch(ids[:prompt], 0)]
    steps = [make_batch([ids[position]], position) for position in range(prompt, len(ids))]
    session.decode(prefill + steps)
    session.clear()
    speeds = {"prefill": prompt / session.decode(prefill), "decode": tokens / session.decode(steps)}
    if not np.isfinite(np.ctypeslib.as_array(llama_cpp.llama_get_logits(session.context), (session.vocab_size,))).all():
        raise BenchError(f"llama.cpp's logits for {path} are not finite")
    return {**speeds, "weight_bytes": session.weight_bytes}


def score(path: str, reference: str, length: int, threads: int) -> dict[str, float]:
    # Flash attention sums values in f16, so the plain kind is the peer's more accurate one.
    session = Session(path, length, threads, flash_attention=False)
    return {**divergence.compare_with_reference(reference, session.logits), "weight_bytes": session.weight_bytes}

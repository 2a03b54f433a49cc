"""llama.cpp through its C API. The public functions and `Timer` are run as workers."""

import ctypes
import itertools
import logging
import os
import platform
import time
from collections.abc import Sequence
from pathlib import Path

import llama_cpp
import numpy as np

from bench.common.side_by_side import BenchError, atomically
from bench.llama_cpp import gguf_conversion
from bench.quantize import divergence

CPU_INFO = Path("/proc/cpuinfo")
# A CPU's flag, and the feature that llama.cpp must then report.
WIDER_FEATURES = {"avx_vnni": "AVX_VNNI", "avx512f": "AVX512", "avx512_vnni": "AVX512_VNNI", "asimddp": "DOTPROD"}

logging.getLogger("llama-cpp-python").setLevel(logging.ERROR)
llama_cpp.llama_backend_init()


class Session:
    """A model and its sequences of `length` tokens each, with repacked weights and llama.cpp's default f16 KV cache."""

    def __init__(
        self,
        path: str,
        length: int,
        threads: int,
        flash_attention: bool,
        sequences: int = 1,
        unified_cache: bool = False,
    ) -> None:
        loading = llama_cpp.llama_model_default_params()
        loading.n_gpu_layers = 0
        loading.use_extra_bufts = True
        model = llama_cpp.llama_model_load_from_file(os.fsencode(path), loading)
        if not model:
            raise BenchError(f"llama.cpp cannot load {path}")
        settings = llama_cpp.llama_context_default_params()
        settings.n_ctx = settings.n_batch = length * sequences
        settings.n_seq_max = sequences
        settings.kv_unified = unified_cache
        settings.n_threads = settings.n_threads_batch = threads
        settings.no_perf = True
        settings.flash_attn_type = (
            llama_cpp.LLAMA_FLASH_ATTN_TYPE_ENABLED if flash_attention else llama_cpp.LLAMA_FLASH_ATTN_TYPE_DISABLED
        )
        self.context = llama_cpp.llama_init_from_model(model, settings)
        if not self.context:
            raise BenchError(f"llama.cpp cannot make a context of {length} tokens for {path}")
        self.vocab_size = llama_cpp.llama_vocab_n_tokens(llama_cpp.llama_model_get_vocab(model))
        self.weight_bytes = llama_cpp.llama_model_size(model)

    def keep(self, length: int) -> None:
        if not llama_cpp.llama_memory_seq_rm(llama_cpp.llama_get_memory(self.context), 0, length, -1):
            raise BenchError(f"llama.cpp cannot step back to {length} tokens")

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


def make_shared_batch(rows: Sequence[Sequence[int]], position: int) -> llama_cpp.llama_batch:
    """Continues sequence i with rows[i], and asks for the logits of each one's last token."""
    batch = make_batch([token for ids in rows for token in ids], 0)
    places = [(sequence, offset) for sequence, ids in enumerate(rows) for offset in range(len(ids))]
    for index, (sequence, offset) in enumerate(places):
        batch.pos[index] = position + offset
        batch.seq_id[index][0] = sequence
        batch.logits[index] = offset == len(rows[sequence]) - 1
    return batch


def describe() -> dict[str, str]:
    """Refuses a build without the machine's vector instructions, which would be an unfairly slow peer."""
    features = llama_cpp.llama_print_system_info().decode().strip(" |")
    needed = ["AVX2" if platform.machine() == "x86_64" else "NEON", "REPACK"]
    flags = CPU_INFO.read_text().split() if CPU_INFO.exists() else []
    for feature in needed + [name for flag, name in WIDER_FEATURES.items() if flag in flags]:
        if f"{feature} = 1" not in features:
            raise BenchError(f"llama.cpp was built without {feature} ({features}). Use bench/llama_cpp/compare.sh")
    isa = [name for name in ("NEON", "AVX2", *WIDER_FEATURES.values()) if f"{name} = 1" in features]
    return {"llama_cpp_python": llama_cpp.__version__, "isa": " ".join(isa), "features": features}


def convert(folder: str, target: str, as_f32: bool) -> None:
    with atomically(Path(target)) as partial:
        gguf_conversion.convert(Path(folder), partial, as_f32)


def quantize(source: str, target: str, file_type: str, threads: int) -> None:
    """The quantiser's defaults, which give the vocabulary head more bits than Q4_0."""
    settings = llama_cpp.llama_model_quantize_default_params()
    settings.ftype = getattr(llama_cpp, f"LLAMA_FTYPE_MOSTLY_{file_type}")
    settings.nthread = threads
    settings.max_buf_size = 1 << 28
    # Gemma 4's table of per-layer embeddings would take minutes to round to the default, Q6_K. Its rows are only looked
    # up, and no more slowly as Q4_0. A null entry ends the list.
    overrides = [(b"per_layer_token_embd", llama_cpp.GGML_TYPE_Q4_0), (None, 0)]
    settings.tt_overrides = (llama_cpp.llama_model_tensor_override * len(overrides))(*overrides)
    with atomically(Path(target)) as partial:
        if llama_cpp.llama_model_quantize(os.fsencode(source), os.fsencode(partial), ctypes.byref(settings)) != 0:
            raise BenchError(f"llama.cpp cannot quantise {source} to {file_type}")


class Timer:
    """Random tokens with no sampling, as in `strop bench decode`. It starts with an untimed pass of each phase."""

    def __init__(self, path: str, prompt: int, tokens: int, threads: int, flash_attention: bool) -> None:
        self.session = Session(path, prompt + tokens, threads, flash_attention)
        self.prompt = prompt
        ids = np.random.default_rng(0).integers(self.session.vocab_size, size=prompt + tokens).tolist()
        self.prefill = [make_batch(ids[:prompt], 0)]
        self.first_step = [make_batch(ids[:1], 0)]
        self.steps = [make_batch([ids[position]], position) for position in range(prompt, len(ids))]
        self.session.decode(self.prefill + self.steps[:2])
        logits = llama_cpp.llama_get_logits(self.session.context)
        if not np.isfinite(np.ctypeslib.as_array(logits, (self.session.vocab_size,))).all():
            raise BenchError(f"llama.cpp's logits for {path} are not finite")

    def both_phases(self) -> dict[str, float]:
        # This wakes it too, since a recurrent model cannot step back to its prompt.
        self.session.clear()
        self.session.decode(self.first_step)
        self.session.clear()
        prefill = self.prompt / self.session.decode(self.prefill)
        decode = len(self.steps) / self.session.decode(self.steps)
        return {"prefill": prefill, "decode": decode, "weight_bytes": self.session.weight_bytes}

    def wake(self) -> None:
        """Other contenders have run since the last call, so one untimed step brings the threads and caches back."""
        self.session.keep(self.prompt)
        self.session.decode(self.steps[:1])

    def decode(self, seconds: float) -> float:
        """Tokens per second after the cached prompt, over at least `seconds`."""
        self.wake()
        spent, count = 0.0, 0
        for step in itertools.cycle(self.steps):
            if step is self.steps[0]:
                self.session.keep(self.prompt)
            spent += self.session.decode([step])
            count += 1
            if spent >= seconds:
                break
        return count / spent


class BatchTimer:
    """Several sequences of random tokens: their prompts in one batch, and then one token of each in every batch."""

    def __init__(
        self,
        path: str,
        sequences: int,
        prompt: int,
        tokens: int,
        threads: int,
        flash_attention: bool,
        unified_cache: bool,
    ) -> None:
        length = prompt + tokens
        self.session = Session(path, length, threads, flash_attention, sequences=sequences, unified_cache=unified_cache)
        self.tokens = sequences * tokens
        rows = np.random.default_rng(0).integers(self.session.vocab_size, size=(sequences, length)).tolist()
        # A prompt's pass gives the first token.
        self.batches = [make_shared_batch([ids[:prompt] for ids in rows], 0)]
        self.batches += [make_shared_batch([[ids[at]] for ids in rows], at) for at in range(prompt, length - 1)]
        warm_up = self.batches[:2]
        self.session.decode(warm_up)
        logits = llama_cpp.llama_get_logits_ith(self.session.context, -1)
        batched = np.ctypeslib.as_array(logits, (self.session.vocab_size,)).copy()
        alone = self.session.logits(rows[-1][: prompt + len(warm_up) - 1])[-1]
        if not np.corrcoef(batched, alone)[0, 1] > 0.98:
            raise BenchError(f"llama.cpp's logits for {path} differ between a batch and a sequence alone")

    def turn(self) -> dict[str, float]:
        self.session.clear()
        return {"tokens_per_second": self.tokens / self.session.decode(self.batches)}


def score(path: str, reference: str, length: int, threads: int) -> dict[str, float]:
    # Flash attention sums values in f16, so the plain kind is the peer's more accurate one.
    session = Session(path, length, threads, flash_attention=False)
    return {**divergence.compare_with_reference(reference, session.logits), "weight_bytes": session.weight_bytes}

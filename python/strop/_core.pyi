import enum
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

class Error(RuntimeError): ...

def version() -> str: ...
def isa() -> str: ...
def set_threads(threads: int, /) -> None: ...
def set_hub_client_folder(folder: bytes, /) -> None: ...

class Tokenizer:
    vocab_size: int
    def encode(self, text: str, add_special_tokens: bool, /) -> list[int]: ...
    def decode(self, ids: NDArray[np.int32], skip_special_tokens: bool, /) -> str: ...
    def token(self, id: int, /) -> str: ...

class ChatTemplate:
    def __init__(self, tokenizer: Tokenizer, /) -> None: ...
    def render_json(self, variables: str, /) -> str: ...
    def encode_json(self, variables: str, /) -> list[int]: ...

def load_tokenizer(path_or_name: bytes, revision: str, /) -> Tokenizer: ...

class EditKind(enum.Enum):
    add = 0
    set = 1
    scale = 2

class Edit: ...

def value_edit(
    tap: str, kind: EditKind, value: NDArray[np.float32], positions: list[int] | None, heads: list[int] | None, /
) -> Edit: ...
def function_edit(
    tap: str, function: Callable[..., bytes], positions: list[int] | None, heads: list[int] | None, /
) -> Edit: ...
def patch_sweep(
    model: Model,
    ids: NDArray[np.int32],
    decoder_ids: NDArray[np.int32],
    variants: list[list[Edit]],
    positions: list[int],
    tokens: NDArray[np.int32],
    out: NDArray[np.float32],
    /,
) -> None: ...

class GenerateOptions:
    edits: list[Edit]
    max_tokens: int
    min_tokens: int
    temperature: float
    top_k: int
    top_p: float
    min_p: float
    repetition_penalty: float | None
    seed: int | None
    stop: list[str]
    cache_scope: str
    schema: str | None
    regex: str | None
    beams: int

class Generation:
    text: str
    ids: list[int]
    finish_reason: str
    cached_tokens: int
    drafted_tokens: int
    accepted_tokens: int

class Stream:
    def next(self) -> str | None: ...
    def result(self) -> Generation: ...

class Model:
    vocab_size: int
    context_length: int
    is_encoder_decoder: bool
    has_tokenizer: bool
    def encode(self, text: str, /) -> list[int]: ...
    def decoder_logits(
        self, ids: NDArray[np.int32], decoder_ids: NDArray[np.int32], out: NDArray[np.float32], edits: list[Edit], /
    ) -> None: ...
    def tokenizer(self) -> Tokenizer: ...
    def logits(self, ids: NDArray[np.int32], out: NDArray[np.float32], edits: list[Edit], /) -> None: ...
    def generate(self, ids: NDArray[np.int32], options: GenerateOptions, /) -> Generation: ...
    def generate_batch(self, prompts: list[NDArray[np.int32]], options: GenerateOptions, /) -> list[Generation]: ...
    @property
    def parallel(self) -> int: ...
    def clear_cache(self) -> None: ...
    def stream(self, ids: NDArray[np.int32], options: GenerateOptions, /) -> Stream: ...

class ToolChoice(enum.Enum):
    auto = 0
    none = 1
    required = 2

class ToolOptions:
    def __init__(self, tools: str, choice: ToolChoice, only: str, is_parallel: bool, /) -> None: ...

class ToolCall:
    id: str
    name: str
    arguments: str

class ChatReply(Generation):
    tool_calls: list[ToolCall]
    reasoning: str

class Chat:
    def __init__(self, model: Model, /) -> None: ...
    def defaults(self) -> GenerateOptions: ...
    def reply(self, variables: str, options: GenerateOptions, tools: ToolOptions, /) -> ChatReply: ...

def load_model(
    path_or_name: bytes,
    weights: bytes,
    kv: str,
    device: str,
    threads: int,
    tuning: bytes,
    ple_hot: int | None,
    ple_text: bytes,
    draft: bytes,
    draft_weights: bytes,
    graphs: bool,
    parallel: int,
    cache_mb: float,
    long_context: bool,
    revision: str,
    adapter: bytes,
    /,
) -> Model: ...

class Translation:
    text: str
    finish_reason: str
    source_tokens: int
    output_tokens: int
    unknown_characters: int
    incomplete_sentences: int
    alternatives: list[str]

class EmbedOptions:
    prompt_name: str | None
    prompt: str | None
    truncate: bool
    dimensions: int

class EmbedderInfo:
    is_reranker: bool
    width: int
    max_tokens: int
    prompts: dict[str, str]

def embedder_info(model: Model, /) -> EmbedderInfo | None: ...
def embed(model: Model, texts: list[str], options: EmbedOptions, /) -> NDArray[np.float32]: ...
def embed_ids(model: Model, ids: list[NDArray[np.int32]], options: EmbedOptions, /) -> NDArray[np.float32]: ...
def rerank(model: Model, query: str, texts: list[str], options: EmbedOptions, /) -> NDArray[np.float32]: ...

class TranslateOptions:
    prefix: str
    source: str
    target: str
    beams: int
    max_tokens: int
    split_sentences: bool
    protect: list[str]
    glossary: list[tuple[str, str]]
    alternatives: int

def translate(model: Model, texts: list[str], options: TranslateOptions, /) -> list[Translation]: ...
def read_glossary(path: bytes, /) -> list[tuple[str, str]]: ...
def languages(model: Model, /) -> tuple[list[str], list[str]]: ...

class DocumentFormat: ...

class DocumentLoss:
    line: int
    incomplete_sentences: int
    unknown_characters: int
    untranslated: bool

class DocumentTranslation:
    text: str
    source_tokens: int
    output_tokens: int
    losses: list[DocumentLoss]

def document_format_named(name: str, /) -> DocumentFormat | None: ...
def translate_document(
    model: Model,
    content: bytes,
    format: DocumentFormat,
    options: TranslateOptions,
    progress: Callable[[float], None],
    /,
) -> DocumentTranslation: ...
def translate_file(
    model: Model,
    path: bytes,
    output: bytes | None,
    format: DocumentFormat | None,
    options: TranslateOptions,
    progress: Callable[[float], None],
    /,
) -> DocumentTranslation: ...

class StoreLayout:
    taps: list[tuple[str, int]]
    dtype: str
    settings: dict[str, str]
    special_tokens: list[int]
    shard_rows: int
    def set_part(self, index: int, count: int, /) -> None: ...

class StoreWriter:
    resumed_rows: int
    committed_rows: int
    finished: bool
    def __init__(self, path: bytes, layout: StoreLayout, resume: bool, /) -> None: ...
    def append(
        self,
        taps: list[tuple[NDArray[np.uint8], str]],
        tokens: NDArray[np.int32],
        documents: NDArray[np.int64],
        positions: NDArray[np.int32],
        /,
    ) -> None: ...
    def finish(self) -> None: ...
    def abandon(self) -> None: ...

class StoreReader:
    layout: StoreLayout
    rows: int
    finished: bool
    def __init__(self, path: bytes, resident: bool | None, /) -> None: ...
    def read(self, tap: str, rows: NDArray[np.int64], dtype: str, /) -> NDArray[np.uint8]: ...
    def labels(self, rows: NDArray[np.int64], /) -> tuple[NDArray[np.int32], NDArray[np.int64], NDArray[np.int32]]: ...
    @property
    def digest(self) -> int: ...
    def median_norm(self, tap: str, /) -> float: ...
    def rows_above_norm(self, tap: str, limit: float, /) -> NDArray[np.int64]: ...
    def require_intact(self) -> None: ...
    def verify(self) -> None: ...
    def export(self, path: bytes, format: int, taps: list[str], dtype: str, seed: int | None, /) -> str: ...

class BatchOptions:
    batch_size: int
    seed: int | None
    rank: int
    world_size: int
    start: int
    step: int
    drop_last: bool
    skip_tokens: list[int]
    min_position: int
    def set_skip_rows(self, rows: NDArray[np.int64], /) -> None: ...

class StoreBatches:
    remaining: int
    def __init__(self, reader: StoreReader, taps: list[str], dtype: str, options: BatchOptions, /) -> None: ...
    def next(self) -> tuple[list[NDArray[np.uint8]], NDArray[np.int64]] | None: ...

def merge_stores(stores: list[bytes], output: bytes, /) -> None: ...
def tap_names(model: Model, /) -> list[str]: ...
def tap_heads(model: Model, tap: str, /) -> int: ...
def activations(
    model: Model,
    ids: list[NDArray[np.int32]],
    taps: list[str],
    decoder_ids: list[NDArray[np.int32]],
    edits: list[list[Edit]],
    /,
) -> list[list[tuple[str, NDArray[np.float32]]]]: ...
def lens_page(model: Model, ids: NDArray[np.int32], title: str, output: bytes, /) -> str: ...
def residual_width(model: Model, /) -> int: ...
def unembed(model: Model, rows: NDArray[np.float32], out: NDArray[np.float32], /) -> None: ...

class CaptureOptions:
    taps: list[str]
    dtype: str
    context: int
    format: str
    field: str
    source: str
    target: str
    skip_special: bool
    prepend_bos: bool
    part: int
    parts: int
    shard_rows: int
    edits: list[Edit]
    edits_name: str
    def set_output(self, path: bytes, /) -> None: ...
    def set_files(self, paths: list[bytes], open_parquet: Callable[[bytes], Iterator[list[Any]]], /) -> None: ...
    def set_documents(self, batches: Iterator[list[Any]], /) -> None: ...

def capture_loaded(model: Model, options: CaptureOptions, /) -> None: ...
def capture(
    model: bytes,
    options: CaptureOptions,
    weights: bytes,
    kv: str,
    threads: int,
    device: str,
    graphs: bool,
    long_context: bool,
    revision: str,
    adapter: bytes,
    /,
) -> None: ...

class Geometry:
    kernel_size: list[int]
    dilation: list[int]
    stride: list[int]
    padding: list[int]
    spatial_shape: list[int]
    batch_size: int | None
    allow_duplicates: bool
    output_padding: list[int]

class Neighbors:
    output_rows: int
    pairs: int
    bytes: int
    duplicates: int
    strided_shape: list[int]
    strided_coords: NDArray[np.int32]
    @staticmethod
    def submanifold(coords: NDArray[np.int32], geometry: Geometry, /) -> Neighbors: ...
    @staticmethod
    def strided(coords: NDArray[np.int32], geometry: Geometry, /) -> Neighbors: ...
    @staticmethod
    def transposed(coords: NDArray[np.int32], geometry: Geometry, /) -> Neighbors: ...
    @staticmethod
    def merging(coords: NDArray[np.int32], geometry: Geometry, /) -> Neighbors: ...
    def inverse(self) -> Neighbors: ...

_Floats = NDArray[np.float32 | np.float16 | np.uint16]

class SparseWeights:
    shape: list[int]
    def __init__(self, values: _Floats, /) -> None: ...

def sparse_conv(
    features: _Floats,
    neighbors: Neighbors,
    weights: SparseWeights,
    bias: NDArray[np.float32],
    out: _Floats,
    device: str,
    /,
) -> None: ...

class Reduction(enum.Enum):
    max = 0
    mean = 1
    sum = 2

def sparse_pool(features: _Floats, neighbors: Neighbors, reduction: Reduction, out: _Floats, /) -> None: ...
def sparse_global_pool(features: _Floats, batch: NDArray[np.int32], reduction: Reduction, out: _Floats, /) -> None: ...

class VoxelGrid:
    spatial_shape: list[int]
    def __init__(self, voxel_size: list[float], point_range: list[float], /) -> None: ...

class Voxels:
    slots: int
    points_outside: int
    points_past_max_voxels: int
    points_past_max_points: int
    coords: NDArray[np.int32]
    counts: NDArray[np.int32]
    voxel_of_point: NDArray[np.int32]
    def __init__(
        self,
        points: NDArray[np.float32 | np.float64],
        grid: VoxelGrid,
        max_voxels: int | None,
        max_points: int | None,
        /,
    ) -> None: ...
    def gather(self, values: NDArray[np.float32], fill_with_mean: bool, out: NDArray[np.float32], /) -> None: ...
    def mean(self, values: NDArray[np.float32], out: NDArray[np.float32], /) -> None: ...

def fingerprint(values: _Floats, /) -> int: ...
def bfloat16_bits(value: object, /) -> NDArray[np.uint16] | None: ...
def try_matmul(a: object, b: object, out: object, allocate: object, device: str, /) -> NDArray[np.float32] | None: ...

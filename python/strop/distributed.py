"""Capture on a Ray cluster. Needs `strop[ray]`, and a file system that every node sees under the same paths."""

import contextlib
import os
import shutil
import uuid
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from . import _arguments, _capture, _corpus
from ._core import Error
from ._model import Model
from ._store import Store, tap_names

__all__ = ["capture"]

_COPY_PREFIX = ".input-"


def _absolute(path: _arguments.Path) -> Path:
    """Workers have their own current folders."""
    return Path(os.path.abspath(os.fsdecode(_arguments.path(path))))


def _absolute_if_file(name: _arguments.Path) -> _arguments.Path:
    return _absolute(name) if os.path.exists(_absolute(name)) else name


def _capture_shard(*arguments: Any, **options: Any) -> None:
    if options.get("device") == "vulkan":
        import ray

        # Ray hides the other GPUs from CUDA, but not from Vulkan. A task that takes a GPU has a process of its own.
        os.environ.setdefault("STROP_VULKAN_DEVICE", str(ray.get_gpu_ids()[0]))
    _capture.capture(*arguments, **options)


def _connected_ray() -> Any:
    try:
        import ray
    except ImportError:
        raise Error("strop.distributed needs Ray. Install it with: pip install ray, or the extra strop[ray]") from None
    if not ray.is_initialized():
        raise Error("Ray is not connected. Call ray.init() first")
    return ray


def _wait_for(ray: Any, tasks: list[Any]) -> None:
    try:
        while tasks:
            done, tasks = ray.wait(tasks)
            ray.get(done)
    except ray.exceptions.RayError as error:
        if isinstance(cause := getattr(error, "cause", None), Error | TypeError):
            raise cause from None
        raise Error(f"a shard failed; the same call again resumes. Ray reports: {error}") from error
    finally:
        # A task that went on writing would lock out the next attempt.
        for task in tasks:
            ray.cancel(task, force=True)
        ray.wait(tasks, num_returns=len(tasks))


@contextlib.contextmanager
def _as_files(
    input: _corpus.Corpus, options: dict[str, Any], scratch: Path
) -> Iterator[tuple[list[Path], dict[str, Any]]]:
    """Gives the files that workers read, and their options. An iterator can be neither sent to them nor read twice."""
    corpus = _corpus.Source(input, options.get("field") or None)
    if corpus.files is not None:
        yield [_absolute(file) for file in corpus.files], options
        return
    # A name of its own, so that a second call cannot change it under this one's workers.
    copy = scratch / f"{_COPY_PREFIX}{uuid.uuid4().hex}.jsonl"
    scratch.mkdir(parents=True, exist_ok=True)
    try:
        with copy.open("xb") as file:
            file.writelines(map(_corpus.json_line, corpus.documents))
        yield [copy], options | {"field": None}
    finally:
        copy.unlink(missing_ok=True)
        with contextlib.suppress(OSError):  # it may hold parts
            scratch.rmdir()


def capture(
    model: _arguments.Path,
    input: _corpus.Corpus,
    taps: str | Sequence[str],
    output: _arguments.Path,
    *,
    shards: int,
    threads: int = 1,
    retries: int = 3,
    weights: _arguments.Path = "exact",
    **options: Any,
) -> Store:
    """Runs `strop.capture` as `shards` Ray tasks of `threads` CPUs each, and merges their stores into `output`.

    A task whose worker or node is lost goes on from its last commit, up to `retries` times. The same call again resumes
    too. Until the merge, the shards lie beside `output`, in a folder with ".parts" added to its name. With
    a GPU as `device`, each task also takes one GPU. An input that is not in files is read once, here, into a file
    beside the shards.
    """
    shards = _arguments.integer("shards", shards, range(1, 2**31))
    threads = _arguments.integer("threads", threads, range(1, 2**31))
    retries = _arguments.integer("retries", retries, range(2**31))
    if isinstance(model, Model):
        raise Error("a loaded Model cannot be sent to Ray's workers. Give its path or hub name")
    ray = _connected_ray()
    device = options.get("device")
    gpus = 1 if device in ("cuda", "vulkan") else 0
    if gpus > ray.cluster_resources().get("GPU", 0):
        raise Error(
            f"the device {device} needs a GPU for each task, and the Ray cluster has none. "
            "Where Ray does not find one by itself, call ray.init(num_gpus=1)"
        )
    task = ray.remote(num_cpus=threads, num_gpus=gpus, max_retries=retries)(_capture_shard)
    names = tap_names(taps)
    options |= {"threads": threads, "weights": _absolute_if_file(weights)}
    if options.get("adapter"):
        options["adapter"] = _absolute_if_file(options["adapter"])
    if isinstance(options.get("edits"), Iterator):
        options["edits"] = list(options["edits"])
    output = _absolute(output)
    scratch = output.with_name(output.name + ".parts")
    parts = [scratch / f"{index}-of-{shards}" for index in range(shards)]

    with _as_files(input, options, scratch) as (files, options):
        given = (_absolute_if_file(model), files, names)
        if shards == 1 or (output.exists() and (not output.is_dir() or any(output.iterdir()))):
            # A merged store is the one that a single run writes, so such a run checks that it is the store asked for.
            _wait_for(ray, [task.remote(*given, output, **options)])
        else:
            _wait_for(ray, [task.remote(*given, part, shard=(i, shards), **options) for i, part in enumerate(parts)])
            Store.merge(parts, output)
    for left_by_a_kill in scratch.glob(f"{_COPY_PREFIX}*.jsonl"):
        left_by_a_kill.unlink(missing_ok=True)
    for part in parts:
        shutil.rmtree(part, ignore_errors=True)
    if scratch.is_dir() and not any(scratch.iterdir()):
        scratch.rmdir()
    return Store(output)

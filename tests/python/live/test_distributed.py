"""strop.distributed on a Ray instance of its own, which stays on the loopback interface."""

import os
import shutil
import signal
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from types import SimpleNamespace

import pytest
from captured import contents, sentences, write_lines
from recorded import MODELS

import strop
import strop.distributed

MODEL = MODELS / "llama"
OPTIONS = {"context": 64, "shard_rows": 500}


def test_it_starts_no_cluster_by_itself(tmp_path):
    with pytest.raises(strop.Error, match=r"ray\.init"):
        strop.distributed.capture(MODEL, "corpus.txt", "layers.1", tmp_path, shards=2)


@pytest.fixture(scope="module", autouse=True)
def private_environment(tmp_path_factory):
    """Ray reads some of these when it is imported."""
    home = tmp_path_factory.mktemp("home")
    # Without this file, Ray asks cloud metadata addresses where it is running, even with usage reporting off.
    (home / "ray_bootstrap_config.yaml").write_text("provider: {type: local}\n")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("HOME", str(home))
        patch.setenv("RAY_USAGE_STATS_ENABLED", "0")
        patch.setenv("RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER", "0")  # on Linux too, this selects the loopback address
        patch.setenv("PYTHONPATH", str(Path(strop.__file__).parents[1]))
        yield


@pytest.fixture(scope="module")
def cluster():
    import ray
    from ray._private import ray_constants

    assert not ray_constants.ENABLE_RAY_CLUSTER, "Ray was imported before its environment was set"
    # A machine with TPUs would be asked for its metadata too.
    context = ray.init(
        "local", num_cpus=2, num_gpus=0, resources={"TPU": 0}, include_dashboard=False, object_store_memory=80 << 20
    )
    yield
    ray.shutdown()
    shutil.rmtree(context.address_info["session_dir"], ignore_errors=True)


def writer_of(folder: Path) -> int | None:
    """The descendant of this process that has a file open in `folder`."""
    import psutil  # Ray brings it along

    for child in psutil.Process().children(recursive=True):
        try:
            if any(Path(file.path).parent == folder for file in child.open_files()):
                return child.pid
        except psutil.Error:
            continue
    return None


def test_a_killed_worker_is_replaced_and_the_store_is_that_of_one_run(cluster, tmp_path):
    corpus = write_lines(tmp_path / "corpus.txt", sentences(2000, 40))
    output, part = tmp_path / "store", tmp_path / "store.parts" / "0-of-3"
    with ThreadPoolExecutor() as pool:
        running = pool.submit(strop.distributed.capture, MODEL, corpus, "layers.*", output, shards=3, **OPTIONS)
        while len(list(part.glob("shard-*.safetensors"))) < 2 or (worker := writer_of(part)) is None:
            assert not running.done(), running.result()
            time.sleep(0.002)
        os.kill(worker, signal.SIGSTOP)
        rows_before, finished = len(strop.Store(part)), strop.Store(part).finished
        os.kill(worker, signal.SIGKILL)
        store = running.result()
    assert rows_before > 0
    assert not finished
    assert len(store) == len(strop.capture(MODEL, corpus, "layers.*", tmp_path / "single", **OPTIONS))
    assert contents(output) == contents(tmp_path / "single")
    assert not part.parent.exists()

    assert len(strop.distributed.capture(MODEL, corpus, "layers.*", output, shards=3, **OPTIONS)) == len(store)
    with pytest.raises(strop.Error, match="other settings"):
        strop.distributed.capture(MODEL, corpus, "layers.0", output, shards=3, **OPTIONS)


def test_an_iterator_and_several_files_give_the_store_of_one_run(cluster, tmp_path):
    lines = sentences(20)
    documents = [*lines, "", "two\r\nlines", [5, 6], []]
    files = [write_lines(tmp_path / "b.txt", lines[:5]), write_lines(tmp_path / "a.txt", lines[5:])]
    records = ({"body": document} for document in documents)
    edits = [strop.Edit("layers.0", "add", 1), strop.Edit("layers.1", lambda rows: -rows)]
    options = {"edits": edits, "edits_name": "negated"}
    for name, corpus, same, more in [("records", records, documents, {"field": "body"}), ("files", files, lines, {})]:
        store = strop.distributed.capture(MODEL, corpus, "layers.1", tmp_path / name, shards=2, **more, **options)
        assert contents(store.path) == contents(
            strop.capture(MODEL, same, "layers.1", tmp_path / f"{name}-1", **options).path
        )
        assert not (tmp_path / f"{name}.parts").exists()
    with pytest.raises(strop.Error, match="its setting input"):
        strop.distributed.capture(MODEL, iter(lines[1:]), "layers.1", tmp_path / "files", shards=2, **options)
    with pytest.raises(strop.Error, match="path or hub name"):
        strop.distributed.capture(strop.load(MODEL), lines, "layers.1", tmp_path / "loaded", shards=2)


def test_bad_input_is_one_error(cluster, tmp_path):
    with pytest.raises(strop.Error, match="^the model has no tap"):
        strop.distributed.capture(MODEL, tmp_path / "corpus.txt", "layers.7", tmp_path / "store", shards=4)


def test_workers_get_an_adapters_whole_path(cluster, tmp_path, monkeypatch):
    import ray

    def start(*arguments, adapter, **options):
        raise LookupError(adapter)

    (tmp_path / "lora").mkdir()
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(ray, "remote", lambda **options: lambda function: SimpleNamespace(remote=start))
    with pytest.raises(LookupError) as raised:
        strop.distributed.capture(MODEL, "corpus.txt", "layers.1", "store", shards=2, adapter="lora")
    assert raised.value.args == (tmp_path / "lora",)


def test_a_task_on_vulkan_opens_the_gpu_that_ray_gave_it(monkeypatch):
    import ray

    monkeypatch.setattr(os, "environ", {})
    monkeypatch.setattr(ray, "get_gpu_ids", lambda: [2])
    seen = []
    monkeypatch.setattr(strop._capture, "capture", lambda **options: seen.append(dict(os.environ)))
    strop.distributed._capture_shard(device="cpu")
    strop.distributed._capture_shard(device="vulkan")
    assert seen == [{}, {"STROP_VULKAN_DEVICE": "2"}]


@pytest.mark.parametrize("device", ["cuda", "vulkan"])
def test_a_task_on_a_gpu_asks_for_one(cluster, tmp_path, monkeypatch, device):
    import ray

    def capture():
        strop.distributed.capture(MODEL, "corpus.txt", "layers.1", tmp_path, shards=2, device=device)

    with pytest.raises(strop.Error, match="cluster has none"):
        capture()

    def remote(**options):
        raise LookupError(options["num_gpus"])

    monkeypatch.setattr(ray, "cluster_resources", lambda: {"GPU": 2})
    monkeypatch.setattr(ray, "remote", remote)
    with pytest.raises(LookupError, match="1"):
        capture()

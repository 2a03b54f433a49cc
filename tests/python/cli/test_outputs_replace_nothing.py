"""A command replaces its own earlier results, and no other file."""

import shutil

import pytest
from commands import files_below

FILES = [
    *(("sweep", f"out/{name}") for name in ("results.json", "results.md", "report.html")),
    *(
        (f"tune {step}", f"out/{name}")
        for step in ("search", "replay")
        for name in ("results.json", "results.md", "tuning.json")
    ),
    ("bench latency", "out"),
    ("lens", "out"),
]


def assert_refused(samples, command, folder, name, *more):
    before = files_below(folder)
    done = samples.run(command, folder, *more)
    assert (done.returncode, done.stdout) == (1, "")
    assert name in done.stderr
    assert files_below(folder) == before


@pytest.mark.parametrize(("command", "name"), FILES)
@pytest.mark.parametrize("content", ['{"version":1,"accuracy":0.9}\n', "# Results\n"])
def test_someones_file(samples, tmp_path, command, name, content):
    (tmp_path / name).parent.mkdir(exist_ok=True)
    (tmp_path / name).write_text(content)
    assert_refused(samples, command, tmp_path, name)


@pytest.mark.parametrize(("first", "second"), [("sweep", "tune search"), ("tune replay", "sweep")])
def test_another_commands_results(samples, tmp_path, first, second):
    for _ in range(2):
        assert samples.run(first, tmp_path).returncode == 0
    assert_refused(samples, second, tmp_path, "results.json")


def test_the_names_that_a_replay_moves_a_search_to(samples, tmp_path):
    shutil.copytree(samples.paths["searched"], tmp_path / "out")
    (tmp_path / "out/search-results.md").write_text("mine")
    assert_refused(samples, "tune replay", tmp_path, "search-results.md")


@pytest.mark.parametrize("given", ["out", "./link", "out.partial"])
def test_the_input_of_bench_latency(samples, strop_cli, tmp_path, given):
    (tmp_path / ("out.partial" if given == "out.partial" else "out")).write_text("a line\n")
    (tmp_path / "link").symlink_to("out")
    before = files_below(tmp_path)
    done = strop_cli("bench", "latency", samples.paths["translator"], "--input", given, "-o", "out", cwd=tmp_path)
    assert done.returncode == 1 and "this is the input" in done.stderr
    assert files_below(tmp_path) == before


def test_the_text_of_a_sweep(samples, strop_cli, tmp_path):
    assert samples.run("sweep", tmp_path).returncode == 0
    done = strop_cli("sweep", samples.paths["llama"], "--text", "results.md", "-o", ".", cwd=tmp_path / "out")
    assert done.returncode == 1 and "this is the input" in done.stderr


def test_a_benchmark_clears_only_what_a_killed_one_left(samples, fault, tmp_path):
    (tmp_path / "strop-bench-mine00").mkdir()
    (tmp_path / "strop-bench-mine00/notes").write_text("mine")
    assert samples.run("bench store", tmp_path, "--dir", ".", env=fault("kill", 2)).returncode < 0
    assert len(list(tmp_path.iterdir())) == 2
    assert samples.run("bench store", tmp_path, "--dir", ".").returncode == 0
    assert files_below(tmp_path) == {"strop-bench-mine00/notes": b"mine"}

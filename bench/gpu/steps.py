"""The steps of bench/gpu/check.py, on one device."""

import argparse
import dataclasses
import importlib.util
import json
import os
import random
import re
import shutil
import signal
import statistics
import subprocess
import sys
import sysconfig
import time
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

from bench.common.random_checkpoints import random_checkpoint
from bench.common.side_by_side import BenchError, run_rounds, show
from bench.gpu import translator as gpu_translator

BENCH = Path(__file__).resolve().parents[1]
DATA = BENCH.parent / "tests" / "data"
TOKENS_IN, TOKENS_OUT = 12, 9
SANITIZERS = ("memcheck", "racecheck", "synccheck", "initcheck")
VALIDATION_LAYER = "VK_LAYER_KHRONOS_validation"
# Of the read bandwidth, on an H100.
DECODE_TARGETS = {"cuda": 0.6, "vulkan": 0.4}
ONCE = ["--samples", "1", "--sample-ms", "0", "--warmup-ms", "0"]


@dataclasses.dataclass
class Outcome:
    status: str
    summary: str
    figures: Any = None
    seconds: float = 0


def against_target(met: bool, summary: str, figures: Any) -> Outcome:
    return Outcome("target met" if met else "target missed", summary, figures)


def has_pytorch() -> bool:
    return all(importlib.util.find_spec(name) for name in ("torch", "transformers", "safetensors"))


class Steps:
    def __init__(self, options: argparse.Namespace, device_name: str) -> None:
        self.device_name = device_name
        self.work: Path = options.work
        self.output: Path = options.output
        self.rehearsal: bool = options.rehearse
        on_stand_in = self.rehearsal and device_name == "cuda"
        self.strop = options.kit / ("tests/strop_stand_in" if on_stand_in else "strop")
        self.tests = options.kit / "tests" / ("strop_cuda_tests" if on_stand_in else "strop_gpu_tests")
        if not (self.strop.exists() and self.tests.exists()):
            raise BenchError(f"{options.kit} lacks the executables. Delete it, or run `scripts/gpu-check pack`")
        # Where there is no toolkit, PyTorch's wheels may have brought cuBLASLt.
        wheels = sorted(Path(sysconfig.get_path("purelib")).glob("nvidia/*/lib"))
        libraries = [options.kit / "lib", os.environ.get("LD_LIBRARY_PATH"), *wheels]
        self.variables = {
            "LD_LIBRARY_PATH": ":".join(str(folder) for folder in libraries if folder),
            "STROP_TEST_DATA": str(DATA),
            "STROP_TEST_DEVICE": device_name,
        }
        self.given_rounds: int = options.rounds
        self.deadline = 0.0
        # The first step finds these out.
        self.shape = "llama-3.2-1b"

    @property
    def quick(self) -> list[str]:
        return ONCE if self.rehearsal else []

    @property
    def rounds(self) -> int:
        return 1 if self.rehearsal else self.given_rounds

    @property
    def torch_device(self) -> str:
        return "cpu" if self.rehearsal else "cuda"

    def run(self, command: Sequence[object], variables: dict[str, str] | None = None, request: str = "") -> str:
        """Returns standard output. At the step's deadline the command is ended, with all that it started."""
        arguments = [str(part) for part in command]
        pipe = subprocess.PIPE
        environment = os.environ | (variables or {})
        with subprocess.Popen(
            arguments, stdin=pipe, stdout=pipe, stderr=pipe, errors="replace", env=environment, start_new_session=True
        ) as process:
            try:
                output, errors = process.communicate(request, max(self.deadline - time.monotonic(), 0))
                fault = f"status {process.returncode}" if process.returncode else None
            except (subprocess.TimeoutExpired, KeyboardInterrupt) as reason:
                os.killpg(process.pid, signal.SIGKILL)
                if isinstance(reason, KeyboardInterrupt):
                    raise
                (output, errors), fault = process.communicate(), "out of time"
        with (self.output / "log.txt").open("a", encoding="utf-8") as log:
            log.write(f"$ {' '.join(arguments)}\n{output[-200_000:]}{errors[-200_000:]}\n")
        if fault:
            raise BenchError(f"{Path(arguments[0]).name}, {fault}: {(errors.strip() or output.strip())[-300:]}")
        return output

    def on_gpu(self, *arguments: object) -> Any:
        return json.loads(self.run([self.strop, *arguments, "--device", self.device_name, "--json"], self.variables))

    def in_python(self, function: str, **arguments: object) -> Any:
        command = [sys.executable, BENCH / "common/side_by_side.py", f"bench.gpu.{function}"]
        return json.loads(self.run(command, request=json.dumps(arguments, default=str)))

    def run_tests(self, pattern: str, *prefix: str, **variables: str) -> str:
        command = [*prefix, self.tests, "--gtest_brief=1", f"--gtest_filter={pattern}"]
        output = self.run(command, self.variables | variables)
        if not re.search(r"\[  PASSED  \] [1-9]", output):
            raise BenchError(f"no test matches {pattern}")
        return output

    def llama(self) -> Path:
        return DATA / "models" / "llama-tied" if self.rehearsal else random_checkpoint(self.shape, self.work)

    def translator_folder(self) -> Path | None:
        """None without the packages that make it. Only CUDA has a target for it."""
        if self.device_name != "cuda" or not has_pytorch():
            return None
        folder = self.work / ("translator-tiny" if self.rehearsal else "translator-bf16")
        if not (folder / "model.safetensors").exists():
            self.in_python("translator.write_checkpoint", folder=folder, tiny=self.rehearsal)
        return folder

    def device(self) -> Outcome:
        report = self.on_gpu("bench", "machine", *self.quick)
        machine = report["machine"]
        if machine["gpu"].startswith(("llvmpipe", "SwiftShader")) and not self.rehearsal:
            return Outcome("NOT RUN", f"{machine['gpu']} is no GPU. Check your access to /dev/dri, or give --rehearse")
        if machine["gpu_memory_bytes"] < 3.5 * 2**30:
            self.shape = "smollm2-135m"
        bandwidth = show(report["ceilings"]["read_bytes_per_second"], 1, 1e-9)
        return Outcome("passed", f"{machine['gpu']}, driver {machine['driver']}; it reads {bandwidth} GB/s", report)

    def op_suite(self) -> str:
        return "GpuDriver.A*Re*" if self.rehearsal else "*" if self.device_name == "cuda" else "Gpu*"

    def ops(self) -> Outcome:
        output = self.run_tests(self.op_suite())
        return Outcome("passed", output.rpartition("[  PASSED  ] ")[2].partition(".")[0])

    def parity(self) -> Outcome:
        folders = [folder for folder in (self.llama(), self.translator_folder()) if folder]
        output = self.run_tests("GpuCheckpoints.*", STROP_CHECKPOINTS=":".join(map(str, folders)))
        found = re.findall(r"distance from the CPU: (\S+)", output)
        distances = {folder.name: float(text) for folder, text in zip(folders, found, strict=True)}
        listed = ", ".join(f"{distance:.1e} on {name}" for name, distance in distances.items())
        return Outcome("passed", f"logits differ from the CPU's by this share of the largest: {listed}", distances)

    def translator(self) -> Outcome:
        folder = self.translator_folder()
        if folder is None:
            return Outcome("NOT RUN", "it needs torch, transformers and safetensors")
        count = 2 if self.rehearsal else 100
        draw, characters = random.Random(0), gpu_translator.characters()
        lines = ["".join(draw.choices(characters, k=TOKENS_IN - 2)) for _ in range(count)]
        (self.work / "lines.txt").write_text("\n".join(lines) + "\n", encoding="utf-8")

        def strop() -> Any:
            files = ["--input", self.work / "lines.txt", "-o", self.work / "lines.jsonl"]
            report = self.on_gpu("bench", "latency", folder, *files, "-n", TOKENS_OUT, "--no-split", "--warm", count)
            if (report["tokens_in"], report["tokens_out"]) != (count * TOKENS_IN, count * TOKENS_OUT):
                raise BenchError(f"{count} lines took {report['tokens_in']} tokens and gave {report['tokens_out']}")
            return report

        def pytorch() -> Any:
            sizes = {"tokens_in": TOKENS_IN, "tokens_out": TOKENS_OUT, "lines": count}
            return self.in_python("translator.time_pytorch", folder=folder, device=self.torch_device, **sizes)

        turns = run_rounds({"strop": strop, "pytorch": pytorch}, self.rounds)
        own, ratio = turns.spread("strop", "p50_ms"), turns.ratio("pytorch", "strop", "p50_ms")
        summary = f"{show(own)} ms a line (target 2), {show(ratio)} times as fast as PyTorch's graph (target 1.5)"
        if own is None or ratio is None:
            return Outcome("FAILED", f"{summary}; {turns.errors()[0]}", dataclasses.asdict(turns))
        return against_target(own["median"] <= 2 and ratio["median"] >= 1.5, summary, dataclasses.asdict(turns))

    def decode(self) -> Outcome:
        sizes = ["--prompt", 2, "--tokens", 2, "--rounds", 1] if self.rehearsal else ["--prompt", 128, "--tokens", 128]
        reports = {
            w: self.on_gpu("bench", "decode", self.llama(), "-w", w, *sizes, *self.quick) for w in ("exact", "q4")
        }
        parts = [
            f"{weights}: {show(one['decode']['tokens_per_second'], 0)} tokens/s, "
            f"{show(one['decode']['share_of_ceiling'], 0, 100)}% of the read bandwidth, "
            f"and {show(one['prefill']['tokens_per_second'], 0)} tokens/s of a prompt"
            for weights, one in reports.items()
        ]
        target = DECODE_TARGETS[self.device_name]
        summary = f"{self.llama().name}. {'; '.join(parts)} (target {target:.0%} for exact)"
        return against_target(reports["exact"]["decode"]["share_of_ceiling"]["median"] >= target, summary, reports)

    def prefill(self) -> Outcome:
        if not has_pytorch():
            return Outcome("NOT RUN", "it needs torch, transformers and safetensors")
        lengths, repeats = ([2], 1) if self.rehearsal else ([512, 2048], 10)

        def milliseconds(length: int) -> Any:
            sizes = ["--prompt", length, "--depth", 1, "--tokens", 1, "--rounds", 1 if self.rehearsal else 4]
            report = self.on_gpu("bench", "decode", self.llama(), *sizes, *self.quick)
            return 1000 * length / report["prefill"]["tokens_per_second"]["median"]

        def strop() -> Any:
            return {f"{way}_ms_{n}": ms for n in lengths for ms in [milliseconds(n)] for way in ("eager", "graph")}

        def pytorch() -> Any:
            sizes = {"lengths": lengths, "repeats": repeats}
            return self.in_python("prefill.time_pytorch", folder=self.llama(), device=self.torch_device, **sizes)

        turns = run_rounds({"strop": strop, "pytorch": pytorch}, self.rounds)
        if turns.errors():
            return Outcome("FAILED", turns.errors()[0], dataclasses.asdict(turns))
        parts, met = [], True
        for n in lengths:
            eager, graph = (turns.ratio("pytorch", "strop", f"{way}_ms_{n}") for way in ("eager", "graph"))
            met = met and all(ratio is not None and ratio["median"] >= 1 for ratio in (eager, graph))
            own = show(turns.spread("strop", f"eager_ms_{n}"))
            parts.append(f"{n} tokens in {own} ms, {show(eager)} of PyTorch's speed and {show(graph)} of its graph's")
        return against_target(met, "; ".join(parts) + " (target 1)", dataclasses.asdict(turns))

    def gemm(self) -> Outcome:
        shapes = "32x32x32 128x128x128 512x512x512 1024x1024x1024 256x1024x128 1024x128x256 127x193x61 513x257x129"
        options = [f"--shape={shape}" for shape in shapes.split()[: 1 if self.rehearsal else None]]
        folder = self.work / "gpu-tuning"
        shutil.rmtree(folder, ignore_errors=True)
        self.on_gpu("tune", "search", *options, "--budget", 0.1 if self.rehearsal else 24, "-o", folder)
        report = self.on_gpu("tune", "replay", folder, "-o", folder / "replay", *self.quick)
        if self.device_name != "cuda":
            rates = ", ".join(f"{row['selected'] / 1e9:.0f} at {row['name']}" for row in report["throughput"])
            return Outcome("passed", f"GFLOP/s: {rates}", report)
        if report["vendor"] is None:
            return Outcome("NOT RUN", f"the vendor is {report['vendor_note']}", report)
        device, host = (
            statistics.geometric_mean(row["selected_over_vendor"]["median"] for row in report[clock])
            for clock in ("throughput", "latency")
        )
        summary = f"{device:.2f} of cuBLASLt's speed in device time (target 0.90), and {host:.2f} in host time"
        return against_target(device >= 0.9, summary, report)

    def sparse(self) -> Outcome:
        cases = ["--case=6x8", "--rounds=1"] if self.rehearsal else ["--case=64x64", "--case=128x128"]
        report = self.on_gpu("bench", "sparse", *cases, *self.quick)
        rates = ", ".join(f"{case['useful_flops_per_second'] / 1e9:.0f}" for case in report["cases"])
        return Outcome("passed", f"{rates} useful GFLOP/s", report)

    def sanitizer(self) -> Outcome:
        tool = shutil.which("compute-sanitizer", path=os.environ.get("PATH", "") + ":/usr/local/cuda/bin")
        if tool is None or self.rehearsal:
            return Outcome("NOT RUN", "it needs compute-sanitizer and a GPU")

        def under(name: str) -> str | None:
            # Some tests make CUDA calls fail on purpose.
            flags = [f"--tool={name}", "--error-exitcode=1", "--report-api-errors=no", "--print-limit=20"]
            try:
                self.run_tests("*", tool, *flags)
            except BenchError as error:
                return f"{name}: {error}"
            return None

        with ThreadPoolExecutor(len(SANITIZERS)) as pool:
            faults = [fault for fault in pool.map(under, SANITIZERS) if fault]
        return Outcome("FAILED" if faults else "passed", "; ".join(faults) or ", ".join(SANITIZERS))

    def validation(self) -> Outcome:
        settings = {
            "VK_INSTANCE_LAYERS": VALIDATION_LAYER,
            "VK_LAYER_ENABLES": "VK_VALIDATION_FEATURE_ENABLE_SYNCHRONIZATION_VALIDATION_EXT",
        }
        # The loader passes over a layer that it lacks, and says so only on standard error.
        listing = ["sh", "-c", 'exec "$@" 2>&1', "sh"]
        loaded = self.run_tests("GpuDriver.Copies*", *listing, VK_LOADER_DEBUG="layer", **settings)
        if not re.search(rf"Insert(ed)? \w+ layer \W*{VALIDATION_LAYER}", loaded):
            return Outcome("NOT RUN", "it needs Vulkan's validation layer")
        faults = re.findall(r"Validation (?:Error|Warning).*", self.run_tests(self.op_suite(), **settings))
        return (
            Outcome("FAILED", f"{len(faults)} messages: {faults[0][:300]}")
            if faults
            else Outcome("passed", "no message")
        )

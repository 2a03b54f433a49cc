"""What checking a quantised folder adds to a warm start.

It times `strop run` to the first token on the folder, and on links to the same files as a version 1 folder, which has
no checksums.
"""

import argparse
import json
import subprocess
import tempfile
import time
from pathlib import Path

from bench.common.side_by_side import Figures, positive, run_rounds, run_script, show, spread_of


def link_as_version_1(folder: Path, twin: Path) -> None:
    config = json.loads((folder / "config.json").read_text())
    if config["quantization_config"]["version"] < 2:
        raise SystemExit(f"{folder} has no checksums. Quantise the model again")
    config["quantization_config"]["version"] = 1
    (twin / "config.json").write_text(json.dumps(config))
    for file in folder.iterdir():
        if file.name not in ("config.json", "strop_checksums.json"):
            (twin / file.name).symlink_to(file.resolve())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="from strop quantize")
    parser.add_argument("--strop", default="strop", help="the executable")
    parser.add_argument("--rounds", type=positive, default=10)
    options = parser.parse_args()

    def start(folder: Path) -> Figures:
        begin = time.perf_counter()
        command = [options.strop, "run", str(folder), "--ids", "1", "-n", "1", "--json"]
        subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, check=True)
        return {"seconds": time.perf_counter() - begin}

    with tempfile.TemporaryDirectory() as twin:
        link_as_version_1(options.folder, Path(twin))
        start(options.folder)
        contenders = {"checked": lambda: start(options.folder), "unchecked": lambda: start(Path(twin))}
        rounds = run_rounds(contenders, options.rounds)
    checked, unchecked = (rounds.values(name, "seconds") for name in contenders)
    added = [a - b for a, b in zip(checked, unchecked, strict=True)]
    print(f"{(options.folder / 'model.safetensors').stat().st_size / 1e9:.2f} GB; seconds, median [min, max]")
    for name, seconds in (("checked", checked), ("unchecked", unchecked), ("added", added)):
        print(f"{name}: {show(spread_of(seconds), 3)}")


if __name__ == "__main__":
    run_script(main)

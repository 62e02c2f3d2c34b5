"""Times loading fer2013.csv, beside pandas.read_csv with a NumPy parse of each row.

    python benchmarks/loading.py fer2013.csv

Each measurement runs in a fresh process, with the file in the system's page cache and imports left out of
the time. Memory is the process's peak resident size on Linux.
"""

import argparse
import json
import os
import shutil
import subprocess
import sys
import tempfile
import time
import zlib
from collections.abc import Callable
from pathlib import Path

import numpy as np

Loader = Callable[[Path], np.ndarray]


def with_pandas(engine: str) -> Loader:
    import pandas as pd

    def load(path: Path) -> np.ndarray:
        table = pd.read_csv(path, engine=engine)
        return np.stack([np.fromstring(row, np.uint8, sep=" ") for row in table["pixels"]])

    return load


def with_fer_jax() -> Loader:
    from fer_jax.data import read

    return lambda path: read(path).samples.images


LOADERS: dict[str, Callable[[], Loader]] = {
    "pandas": lambda: with_pandas("c"),
    "pandas, pyarrow engine": lambda: with_pandas("pyarrow"),
    "fer-jax": with_fer_jax,
}


def measure(loader: str, path: Path) -> dict[str, float]:
    load = LOADERS[loader]()
    start, cpu_start = time.perf_counter(), time.process_time()
    images = load(path)
    seconds, cpu = time.perf_counter() - start, time.process_time() - cpu_start
    peak = Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0]
    return {"seconds": seconds, "cpu": cpu, "megabytes": int(peak) / 1024, "checksum": zlib.crc32(images)}


def best_of(repeats: int, loader: str, path: Path, cache: Path, cold: bool = True) -> dict[str, float]:
    results = []
    for _ in range(repeats):
        if cold:
            shutil.rmtree(cache, ignore_errors=True)
        command = [sys.executable, __file__, str(path), "--only", loader]
        output = subprocess.check_output(command, env=os.environ | {"FER_JAX_CACHE": str(cache)})
        results.append(json.loads(output))
    return min(results, key=lambda result: result["seconds"])


def report(name: str, result: dict[str, float]) -> float:
    """Prints a result, and returns its checksum."""
    line = "{name:30}{seconds:7.2f} s{cpu:7.2f} s of CPU{megabytes:8,.0f} MB"
    print(line.format(name=name, **result), flush=True)
    return result["checksum"]


def write_tenfold(path: Path, target: Path) -> Path:
    header, _, rows = path.read_bytes().partition(b"\n")
    with target.open("wb") as stream:
        stream.writelines([header + b"\n", *[rows] * 10])
    return target


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("csv", type=Path)
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--tenfold", action="store_true", help="also load ten times the rows (a 3 GB file)")
    parser.add_argument("--only", choices=LOADERS, help="measure one loader in this process, as JSON")
    args = parser.parse_args()
    if args.only:
        print(json.dumps(measure(args.only, args.csv)))
        return

    with tempfile.TemporaryDirectory() as folder:
        cache = Path(folder, "cache")
        checksums = {report(name, best_of(args.repeats, name, args.csv, cache)) for name in LOADERS}
        checksums.add(report("fer-jax, cached", best_of(args.repeats, "fer-jax", args.csv, cache, cold=False)))
        if len(checksums) > 1:
            raise SystemExit("The loaders disagree on the pixels.")
        if args.tenfold:
            tenfold = write_tenfold(args.csv, Path(folder, "tenfold.csv"))
            report("fer-jax, ten times the rows", best_of(args.repeats, "fer-jax", tenfold, cache))


if __name__ == "__main__":
    main()

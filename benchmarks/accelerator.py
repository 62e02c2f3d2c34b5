"""Measures `fast:gpu` on an accelerator: its accuracy and time over seeds, and its step beside PyTorch's.

    python benchmarks/accelerator.py fer2013.csv                  # everything
    python benchmarks/accelerator.py fer2013.csv --parts step     # or in parts, each of a few minutes
    python benchmarks/accelerator.py fer2013.csv --parts seeds --seeds 0 1
    python benchmarks/accelerator.py synthetic --tiny             # only checks the script, on a CPU

Each part adds to the JSON file given by --out, and the table shows all that is in it. The peer needs torch with
CUDA, and runs under torch.compile, in bfloat16, with its whole step in one CUDA graph. Each part starts from
an empty cache, so the first seed's time in all is that of a cold command.
"""

import argparse
import functools
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

import fer_jax
from fer_jax.config import override

TINY = {
    "data.limit": "64",
    "data.size": "16",
    "model.widths": "16",
    "model.depths": "1",
    "train.epochs": "2",
    "train.batch_size": "16",
}


def configure(options: argparse.Namespace, seed: int = 0) -> Any:
    changes = {"data.path": options.data, "seed": str(seed)} | (TINY if options.tiny else {})
    return override(fer_jax.load_config("fast:gpu"), changes)


def train_seed(options: argparse.Namespace, seed: int) -> dict[str, Any]:
    with tempfile.TemporaryDirectory() as folder:
        results = fer_jax.run(configure(options, seed), folder)
    score, (first, *later) = results["scores"][results["head"]]["test"], results["epoch_seconds"]
    compiling = max(first - statistics.median(later), 0)
    return {
        "accuracy": score["accuracy"],
        "accuracy_unseen": score["accuracy_unseen"],
        "compile_seconds": compiling,
        "train_seconds": first + sum(later) - compiling,
        "devices": results["devices"],
    }


def timed(run: Callable[[], Any], steps: int, images: int) -> dict[str, float]:
    """`run` takes `steps` steps and waits for them. Its first call compiles."""
    seconds = []
    for _ in range(4):
        began = time.perf_counter()
        run()
        seconds.append(time.perf_counter() - began)
    best = min(seconds[1:])
    return {"compile_seconds": seconds[0] - best, "step_ms": 1e3 * best / steps, "images_per_second": images / best}


def step_of_fer_jax(options: argparse.Namespace) -> dict[str, float]:
    from fer_jax.training.loop import Trainer

    config = configure(options)
    train = fer_jax.load_dataset(options.data, size=config.data.size, limit=config.data.limit)["train"]
    trainer = Trainer(config, train, 7, len(train))
    rows, columns = next(trainer.batches(np.arange(len(train)), 1))
    states = [trainer.dispatcher.replicate(trainer.start())]

    def run() -> None:
        states.append(trainer.dispatcher.train(states.pop(), trainer.dispatcher.load(rows, columns))[0])

    return timed(run, len(rows), rows.size)


def step_of_pytorch(options: argparse.Namespace, mode: str) -> dict[str, float]:
    import torch
    from torch_twin import Twin

    config, device = configure(options), "cpu" if options.tiny else "cuda"
    torch.backends.cudnn.benchmark = True
    size, steps = config.train.batch_size, 2 if options.tiny else 50
    train = fer_jax.load_dataset(options.data, size=config.data.size, limit=size)["train"]
    images, labels = (
        torch.tensor(np.array(column), device=device) for column in (train.images, train.labels.astype(int))
    )
    compiler = {"backend": "eager"} if options.tiny else {"mode": mode}
    twin = Twin(config, 7, bfloat16=True, compiler=compiler, device=device)
    graphs: list[Any] = []

    def run_on_cpu() -> None:
        for _ in range(steps):
            twin.step(images, labels)

    def run_on_gpu() -> None:
        if not graphs:
            torch.cuda.synchronize()
            with torch.cuda.stream(torch.cuda.Stream()):  # capturing needs a warm-up on a side stream
                for _ in range(3):
                    twin.step(images, labels)
            torch.cuda.synchronize()
            graphs.append(torch.cuda.CUDAGraph())
            with torch.cuda.graph(graphs[0]):
                twin.step(images, labels)
        for _ in range(steps):
            graphs[0].replay()
        torch.cuda.synchronize()

    return timed(run_on_cpu if options.tiny else run_on_gpu, steps, steps * size)


STEPS = {
    "fer-jax": step_of_fer_jax,
    "PyTorch": functools.partial(step_of_pytorch, mode="default"),
    "PyTorch, max-autotune": functools.partial(step_of_pytorch, mode="max-autotune-no-cudagraphs"),  # it is in one
}


def table(found: dict[str, Any]) -> str:
    lines, seeds, steps = [], found["seeds"], found["step"]
    if seeds:
        names = "accuracy", "accuracy_unseen", "compile_seconds", "train_seconds", "process_seconds"
        mean = {name: statistics.mean(run[name] for run in seeds.values()) for name in names}
        lines.append(f"{'seed':10}{'accuracy':>10}{'unseen':>10}{'compile, s':>12}{'train, s':>10}{'in all, s':>11}")
        for seed, run in {**seeds, "mean": mean}.items():
            lines.append("{:10}{:10.2%}{:10.2%}{:12.1f}{:10.1f}{:11.1f}".format(seed, *(run[name] for name in names)))
    if steps:
        lines.append(f"{'step':22}{'ms':>10}{'images/s':>10}{'compile, s':>12}{'× fer-jax':>11}")
        for name, step in steps.items():
            figures = step["step_ms"], step["images_per_second"], step["compile_seconds"]
            ratio = step["step_ms"] / steps["fer-jax"]["step_ms"]
            lines.append("{:22}{:10.2f}{:10.0f}{:12.1f}{:11.2f}".format(name, *figures, ratio))
    return "\n".join(lines)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("data")
    parser.add_argument("--parts", nargs="+", choices=["seeds", "step"], default=["seeds", "step"])
    parser.add_argument("--seeds", nargs="+", default=list("01234"))
    parser.add_argument("--tiny", action="store_true")
    parser.add_argument("--out", type=Path, default=Path("accelerator.json"))
    parser.add_argument("--worker", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if job := options.worker:
        return print(json.dumps(STEPS[job](options) if job in STEPS else train_seed(options, int(job))))

    found = json.loads(options.out.read_text()) if options.out.exists() else {"seeds": {}, "step": {}}
    # A process for each, so that JAX and PyTorch never share the memory; one GPU for both.
    for part in options.parts:
        with tempfile.TemporaryDirectory() as cache:
            settings = {"CUDA_VISIBLE_DEVICES": os.environ.get("CUDA_VISIBLE_DEVICES", "0"), "FER_JAX_CACHE": cache}
            settings["TORCHINDUCTOR_CACHE_DIR"] = cache
            for job in options.seeds if part == "seeds" else STEPS:
                command, began = [sys.executable, *sys.argv, "--worker", job], time.perf_counter()
                output = subprocess.check_output(command, env=os.environ | settings)
                found[part][job] = json.loads(output.splitlines()[-1])
                found[part][job]["process_seconds"] = time.perf_counter() - began
                options.out.write_text(json.dumps(found, indent=1))
    print(table(found))


if __name__ == "__main__":
    main()

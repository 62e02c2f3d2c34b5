"""Times one epoch of a preset on the CPU, with augmentation and validation, beside its PyTorch twin.

    python benchmarks/epoch.py fer2013.csv
    python benchmarks/epoch.py fer2013.csv --config fast --limit 4096
    python benchmarks/epoch.py fer2013.csv --only '(fer-jax|PyTorch), float32$' --other ../old

Each contender runs in a fresh process. `start` is the time to build, compile and warm up, without a
compilation cache, and is not part of the epoch. Needs torch, and a C++ compiler for torch.compile.
"""

import argparse
import functools
import itertools
import json
import os
import re
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any
from unittest import mock

import numpy as np

import fer_jax
from fer_jax import data

Epoch = Callable[[], Any]
SCRIPT = "benchmarks/epoch.py"


def pool(config: Any, source: data.Source, rows: data.Partition) -> tuple[np.ndarray, np.ndarray]:
    from fer_jax.training.loop import training_pool

    return training_pool(config, source.samples, rows.train)


def ours(config: Any, source: data.Source, rows: data.Partition, precision: str) -> Epoch:
    fer_jax.setup()
    from fer_jax.training.loop import Trainer

    config.train.precision = precision
    trainer = Trainer(config, source.samples, len(source.classes), len(pool(config, source, rows)[0]))

    state = trainer.dispatcher.replicate(trainer.start(rows.train))
    first_dispatch = list(itertools.islice(trainer.batches(rows.train, 1), 1))
    with mock.patch.object(trainer, "batches", return_value=first_dispatch):
        state, _ = trainer.epoch(state, [], rows.train, rows.validation[:8], mock.Mock())
    return lambda: trainer.epoch(state, [], rows.train, rows.validation, mock.Mock())


def plain_jax(config: Any, source: data.Source, rows: data.Partition) -> Epoch:
    """The same step with XLA's own convolution, at its best: on one device, and outside any compiled loop."""
    import jax

    from fer_jax import kernels

    kernels.tuned = lambda: False
    config.train.precision = "float32"
    state = fer_jax.create_state(config, len(source.classes), len(rows.train) // config.train.batch_size)
    train_step, eval_step = jax.jit(fer_jax.train_step), jax.jit(fer_jax.eval_step)

    def batches(part: np.ndarray) -> Iterator[dict[str, np.ndarray]]:
        for picks in whole_batches(part, config.train.batch_size):
            yield {"image": source.samples.images[picks], "label": source.samples.labels[picks]}

    train = pool(config, source, rows)[0]

    def epoch(train: np.ndarray = train, validation: np.ndarray = rows.validation) -> Any:
        trained = functools.reduce(lambda before, batch: train_step(before, batch)[0], batches(train), state)
        return [float(eval_step(trained, batch)["accuracy"]) for batch in batches(validation)]

    epoch(rows.train[: 3 * config.train.batch_size], rows.validation[: config.train.batch_size])
    return epoch


def whole_batches(rows: np.ndarray, size: int) -> np.ndarray:
    return np.random.default_rng(0).permutation(rows)[: len(rows) // size * size].reshape(-1, size)


def pytorch(config: Any, source: data.Source, rows: data.Partition, **options: Any) -> Epoch:
    import torch
    from torch_twin import Twin

    twin, size = Twin(config, len(source.classes), **options), config.train.batch_size
    # Rotated copies are made beforehand, off the clock.
    train, turns = pool(config, source, rows)
    held = np.concatenate([train, rows.validation])
    turned = map(np.rot90, source.samples.images[held], np.pad(turns, (0, len(rows.validation))))
    images, labels = torch.from_numpy(np.stack(list(turned))), torch.from_numpy(source.samples.labels[held].astype(int))
    train, validation = np.split(np.arange(len(held)), [len(train)])
    micro_batch = config.train.micro_batch and 2 * config.train.micro_batch  # its threads share one micro-batch

    def epoch(train: np.ndarray = train, validation: np.ndarray = validation) -> float:
        for picks in whole_batches(train, size):
            twin.step(images[picks], labels[picks], micro_batch)
        return twin.accuracy(images[validation], labels[validation])

    epoch(train[: 3 * size], validation[:64])
    return epoch


CONTENDERS = {
    "fer-jax, bfloat16": functools.partial(ours, precision="bfloat16"),
    "fer-jax, float32": functools.partial(ours, precision="float32"),
    "lax.conv, float32": plain_jax,
    "PyTorch, float32": functools.partial(pytorch, bfloat16=False),
    "PyTorch, float32, compiled": functools.partial(pytorch, bfloat16=False, compiler={"backend": "inductor"}),
    "PyTorch, bfloat16": functools.partial(pytorch, bfloat16=True),
    "PyTorch, bfloat16, compiled": functools.partial(pytorch, bfloat16=True, compiler={"backend": "inductor"}),
}


def measure(name: str, options: argparse.Namespace) -> dict[str, float]:
    config = fer_jax.load_config(options.config)
    source = data.read(options.data, size=config.data.size, channels=config.data.channels)
    rows = data.plan(source, folds=config.data.folds, limit=options.limit).folds[0]
    began = time.perf_counter()
    epoch = CONTENDERS[name](config, source, rows)
    ready = time.perf_counter()
    epoch()
    images = len(pool(config, source, rows)[0]) // config.train.batch_size * config.train.batch_size
    return {"start": ready - began, "epoch": time.perf_counter() - ready, "images": images}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("data")
    parser.add_argument("--config", default="gap_svm")
    parser.add_argument("--limit", type=int, help="at most this many samples a split")
    parser.add_argument("--only", default="", help="only the contenders whose name holds this regular expression")
    parser.add_argument("--other", type=Path, help="a checkout of another version, whose fer-jax runs too")
    parser.add_argument("--worker", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.worker:
        return print(json.dumps(measure(options.worker, options)))

    names = [name for name in CONTENDERS if re.search(options.only, name)]
    if not names:
        parser.error(f"--only matches none of: {'; '.join(CONTENDERS)}")
    if options.other and not (options.other / SCRIPT).is_file():
        parser.error(f"{options.other} holds no {SCRIPT}")
    runs = [(name, name, Path(__file__).parents[1]) for name in names]
    if options.other:
        others = [name for name in names if name.startswith("fer-jax")]
        runs += [(name.replace("fer-jax", options.other.resolve().name), name, options.other) for name in others]
    arguments = [options.data, f"--config={options.config}", *([f"--limit={options.limit}"] if options.limit else [])]

    print(f"{'':30}{'start, s':>10}{'epoch, s':>10}{'images/s':>10}{'× the first':>13}")
    first = None
    for label, name, tree in runs:
        with tempfile.TemporaryDirectory() as cache:
            # Every contender gets the allocator settings that fer-jax makes for itself.
            settings = {"MALLOC_ARENA_MAX": "1", "MALLOC_MMAP_MAX_": "0", "MALLOC_TRIM_THRESHOLD_": str(2**30)}
            settings |= {"GLIBC_TUNABLES": "glibc.malloc.hugetlb=1"}
            settings |= {"FER_JAX_CACHE": cache, "TORCHINDUCTOR_CACHE_DIR": cache, "PYTHONPATH": str(tree.resolve())}
            command = [sys.executable, tree / SCRIPT, *arguments, "--worker", name]
            output = subprocess.check_output(command, env=os.environ | settings)
        got = json.loads(output.splitlines()[-1])
        first = first or got["epoch"]
        rate, ratio = got["images"] / got["epoch"], got["epoch"] / first
        print(f"{label:30}{got['start']:10.1f}{got['epoch']:10.1f}{rate:10.0f}{ratio:13.2f}", flush=True)


if __name__ == "__main__":
    main()

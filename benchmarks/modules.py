"""Times the training step of each preset on the CPU, beside another version of fer-jax.

    git worktree add ../old COMMIT
    python benchmarks/modules.py ../old
    python benchmarks/modules.py ../old --presets gap_svm fast --precision float32

Each contender has its own process, and they take turns, so that both meet the same machine. A step is that of a run:
augmentation, gradient and update, in a loop that is spread over the cores. `trace` is the time to trace it, with the
kernels' machine code already cached. The last line puts gap_svm's network, written as a user would, beside the preset.
"""

import argparse
import contextlib
import math
import os
import statistics
import subprocess
import sys
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

PRESETS = ["gap_svm", "fast", "lenet", "crop_cnn", "vgg13", "resnet18", "vgg_f", "vgg_face"]
USER = "gap_svm, by a user"
CLASSES, PIXELS = 7, 2**19  # a turn has about that many pixels of network input, and at least two steps


def users_network() -> Any:
    import flax.linen as nn

    class Mine(nn.Module):
        @nn.compact
        def __call__(self, x: Any, train: bool = False) -> Any:
            for width in 32, 64, 128:
                x = nn.relu(nn.Conv(width, (3, 3))(x))
                x = nn.relu(nn.Conv(width, (3, 3))(x))
                x = nn.max_pool(x, (2, 2), (2, 2))
            return nn.Dense(CLASSES)(nn.Dropout(0.2, deterministic=not train)(x.mean((1, 2))))

    return Mine()


def serve(name: str, precision: str) -> None:
    """Prints the seconds to trace, and then those an image of a step, for each line that it reads."""
    import fer_jax

    fer_jax.setup()
    import jax
    import numpy as np
    from jax.sharding import Mesh, NamedSharding
    from jax.sharding import PartitionSpec as P

    config = fer_jax.load_config(name.split(",")[0])
    config.train.precision, config.model.weights = precision, ""
    state = fer_jax.create_state(config, CLASSES, 100, model=users_network() if name == USER else None)
    size, batch = config.data.size, config.train.batch_size
    steps = max(2, PIXELS // (batch * (config.model.size or size) ** 2))
    rng = np.random.default_rng(0)
    batches = {
        "image": rng.integers(256, size=(steps, batch, size, size, config.data.channels), dtype=np.uint8),
        "label": rng.integers(CLASSES, size=(steps, batch)),
    }
    mesh = Mesh(np.array(jax.devices()[: math.gcd(jax.device_count(), batch // 4)]), "batch")
    state = jax.device_put(state, NamedSharding(mesh, P()))

    def lower() -> Any:
        def loop(state: Any, batches: Any) -> Any:
            axis = "batch" if mesh.size > 1 else None
            return jax.lax.scan(lambda state, batch: fer_jax.train_step(state, batch, axis), state, batches)

        spread = jax.shard_map(loop, mesh=mesh, in_specs=(P(), P(None, "batch")), out_specs=P(), check_vma=False)
        return jax.jit(spread, donate_argnums=0).lower(state, batches)

    run = lower().compile()
    state, _ = jax.block_until_ready(run(state, batches))
    jax.clear_caches()
    start = time.process_time()
    lower()
    print(time.process_time() - start, flush=True)
    for _ in sys.stdin:
        start = time.perf_counter()
        state, _ = jax.block_until_ready(run(state, batches))
        print((time.perf_counter() - start) / (steps * batch), flush=True)


@contextlib.contextmanager
def contender(tree: Path, name: str, precision: str) -> Iterator[Any]:
    command = [sys.executable, __file__, tree, "--serve", name, "--precision", precision]
    environment = os.environ | {"PYTHONPATH": str(tree.resolve())}
    with subprocess.Popen(command, env=environment, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as worker:
        yield worker


def race(name: str, sides: list[tuple[Path, str]], precision: str, turns: int) -> None:
    with contextlib.ExitStack() as stack:
        workers = [stack.enter_context(contender(*side, precision)) for side in sides]
        traces = [float(worker.stdout.readline()) for worker in workers]
        times: list[list[float]] = [[], []]
        for turn in range(turns):
            for side in turn % 2, 1 - turn % 2:
                print(file=workers[side].stdin, flush=True)
                times[side].append(float(workers[side].stdout.readline()))
    before, after = (1000 * statistics.median(each) for each in times)
    ratio = statistics.median(b / a for a, b in zip(*times, strict=True))
    print(f"| {name} | {before:.3f} | {after:.3f} | {ratio:.3f} | {traces[0]:.2f} | {traces[1]:.2f} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("other", type=Path, help="a checkout of another version")
    parser.add_argument("--presets", nargs="+", default=PRESETS)
    parser.add_argument("--precision", default="auto")
    parser.add_argument("--turns", type=int, default=15)
    parser.add_argument("--serve", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.serve:
        return serve(options.serve, options.precision)
    if not (options.other / "fer_jax").is_dir():
        parser.error(f"{options.other} holds no fer_jax folder")

    here = Path(__file__).parents[1]
    print("| Network | Other, ms an image | This | Median ratio | Other, s to trace | This |\n" + "|---" * 6 + "|")
    for name in options.presets:
        race(name, [(options.other, name), (here, name)], options.precision, options.turns)
    if "gap_svm" in options.presets:
        race(USER, [(here, "gap_svm"), (here, USER)], options.precision, options.turns)


if __name__ == "__main__":
    main()

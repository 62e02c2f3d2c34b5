"""Times every command and public function in a fresh process, on a small and a large folder of generated photos.

    python benchmarks/survey.py
    python benchmarks/survey.py --only evaluate LocalSVC --large 2100

Cold is the first time ever, with every cache empty. Warm is the same again. Both include starting Python.
The row of `probe` downloads ResNet-18, unless the Hub's cache has it.
"""

import argparse
import os
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from PIL import Image

from fer_jax.data.classes import FER2013_CLASSES
from fer_jax.data.synthetic import draw_faces

TRAIN = "train --config=fast --config.train.epochs=1 --config.data.path=photos"
COMMANDS = {
    "--help": "--help",
    "train": f"{TRAIN} --workdir={{fresh}}",
    "train, finished": f"{TRAIN} --workdir=run",
    "train, own module": "train --config=my_idea.py --config.train.epochs=1 --config.data.path=photos "
    "--workdir={fresh}",
    "train, probe": "train --config=probe --config.model.weights=hf:timm/resnet18.a1_in1k --config.model.size=64 "
    "--config.data.path=photos --workdir={fresh}",
    "audit": "audit photos",
    "evaluate": "evaluate photos --shared-classes --workdir {fresh}",
    "features": "features photos {fresh}.npz",
    "predict": "predict --cropped photos",
    "predict, unfamiliar": "predict --cropped --model run photos",
    "export": "export run {fresh}.onnx",
    "compare": "compare run run",
}
PREAMBLE = "import fer_jax as f, numpy as np; images, labels, features = np.load('arrays.npz').values(); "
STATE = "import jax; f.setup(); state = f.create_state(f.load_config('fast'), 7, 10); "
BATCHES = "({'image': images[i : i + 64], 'label': labels[i : i + 64]} for i in range(0, len(images) - 63, 64))"
FUNCTIONS = {
    "load_config": "f.load_config('fusion')",
    "load_dataset": "f.load_dataset('photos')",
    "load, predict_proba": "f.load().predict_proba(images)",
    "load, features": "f.load().features(images)",
    "predict()": "list(f.predict(list(images), cropped=True))",
    "train_step": f"{STATE}step = jax.jit(f.train_step)\n"
    f"for b in {BATCHES}: state = jax.block_until_ready(step(state, b)[0])",
    "eval_step": f"{STATE}step = jax.jit(f.eval_step)\nfor b in {BATCHES}: float(step(state, b)['loss'])",
    "dsd": "import jax, optax; tx, w = f.dsd(optax.sgd(0.1), [(1, 0.5)]), {'w': features}; "
    "jax.block_until_ready(jax.jit(tx.update)(w, tx.init(w), w))",
    "BagOfVisualWords": "f.BagOfVisualWords().fit_transform(images)",
    "run, kernel_ridge": "import tempfile; f.run({'head': {'name': 'kernel_ridge'}}, tempfile.mkdtemp(dir='.'), "
    "data=f.from_arrays(features, labels))",
    "LocalSVC": "f.LocalSVC().fit(features, labels).predict(features[::10] + 0.1)",
}


def generate(home: Path, count: int) -> None:
    rng, labels = np.random.default_rng(0), np.arange(count) % 7
    images = np.concatenate([draw_faces(part, rng) for part in np.array_split(labels, 20)])
    for number, (image, label) in enumerate(zip(images, labels, strict=True)):
        (folder := home / "photos" / FER2013_CLASSES[label]).mkdir(parents=True, exist_ok=True)
        Image.fromarray(image[..., 0]).resize((190, 230)).convert("RGB").save(folder / f"{number}.jpg")
    features = np.float32(rng.normal(size=(count, 384)) + 0.15 * rng.normal(size=(7, 384))[labels])
    np.savez(home / "arrays.npz", images, labels, features)
    shutil.copy(Path(__file__).parents[1] / "examples/my_idea.py", home)


def seconds(name: str, home: Path, cache: str) -> float:
    if name in COMMANDS:
        words = COMMANDS[name].format(fresh=time.monotonic_ns()).split()
        arguments = ["import sys, fer_jax.cli; sys.exit(fer_jax.cli.main())", *words]
    else:
        arguments = [PREAMBLE + FUNCTIONS[name]]
    environment, began = os.environ | {"FER_JAX_CACHE": cache, "NUMBA_CACHE_DIR": cache}, time.perf_counter()
    done = subprocess.run([sys.executable, "-c", *arguments], cwd=home, env=environment, capture_output=True, text=True)
    if done.returncode:
        raise SystemExit(f"{name}: {done.stderr}")
    return time.perf_counter() - began


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--only", nargs="+", choices=[*COMMANDS, *FUNCTIONS], default=[*COMMANDS, *FUNCTIONS])
    parser.add_argument("--large", type=int, default=10_500, help="photos in the large folder")
    options = parser.parse_args()
    names, sizes = options.only, {"small": 140, "large": options.large}
    with tempfile.TemporaryDirectory() as top:
        for size, count in sizes.items():
            generate(Path(top, size), count)
            if {"train, finished", "predict, unfamiliar", "export", "compare"} & set(names):
                seconds("train, finished", Path(top, size), top)
        print(f"{'seconds':22}" + "".join(f"{f'{size}, {kind}':>13}" for size in sizes for kind in ("cold", "warm")))
        for name in names:
            caches = {size: tempfile.mkdtemp(dir=top) for size in sizes}
            times = [seconds(name, Path(top, size), caches[size]) for size in sizes for _ in ("cold", "warm")]
            print(f"{name:22}" + "".join(f"{each:13.1f}" for each in times), flush=True)


if __name__ == "__main__":
    main()

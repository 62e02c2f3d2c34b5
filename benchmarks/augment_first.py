"""Measures what augmenting before splitting does to the score of `gap_svm:paper_split`.

    python benchmarks/augment_first.py fer2013.csv

Each `Training` image gets augmented copies, and the paper's split then divides them at random, so that most test
images have a sibling in training. The same model is also scored on PrivateTest, which has no part in that.
"""

import argparse
import functools
import tempfile

import numpy as np

import fer_jax
from fer_jax.config import override

NO_AUGMENTATION = {"augment.flip": "none", "augment.rotation": "0", "augment.zoom": "0", "augment.shift": "0"}


def with_copies(images: np.ndarray, copies: int) -> np.ndarray:
    """The images, and then that many rounds of them under the preset's augmentation."""
    import jax

    from fer_jax.models.inputs import Inputs
    from fer_jax.training.augment import Augmentation

    as_pixels = Inputs(images.shape[1], images.shape[3], images.shape[1], mean=(0.0,), std=(1 / 255,))
    augment = jax.jit(jax.vmap(functools.partial(Augmentation(**fer_jax.load_config("gap_svm").augment), as_pixels)))
    rounds = [augment(images, keys) for keys in jax.random.split(jax.random.key(0), (copies, len(images)))]
    return np.concatenate([images, *rounds]).round().astype(np.uint8)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("data")
    parser.add_argument("--copies", type=int, default=2)
    parser.add_argument("--epochs", default="20")
    parser.add_argument("--limit", type=int, help="at most this many images a split, before the copies")
    options = parser.parse_args()
    fer_jax.setup()

    splits = fer_jax.load_dataset(options.data, limit=options.limit)
    train, test = splits["train"], splits["test"]
    data = fer_jax.from_arrays(with_copies(train.images, options.copies), np.tile(train.labels, 1 + options.copies))
    config = override(fer_jax.load_config("gap_svm:paper_split"), NO_AUGMENTATION | {"train.epochs": options.epochs})
    with tempfile.TemporaryDirectory() as folder:
        results = fer_jax.run(config, folder, data=data)
        apart = np.mean(fer_jax.load(folder).predict_proba(test.images).argmax(1) == test.labels)
    print(f"On the paper's split of the copies: {results['scores']['svm']['test']['accuracy']:.2%}")
    print(f"On PrivateTest: {apart:.2%}")


if __name__ == "__main__":
    main()

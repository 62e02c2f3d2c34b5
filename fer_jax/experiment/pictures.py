"""The images that a run's report shows."""

import functools

import jax
import numpy as np
from ml_collections import ConfigDict

from fer_jax.data import Source
from fer_jax.models.inputs import Inputs
from fer_jax.runtime import compiling
from fer_jax.training.augment import Augmentation

SAMPLES, DRAWS = 8, 3


def augmented(config: ConfigDict, dataset: Source, train: np.ndarray) -> np.ndarray:
    """Training images as (1 + draws, samples, height, width, channels): first as they are, then augmented."""
    images = dataset.samples.images[np.sort(np.random.default_rng(0).permutation(train)[:SAMPLES])]
    inputs = Inputs(config.data.size, config.data.channels, config.data.size, mean=(0.0,), std=(1 / 255,))
    batch = jax.vmap(functools.partial(Augmentation(**config.augment), inputs))

    def draw(images: jax.Array) -> jax.Array:
        return jax.vmap(batch, (None, 0))(images, jax.random.split(jax.random.key(0), (DRAWS, len(images))))

    drawn = jax.jit(draw, compiler_options=compiling.UNOPTIMISED)(images)
    return np.concatenate([images[None], np.asarray(drawn).clip(0, 255).round().astype(np.uint8)])

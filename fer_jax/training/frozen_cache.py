"""The output of a network's frozen first layers, computed once instead of once an epoch."""

import functools
import logging
from pathlib import Path
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array

from fer_jax import kernels
from fer_jax.models.inputs import VIEWS
from fer_jax.runtime import devices, files, hosts, streaming
from fer_jax.training import interrupts
from fer_jax.training.parameters import Tree
from fer_jax.training.recipe import Recipe

logger = logging.getLogger(__name__)

CHUNK = 512  # images at a time


class FrozenCache:
    """A store of (rows, flips, ...) that stands in for the images, and is shared by all the fits of a run."""

    def __init__(self, recipe: Recipe, images: np.ndarray) -> None:
        views = VIEWS["single" if recipe.augmentation.flip == "none" else "mirror"]

        def frozen_layers(variables: Tree, x: Array) -> Array:
            return recipe.model.network.forward(variables, x, features=False)[1][str(recipe.frozen_output)]

        def outputs(variables: Tree, batch: Array) -> Array:
            run = kernels.accelerate(frozen_layers, recipe.frozen_precision)
            each = [run(variables, recipe.inputs(batch, view)) for view in views]
            return jnp.stack(each, 1).astype(recipe.precision)  # the next product rounds to that anyway

        self._images, self._outputs = images, devices.batched(outputs, recipe.inputs.network_size**2)
        self._filled = np.zeros(len(images), bool)
        self._store: Any = None

    def fill(self, variables: Tree, rows: np.ndarray, folder: Path) -> np.ndarray:
        """The store, with at least `rows` in it."""
        missing = rows[~self._filled[rows]]
        logger.info("Computing the frozen layers' output for %d images", len(missing))
        for start in range(0, len(missing), CHUNK):
            interrupts.check()
            chunk = missing[start : start + CHUNK]
            outputs = hosts.over_rows(functools.partial(self._outputs, variables), self._images, chunk)
            if self._store is None:
                shape, home = (len(self._images), *outputs.shape[1:]), None if files.in_bucket(folder) else folder
                self._store = streaming.scratch(shape, outputs.dtype, home, len(missing))
            self._store[chunk], self._filled[chunk] = outputs, True
        return self._store

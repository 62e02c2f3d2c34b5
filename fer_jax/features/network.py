"""A network's features and logits, averaged over its test-time views, in float32."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import numpy as np
from jax import Array

from fer_jax import devices
from fer_jax.models.inputs import VIEWS, Inputs, View
from fer_jax.models.network import Network


class Embedding(NamedTuple):
    features: Any  # (images, width)
    logits: Any  # (images, classes)


def embedder(network: Network, inputs: Inputs, views: str) -> Callable[[Any, np.ndarray], Embedding]:
    """A function of (variables, stored images) that compiles once, whatever the number of images."""
    network, stacked = network.clone(dtype=np.float32), View(*np.float32(VIEWS[views]).T)

    def embed(variables: Any, images: Array) -> Embedding:
        def look(view: View) -> Embedding:
            logits, named = network.apply(variables, inputs(images, view))
            return Embedding(named["features"], logits)

        with jax.default_matmul_precision("highest"):  # or a GPU or TPU rounds float32 products
            return jax.tree.map(lambda by_view: by_view.mean(0), jax.lax.map(look, stacked))

    return devices.batched(embed, inputs.network_size**2)

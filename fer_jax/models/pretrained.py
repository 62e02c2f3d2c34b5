"""Weights that a network starts from, whichever file they came from."""

import dataclasses
from typing import Any

import numpy as np
from flax.traverse_util import flatten_dict, unflatten_dict

from fer_jax.errors import InputError
from fer_jax.models.network import OUTPUT


@dataclasses.dataclass(frozen=True, eq=False)
class Pretrained:
    source: str
    arrays: dict[str, np.ndarray]  # by our own paths, such as params/conv1/kernel, and in our order of axes
    mean: tuple[float, ...]  # the input normalisation that the weights expect, on a scale of 0 to 1
    std: tuple[float, ...]
    seen: np.ndarray = dataclasses.field(default_factory=lambda: np.zeros(0, np.uint64))

    def matching(self, shapes: dict[str, Any]) -> dict[str, dict[str, Any]]:
        """An array for each of a network's variables but the output layer's, which starts anew. All or none."""
        found = {}
        for path, wanted in flatten_dict(shapes, sep="/").items():
            _, layer, part = path.split("/")
            if layer == OUTPUT:
                continue
            array = self.arrays.get(path)
            if array is not None and (array.ndim, wanted.ndim) == (4, 2):  # a dense layer stored as a convolution
                array = array.reshape(-1, array.shape[-1])
            if array is None or array.shape != wanted.shape:
                problem = "is missing" if array is None else f"has shape {array.shape}"
                raise InputError(
                    f"{self.source}: the {part} of layer {layer} {problem}, but the network needs {wanted.shape}"
                )
            if not np.isfinite(array).all():
                raise InputError(f"{self.source}: the {part} of layer {layer} holds NaN or infinity")
            found[path] = np.asarray(array, np.float32)
        return unflatten_dict(found, sep="/")

"""Pretrained weights, from wherever `model.weights` points."""

import dataclasses
from collections.abc import Sequence
from typing import Any

import numpy as np
from flax.traverse_util import flatten_dict, unflatten_dict

from fer_jax.errors import InputError
from fer_jax.models.network import OUTPUT, Network
from fer_jax.models.stored import StoredNetwork, model_folder


@dataclasses.dataclass(frozen=True, eq=False)
class Pretrained:
    source: str
    arrays: dict[str, np.ndarray]  # by our own paths, such as params/conv1/kernel
    mean: Sequence[float]  # the input normalisation that the weights expect
    std: Sequence[float]
    seen: np.ndarray = dataclasses.field(default_factory=lambda: np.zeros(0, np.uint64))

    def into(self, variables: dict[str, Any]) -> dict[str, Any]:
        """`variables` with every layer replaced but the output layer, which starts anew."""
        merged = flatten_dict(variables, sep="/")
        for path, fresh in merged.items():
            _, layer, part = path.split("/")
            if layer == OUTPUT:
                continue
            if path not in self.arrays or self.arrays[path].shape != fresh.shape:
                found = f"has shape {self.arrays[path].shape}" if path in self.arrays else "is missing"
                raise InputError(
                    f"{self.source}: the {part} of layer {layer} {found}, but the network needs {fresh.shape}"
                )
            merged[path] = self.arrays[path].astype(np.float32)
        return variables | unflatten_dict(merged, sep="/")


def load_weights(source: str | None, network: Network) -> Pretrained | None:
    if not source:
        return None
    stored = StoredNetwork.load(model_folder(source) / "network")
    return Pretrained(
        source, flatten_dict(stored.variables, sep="/"), stored.inputs.mean, stored.inputs.std, stored.seen
    )

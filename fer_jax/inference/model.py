"""A trained model: images in, features or class probabilities out."""

import dataclasses
import functools
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from scipy.special import softmax

from fer_jax import files
from fer_jax.data.images import conform
from fer_jax.features.network import Embedding, embedder
from fer_jax.heads import Head, restore_head
from fer_jax.models.stored import BUNDLED, StoredNetwork, model_folder

SOFTMAX = "softmax"  # the head that is the network's own output layer


@dataclasses.dataclass(frozen=True, eq=False)
class Model:
    """Its methods take a batch of images as an array, or a list of arrays or paths, of any size and colour."""

    classes: list[str]
    network: StoredNetwork
    head: Head | None = None  # None for the softmax

    def features(self, images: Any) -> np.ndarray:
        """The network's last hidden layer, as (images, width)."""
        return self._embed(images).features

    def predict_proba(self, images: Any) -> np.ndarray:
        """The probability of each of `classes`, as (images, classes)."""
        return probabilities(self.head, self._embed(images))

    def predict(self, images: Any) -> list[str]:
        return [self.classes[index] for index in self.predict_proba(images).argmax(1)]

    def has_seen(self, hashes: np.ndarray) -> np.ndarray:
        """Which images, given by their hashes, this model or one that it started from has trained on."""
        return np.isin(hashes, self.network.seen)

    def save(self, folder: Path, dtype: Any = np.float32) -> None:
        self.network.save(folder / "network", dtype)
        if self.head:
            files.write_bundle(folder / "head", self.head.settings, self.head.arrays())
        files.write_json(
            folder / "model.json", {"classes": self.classes, "head": self.head.name if self.head else SOFTMAX}
        )

    def _embed(self, images: Any) -> Embedding:
        inputs = self.network.inputs
        return self._embedder(self.network.variables, conform(images, inputs.size, inputs.channels))

    @functools.cached_property
    def _embedder(self) -> Callable[[Any, np.ndarray], Embedding]:
        return embedder(self.network.module, self.network.inputs, self.network.views)


def probabilities(head: Head | None, embedding: Embedding) -> np.ndarray:
    return head.predict_proba(embedding.features) if head else softmax(embedding.logits, axis=1)


def load(run: str | os.PathLike[str] | None = None) -> Model:
    """The model that a run saved or, without an argument, the bundled face model. No stored code is run."""
    folder = model_folder(BUNDLED if run is None else run)
    description = files.read_json(folder / "model.json")
    head = (
        None
        if description["head"] == SOFTMAX
        else restore_head(description["head"], *files.read_bundle(folder / "head"))
    )
    return Model(description["classes"], StoredNetwork.load(folder / "network"), head)

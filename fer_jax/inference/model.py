"""A trained model: images in, features or class probabilities out. Importing this does not import JAX."""

import dataclasses
import functools
import operator
import os
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np

from fer_jax.data.images import conform
from fer_jax.data.seen import Seen
from fer_jax.errors import InputError
from fer_jax.features.extractor import Embedding, EmbeddingsExtractor, Extractor, WordsExtractor
from fer_jax.heads import Combiner, Head, NoveltyDetector, restore_head
from fer_jax.heads.validation import log_softmax
from fer_jax.runtime import files
from fer_jax.runtime.manifest import Manifest, block_stem, model_folder

SOFTMAX = "softmax"  # the head that is a network's own output layer
WEIGHTED = "weighted"
CHUNK = 4096  # images whose features are in memory at a time

Location = str | os.PathLike[str]


@dataclasses.dataclass(frozen=True)
class Weighted:
    """Late fusion: each block has a head of its own, and their probabilities are combined. It is stored like a head."""

    name: ClassVar[str] = WEIGHTED
    heads: Sequence[Head | None]  # of each block; None is a network's softmax
    combiner: Combiner

    @property
    def settings(self) -> dict[str, Any]:
        heads = [{"name": head.name, **head.settings} if head else {"name": SOFTMAX} for head in self.heads]
        return self.combiner.settings | {"heads": heads}

    def arrays(self) -> dict[str, np.ndarray]:
        fitted = ((number, head) for number, head in enumerate(self.heads) if head)
        return {f"{number}/{name}": array for number, head in fitted for name, array in head.arrays().items()}

    @classmethod
    def restore(cls, settings: Mapping[str, Any], arrays: Mapping[str, np.ndarray]) -> Self:
        heads = []
        for number, own in enumerate(settings["heads"]):
            parts = {name.split("/", 1)[1]: array for name, array in arrays.items() if name.startswith(f"{number}/")}
            heads.append(None if own["name"] == SOFTMAX else restore_head(own["name"], own, parts))
        return cls(heads, Combiner.restore(settings))


def probabilities(head: Head | Weighted | None, embeddings: Sequence[Embedding]) -> np.ndarray:
    """Under any kind of head, from what each block gives."""
    if head is None:
        return np.exp(log_softmax(embeddings[0].logits))
    if isinstance(head, Weighted):
        each = [probabilities(own, [embedding]) for own, embedding in zip(head.heads, embeddings, strict=True)]
        return head.combiner.predict_proba(each) if len(each[0]) else each[0]
    return head.predict_proba([embedding.features for embedding in embeddings])


class Prediction(NamedTuple):
    probabilities: np.ndarray  # (images, classes)
    unfamiliar: np.ndarray | None  # (images,) booleans, or None if the model has no means to tell


@dataclasses.dataclass(frozen=True, eq=False)
class Model:
    """Its methods take a batch of images as an array, or a list of arrays or paths, of any size and colour.

    A model that was fitted on someone else's embeddings takes those instead, as (samples, width).
    """

    classes: list[str]
    size: int  # images are brought to this size and these channels, as the training data was
    channels: int
    blocks: list[Extractor]  # one network, unless the model is fused
    head: Head | Weighted | None = None  # None for the softmax
    train_ids: Sequence[str] = ()  # of a local SVM's training rows, for explanations
    faces: str | None = None  # how its training photos were cut: auto, detect or cropped. Format 1 does not say
    novelty: NoveltyDetector | None = None  # fitted on the features of all blocks

    @property
    def takes_images(self) -> bool:
        return not isinstance(self.blocks[0], EmbeddingsExtractor)

    @property
    def seen(self) -> Seen:
        """The images that this model, or one that it builds on, has trained on."""
        return functools.reduce(operator.or_, (block.seen for block in self.blocks))

    def features(self, images: Any) -> Any:
        """A network's last hidden layer, as (images, width).

        Of a fused model, its blocks side by side, each L2-normalised: a sparse matrix if it has visual words.
        """
        blocks = [embedding.features for embedding in self._embed(self._conform(images))]
        if len(blocks) == 1:
            return blocks[0]
        from scipy import sparse
        from sklearn.preprocessing import normalize

        blocks = [normalize(block) for block in blocks]
        return sparse.hstack(blocks, "csr") if any(map(sparse.issparse, blocks)) else np.hstack(blocks)

    def predict_proba(self, images: Any) -> np.ndarray:
        """The probability of each of `classes`, as (images, classes)."""
        return np.concatenate([probabilities(self.head, chunk) for chunk in self._chunks(images)])

    def predict(self, images: Any) -> list[str]:
        return [self.classes[index] for index in self.predict_proba(images).argmax(1)]

    def assess(self, images: Any) -> Prediction:
        """`predict_proba` and `unfamiliar` from one pass through the blocks."""
        chances, flags = [], []
        for chunk in self._chunks(images):
            chances.append(probabilities(self.head, chunk))
            if self.novelty:
                features = [embedding.features for embedding in chunk]
                flags.append(self.novelty.unfamiliar(features) if len(chances[-1]) else np.zeros(0, bool))
        return Prediction(np.concatenate(chances), np.concatenate(flags) if self.novelty else None)

    def unfamiliar(self, images: Any) -> np.ndarray | None:
        """Whether each image is unlike all that it trained on. None if the model has no means to tell."""
        return self.assess(images).unfamiliar if self.novelty else None

    def has_seen(self, hashes: np.ndarray) -> np.ndarray:
        """Which images, given by their hashes, are exactly among `seen`."""
        return np.isin(hashes, self.seen.hashes)

    def save(self, folder: Path) -> None:
        for number, block in enumerate(self.blocks):
            block.save(block_stem(folder, number))
        if self.head:
            files.write_bundle(folder / "head", self.head.settings, self.head.arrays())
        if self.novelty:
            files.write_bundle(folder / "novelty", self.novelty.settings, self.novelty.arrays())
        kinds, head = [block.kind for block in self.blocks], self.head.name if self.head else SOFTMAX
        ids, unfamiliar = list(self.train_ids), self.novelty is not None
        Manifest(self.classes, self.size, self.channels, ids, kinds, head, self.faces, unfamiliar).write(folder)

    def _conform(self, images: Any) -> Any:
        first = self.blocks[0]
        if isinstance(first, EmbeddingsExtractor):
            return first(images).features
        return conform(images, self.size, self.channels)

    def _chunks(self, images: Any) -> Iterator[list[Embedding]]:
        images = self._conform(images)
        return (self._embed(images[start : start + CHUNK]) for start in range(0, max(len(images), 1), CHUNK))

    def _embed(self, images: np.ndarray) -> list[Embedding]:
        return [block(images) for block in self.blocks]


def load(run: Location | None = None, code: Any = None, *, in_jax: bool = True) -> Model:
    """The model that a run saved or, without an argument, the bundled face model. No stored code is run.

    Built-in networks run in JAX, and a user's module from its graph in ONNX Runtime. To run such a module in JAX, or
    one that has no graph, give its `code`: `FILE.py:Class`, the class or a module, or a dict of those by stored name.
    With `in_jax=False` every network that has a graph runs from that, which starts several times sooner.
    """
    folder = model_folder(run)
    stored = Manifest.read(folder)
    blocks = [load_block(kind, block_stem(folder, i), code, in_jax) for i, kind in enumerate(stored.blocks)]
    head: Head | Weighted | None = None
    if stored.head != SOFTMAX:
        bundle = files.read_bundle(folder / "head")
        head = Weighted.restore(*bundle) if stored.head == WEIGHTED else restore_head(stored.head, *bundle)
    novelty = NoveltyDetector.restore(*files.read_bundle(folder / "novelty")) if stored.unfamiliar else None
    return Model(stored.classes, stored.size, stored.channels, blocks, head, stored.train_ids, stored.faces, novelty)


def open_model(model: Model | Location | None, in_jax: bool = False, code: Any = None) -> Model:
    """A loaded model as it is, or else that of a run, or the bundled one. Unless `in_jax`, it avoids importing JAX."""
    if hasattr(model, "predict_proba"):
        return model  # type: ignore[return-value]
    loaded = load(model, code, in_jax=in_jax)
    if any(hasattr(block, "network") for block in loaded.blocks):  # JAX runs it
        from fer_jax.runtime import process

        process.setup()
    return loaded


def stored_views(run: Location | None) -> int:
    """How many test-time views of each picture a saved model's networks take, at most. It reads no weights."""
    folder = model_folder(run)
    networks = [number for number, kind in enumerate(Manifest.read(folder).blocks) if kind == "network"]
    descriptions = [files.read_json(block_stem(folder, number).with_suffix(".json")) for number in networks]
    return max([1, *(len(each.get("resampling", [])[1:]) for each in descriptions)])


def load_block(kind: str, stem: Path, code: Any = None, in_jax: bool = True) -> Extractor:
    """The extractor that was saved at `stem`. `code` and `in_jax` are those of `load`."""
    if kind == WordsExtractor.kind:
        return WordsExtractor.load(stem)
    if kind == EmbeddingsExtractor.kind:
        return EmbeddingsExtractor.load(stem)
    if kind != "network":
        raise InputError(f"{stem} is a block of an unknown kind, {kind!r}")
    if isinstance(code, Mapping):
        code = code.get(files.read_json(stem.with_suffix(".json")).get("network", {}).get("name"))
    if not in_jax and code is None:
        from fer_jax.features.graph import GraphExtractor

        if GraphExtractor.is_stored(stem):
            return GraphExtractor.load(stem)
    from fer_jax.features.network import NetworkExtractor

    return NetworkExtractor.load(stem, code)

"""The sources of a run's features: a network to train, visual words, or an earlier run."""

import dataclasses
from pathlib import Path
from typing import Any, Protocol

import numpy as np
from flax.traverse_util import flatten_dict
from ml_collections import ConfigDict

from fer_jax import files
from fer_jax.config import network_options
from fer_jax.data import Partition, Source, conflicting, flat
from fer_jax.errors import InputError
from fer_jax.features.extractor import Extractor, WordsExtractor
from fer_jax.features.network import NetworkExtractor
from fer_jax.models.stored import StoredNetwork
from fer_jax.training.loop import Record, Trainer


@dataclasses.dataclass(frozen=True)
class Training:
    """What it took to fit a block."""

    history: list[Record] = dataclasses.field(default_factory=list)
    kept_epoch: int = 0
    images: int = 0
    flops: int = 0


class Block(Protocol):
    def identity(self) -> str:
        """The same for two blocks exactly if, on the same data, they give the same features."""

    def fit(self, partition: Partition, folder: Path) -> tuple[Extractor, Training]: ...


def training_rows(config: ConfigDict, source: Source, partition: Partition) -> np.ndarray:
    if not config.data.clean:
        return partition.train
    part = source.samples.take(partition.train)
    return partition.train[~(flat(part.images) | conflicting(part.hashes, part.labels))]


class NetworkBlock:
    """Trains the config's network on any of the partitions, compiling only once."""

    def __init__(self, config: ConfigDict, source: Source, partitions: list[Partition]) -> None:
        self.config, self.source = config, source
        train_size = round(np.mean([len(training_rows(config, source, part)) for part in partitions]))
        self.trainer = Trainer(config, source.samples, len(source.classes), train_size)

    def identity(self) -> str:
        settings = [self.config[section] for section in ("seed", "model", "augment", "train", "dsd")]
        pretrained = self.trainer.recipe.pretrained
        return files.digest(*settings, self.config.data.clean, *(pretrained.arrays.values() if pretrained else ()))

    def fit(self, partition: Partition, folder: Path) -> tuple[Extractor, Training]:
        config, trainer, recipe = self.config, self.trainer, self.trainer.recipe
        train, hashes = training_rows(config, self.source, partition), self.source.samples.hashes
        variables, history = trainer.fit(train, partition.validation, folder)
        network = StoredNetwork(
            name=config.model.name,
            options=network_options(config),
            num_classes=len(self.source.classes),
            inputs=recipe.inputs,
            views=config.model.views,
            variables=variables,
            seen=np.union1d(hashes[train], recipe.pretrained.seen if recipe.pretrained else hashes[:0]),
        )
        images = len(history) * trainer.images_per_epoch
        return NetworkExtractor(network), Training(history, trainer.kept_epoch(history), images, trainer.flops())


class WordsBlock:
    def __init__(self, config: ConfigDict, source: Source) -> None:
        self.params: dict[str, Any] = config.words.to_dict() | {"random_state": config.seed}
        self.source = source

    def identity(self) -> str:
        return files.digest(self.params)

    def fit(self, partition: Partition, folder: Path) -> tuple[Extractor, Training]:
        from fer_jax.features.words import BagOfVisualWords  # with Numba and scikit-learn, slow to import

        train = self.source.samples.take(partition.train)
        return WordsExtractor(BagOfVisualWords(**self.params).fit(train.images), np.unique(train.hashes)), Training()


class EarlierBlock:
    """A network that another run has trained. One that trained on this run's held-out rows is refused."""

    def __init__(self, run: str, network: StoredNetwork, source: Source, partitions: list[Partition]) -> None:
        self.network, self.hashes = network, source.samples.hashes
        for partition in partitions:
            for split in "validation", "test":
                if count := leaked(network.seen, source, partition, split):
                    raise InputError(
                        f"{run} cannot be fused here: it trained on {count:,} images of this run's {split} split. "
                        "Use a run with the same splits, or one on another data set"
                    )

    def identity(self) -> str:
        network = self.network
        return files.digest(network.inputs, network.views, *flatten_dict(network.variables).values())

    def fit(self, partition: Partition, folder: Path) -> tuple[Extractor, Training]:
        seen = np.union1d(self.network.seen, self.hashes[partition.train])  # the head trains on these
        return NetworkExtractor(dataclasses.replace(self.network, seen=seen)), Training()


def leaked(seen: np.ndarray, source: Source, partition: Partition, split: str) -> int:
    """How many rows of a held-out split are in `seen`, though the data has no repeat of them to explain it."""
    hashes = source.samples.hashes
    elsewhere = np.delete(hashes, np.concatenate([partition.validation, partition.test]))
    held_out = hashes[getattr(partition, split)]
    return int(np.sum(np.isin(held_out, seen) & ~np.isin(held_out, elsewhere)))

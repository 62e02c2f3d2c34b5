"""The sources of a run's features: a network, visual words, an earlier run, or embeddings that come with the data."""

import copy
import dataclasses
from collections.abc import Callable
from pathlib import Path
from typing import Any, Protocol

import numpy as np
from flax.traverse_util import flatten_dict
from ml_collections import ConfigDict

from fer_jax.config import flatten
from fer_jax.config.fields import INHERITED, UNIMPORTANT
from fer_jax.data import Partition, Source
from fer_jax.data.seen import Seen
from fer_jax.errors import InputError
from fer_jax.experiment.dataset import training_rows
from fer_jax.experiment.origin import code_of
from fer_jax.experiment.workers import Workers
from fer_jax.features.extractor import EmbeddingsExtractor, Extractor, WordsExtractor
from fer_jax.features.network import NetworkExtractor
from fer_jax.models.stored import StoredNetwork
from fer_jax.runtime import files
from fer_jax.training.loop import Record, Trainer, training_pool
from fer_jax.training.parameters import Tree


@dataclasses.dataclass(frozen=True)
class Training:
    """What it took to fit a source of features."""

    history: list[Record] = dataclasses.field(default_factory=list)
    kept_epoch: int = 0
    images: int = 0
    flops: int = 0
    devices: int = 0

    @property
    def seconds(self) -> float:
        """Of all its epochs, those before a resume too."""
        return sum(record["seconds"] for record in self.history)


class FeatureSource(Protocol):
    frozen: bool  # whether an image's features are the same whatever the training rows are
    has_softmax: bool  # whether it gives logits for this data's classes
    code: Any  # a user's module, for opening a stored copy of what was fitted

    def identity(self) -> str:
        """The same for two sources only if, on the same data, they give the same features."""

    def feature_bytes(self) -> int:
        """About what the features of one image take."""

    def fit(self, partition: Partition, folder: Path, workers: Workers) -> tuple[Extractor, Training]: ...


class NetworkSource:
    """Trains the config's network on any of the partitions, compiling only once. With no epochs, it is frozen."""

    def __init__(
        self,
        config: ConfigDict,
        dataset: Source,
        partitions: list[Partition],
        model: Any = None,
        loss: Callable[..., Any] | None = None,
    ) -> None:
        self.config, self.dataset = config, dataset
        rows = [training_rows(dataset, partition, config.data.clean) for partition in partitions]
        train_size = round(np.mean([len(training_pool(config, dataset.samples, each)[0]) for each in rows]))
        self.trainer = Trainer(config, dataset.samples, len(dataset.classes), train_size, model, loss)
        self.model = self.trainer.recipe.model
        self.code = None if self.model.network.built_in else self.model.network.code
        self.frozen, self.has_softmax = not config.train.epochs, bool(config.train.epochs)
        self.seen_before = self.model.pretrained.seen if self.model.pretrained else Seen()
        if (width := self.model.anatomy.logit_width) != len(dataset.classes):
            raise InputError(
                f"{self.model.network.name} gives {width} logits, but the data has {len(dataset.classes)} classes: "
                "take that number from an argument num_classes"
            )
        if self.model.anatomy.evaluates_on_batch_statistics:
            raise InputError(
                f"{self.model.network.name} updates its batch statistics in evaluation too, so a prediction would "
                "depend on the other images: give its call an argument train, and pass use_running_average=not train"
            )
        self.trainer.check()

    def identity(self) -> str:
        config, trainer, pretrained = self.config, self.trainer, self.model.pretrained
        sections: tuple[str, ...] = (*INHERITED, "seed", "data.clean")
        if self.frozen and pretrained and not pretrained.dont_load:
            sections = ("model.",)  # so that runs with other seeds and heads share its features
        settings = [
            each for each in flatten(config).items() if each[0].startswith(sections) and each[0] not in UNIMPORTANT
        ]
        code = code_of(config, trainer.given_model, trainer.given_loss, trainer.num_classes)
        steps, network = 0 if self.frozen else trainer.steps_per_epoch, self.model.network
        return files.digest(settings, network.name, network.options, code, steps, pretrained and pretrained.identity)

    def feature_bytes(self) -> int:
        return 4 * self.model.anatomy.feature_width

    def fit(self, partition: Partition, folder: Path, workers: Workers) -> tuple[Extractor, Training]:
        trainer, train = self.trainer, training_rows(self.dataset, partition, self.config.data.clean)
        variables, history = workers.train(trainer, train, partition.validation, folder)
        extractor = trained_network(trainer, variables, self.seen_before | Seen.of(self.dataset.samples, train))
        images, devices = len(history) * trainer.images_per_epoch, trainer.dispatcher.mesh.size
        return extractor, Training(history, trainer.kept_epoch(history), images, trainer.flops(), devices)


def trained_network(trainer: Trainer, variables: Tree, seen: Seen) -> NetworkExtractor:
    model, settings = trainer.recipe.model, trainer.config.model
    return NetworkExtractor(
        StoredNetwork(model.network, model.inputs, settings.views, variables, seen, settings.precision)
    )


class WordsSource:
    frozen = has_softmax = False
    code = None

    def __init__(self, config: ConfigDict, dataset: Source) -> None:
        from fer_jax.features.words import BagOfVisualWords  # with Numba and scikit-learn, slow to import

        self.dataset, self.clean = dataset, config.data.clean
        self.bag = BagOfVisualWords(**config.words, random_state=config.seed)
        self._most_words = self.bag.check(dataset.samples.images)

    def identity(self) -> str:
        return files.digest(self.bag.get_params(), self.clean)

    def feature_bytes(self) -> int:
        return 8 * self._most_words // 2  # a value and a place for each; about half are repeats

    def fit(self, partition: Partition, folder: Path, workers: Workers) -> tuple[Extractor, Training]:
        samples, train = self.dataset.samples, training_rows(self.dataset, partition, self.clean)
        return WordsExtractor(copy.copy(self.bag).fit(samples.take(train).images), Seen.of(samples, train)), Training()


class EarlierRun:
    """A network that another run has trained."""

    frozen, code = True, None

    def __init__(self, network: StoredNetwork, dataset: Source, has_softmax: bool) -> None:
        self.network, self.dataset, self.has_softmax = network, dataset, has_softmax

    def identity(self) -> str:
        stored = self.network
        settings = stored.network.description, stored.inputs, stored.views, stored.precision, self.has_softmax
        graph = b"" if stored.has_code else stored.graph.SerializeToString()  # stands for a user's code
        return files.digest(*settings, graph, *flatten_dict(stored.variables).values())

    def feature_bytes(self) -> int:
        return 4 * self.network.width

    def fit(self, partition: Partition, folder: Path, workers: Workers) -> tuple[Extractor, Training]:
        seen = self.network.seen | Seen.of(self.dataset.samples, partition.train)  # the head trains on these
        return NetworkExtractor(dataclasses.replace(self.network, seen=seen)), Training()


class GivenEmbeddings:
    """The data holds features in place of images, so only heads are fitted."""

    frozen = has_softmax = False
    code = None

    def __init__(self, dataset: Source) -> None:
        self.samples = dataset.samples

    def identity(self) -> str:
        return "embeddings"

    def feature_bytes(self) -> int:
        return self.samples.images[:1].nbytes

    def fit(self, partition: Partition, folder: Path, workers: Workers) -> tuple[Extractor, Training]:
        return EmbeddingsExtractor(self.samples.images.shape[1], Seen.of(self.samples, partition.train)), Training()

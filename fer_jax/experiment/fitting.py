"""One fit: a network and its heads, trained on one partition and applied to its held-out rows."""

import dataclasses
import logging
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
from ml_collections import ConfigDict

from fer_jax import files
from fer_jax.config import network_options
from fer_jax.data import Partition, Source, conflicting, flat
from fer_jax.features.network import embedder
from fer_jax.heads import Head, fit_head
from fer_jax.inference.model import SOFTMAX, Model, probabilities
from fer_jax.models.stored import StoredNetwork
from fer_jax.training.loop import Record, Trainer
from fer_jax.training.sampling import class_weights

logger = logging.getLogger(__name__)


@dataclasses.dataclass(frozen=True)
class Outcome:
    """What the scores and plots need of a fit."""

    head: str  # the one that its model uses
    history: list[Record]
    kept_epoch: int
    head_settings: dict[str, Any]
    seconds: dict[str, float]
    arrays: dict[str, np.ndarray]  # "HEAD/SPLIT": probabilities; "seen/SPLIT": which rows it has trained on

    def save(self, stem: Path) -> None:
        files.write_bundle(
            stem, {name: value for name, value in vars(self).items() if name != "arrays"}, self.arrays
        )

    @classmethod
    def load(cls, stem: Path) -> "Outcome":
        description, arrays = files.read_bundle(stem)
        return cls(**description, arrays=arrays)


class Fitter:
    """Fits one config on any partition of one source, compiling only once."""

    def __init__(self, config: ConfigDict, source: Source, partitions: list[Partition]) -> None:
        self.config, self.source = config, source
        train_size = round(np.mean([len(self.training_rows(partition)) for partition in partitions]))
        self.trainer = Trainer(config, source.samples, len(source.classes), train_size)
        self.trainer.recipe.start(config.seed)  # weights that do not fit are refused before a folder is made
        self._embed = embedder(self.trainer.recipe.module, self.trainer.recipe.inputs, config.model.views)
        named = [] if config.head.name == "best" else [config.head.name]
        self.heads = list(dict.fromkeys([*config.head.compare, *named])) or [SOFTMAX]
        self.splits = ["validation", "test"] if config.data.score_test else ["validation"]

    def training_rows(self, partition: Partition) -> np.ndarray:
        if not self.config.data.clean:
            return partition.train
        part = self.source.samples.take(partition.train)
        return partition.train[~(flat(part.images) | conflicting(part.hashes, part.labels))]

    def __call__(self, partition: Partition, folder: Path, head: str) -> tuple[Outcome, Model]:
        """`head` names the one that the model uses, or is `best` to choose it on validation data."""
        config, samples, recipe = self.config, self.source.samples, self.trainer.recipe
        train = self.training_rows(partition)
        variables, history = self.trainer.fit(train, partition.validation, folder)
        seconds = {"train": sum(record["seconds"] for record in history)}
        seen = np.union1d(
            samples.hashes[train], recipe.pretrained.seen if recipe.pretrained else samples.hashes[:0]
        )

        rows = {split: getattr(partition, split) for split in self.splits}
        if self.heads != [SOFTMAX]:
            rows["train"] = train[samples.labels[train] >= 0]  # an SVM cannot use a soft target
        with timed(seconds, "features"):
            embedded = {
                split: self._embed(variables, samples.take(part).images) for split, part in rows.items()
            }
        labelled = {
            split: (embedded[split].features, samples.labels[rows[split]])
            for split in rows
            if split != "test"
        }

        heads: dict[str, Head | None] = {}
        arrays = {f"seen/{split}": np.isin(samples.hashes[rows[split]], seen) for split in self.splits}
        for name in self.heads:
            with timed(seconds, name):
                heads[name] = (
                    None
                    if name == SOFTMAX
                    else self._fit_head(name, *labelled["train"], *labelled["validation"])
                )
                arrays |= {
                    f"{name}/{split}": probabilities(heads[name], embedded[split]) for split in self.splits
                }
        if head == "best":
            head = max(
                heads,
                key=lambda name: np.sum(arrays[f"{name}/validation"].argmax(1) == labelled["validation"][1]),
            )

        classes, settings = (
            self.source.classes,
            {name: fitted.settings for name, fitted in heads.items() if fitted},
        )
        network = StoredNetwork(
            config.model.name,
            network_options(config),
            len(classes),
            recipe.inputs,
            config.model.views,
            variables,
            seen,
        )
        outcome = Outcome(head, history, self.trainer.kept_epoch(history), settings, seconds, arrays)
        return outcome, Model(classes, network, heads[head])

    def _fit_head(self, name: str, features: np.ndarray, labels: np.ndarray, *validation: np.ndarray) -> Head:
        logger.info("Fitting the %s head on %d samples", name, len(labels))
        balanced = self.config.train.class_weights or self.config.train.balanced_sampling
        return fit_head(
            name,
            features,
            labels,
            *validation,
            num_classes=len(self.source.classes),
            sample_weight=class_weights(labels) if balanced else None,
            seed=self.config.seed,
            **{field: self.config.head[field] or None for field in ("C", "gamma", "neighbors")},
        )


@contextmanager
def timed(seconds: dict[str, float], stage: str) -> Iterator[None]:
    began = time.perf_counter()
    yield
    seconds[stage] = seconds.get(stage, 0) + time.perf_counter() - began

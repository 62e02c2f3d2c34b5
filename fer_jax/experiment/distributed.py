"""A run on several hosts. The leader does the whole of it, and calls on the followers to train and to extract.

So only the leader decides anything or touches the run's folder, and the followers cannot fall out of step with it.
"""

import contextlib
import logging
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from ml_collections import ConfigDict

from fer_jax.config import flatten, preset
from fer_jax.data import Source
from fer_jax.data.seen import Seen
from fer_jax.errors import DivergedError, InputError
from fer_jax.experiment import dataset as datasets
from fer_jax.experiment.feature_sources import trained_network
from fer_jax.experiment.given import Given
from fer_jax.experiment.origin import code_of
from fer_jax.experiment.workers import Workers
from fer_jax.features.extractor import Embedding, Extractor
from fer_jax.features.network import NetworkExtractor
from fer_jax.runtime import files, hosts
from fer_jax.training import interrupts
from fer_jax.training.loop import Record, Trainer
from fer_jax.training.parameters import Tree

logger = logging.getLogger(__name__)

Results = dict[str, Any]
SHARED_ERRORS = {error.__name__: error for error in (InputError, DivergedError, KeyboardInterrupt, OSError, Exception)}


def run_together(run: Callable[..., Results], config: ConfigDict, folder: Path, given: Given) -> Results:
    """The leader calls `run(config, folder, given, workers)`. Every host returns its results, or raises its error."""
    if len(set(hosts.exchange(files.digest(flatten(config), str(folder), [each is None for each in given])))) > 1:
        raise InputError("the hosts were given different configs or workdirs. For a run on each, add --hosts=1")
    if not hosts.leads():
        with interrupts.deferred(), tempfile.TemporaryDirectory() as scratch:
            return _Follower(given, Path(scratch)).serve()
    try:
        results = run(config, folder, given, SeveralHosts())
    except (Exception, KeyboardInterrupt) as error:
        kind = next(name for name, kind in SHARED_ERRORS.items() if isinstance(error, kind))
        hosts.share({"error": kind, "message": str(error)})
        raise
    return hosts.share({"results": results})[0]["results"]


class SeveralHosts(Workers):
    """The leader's end: it tells the followers of each job, and does its own share."""

    _trained: Tree | None = None  # the variables from the last job of training, which the followers have too

    def begin(self, config: ConfigDict, dataset: Source) -> None:
        hosts.share(
            {
                "job": "read",
                "settings": flatten(config) | {"data.faces": dataset.faces or "cropped"},
                "expected": datasets.fingerprint(dataset),
            }
        )
        _all_ready(lambda: None)

    def train(
        self, trainer: Trainer, train: np.ndarray, validation: np.ndarray, folder: Path
    ) -> tuple[Tree, list[Record]]:
        job = {
            "job": "train",
            "settings": flatten(trainer.config),
            "train_size": trainer.images_per_epoch,
            "given": [trainer.given_model is not None, trainer.given_loss is not None],
            "code": _code(trainer),
        }
        with interrupts.deferred():
            hosts.share(job, {"train": train, "validation": validation})
            _all_ready(lambda: None)
            self._trained, history = trainer.fit(train, validation, folder)
        return self._trained, history

    def extract(self, extractor: Extractor, dataset: Source, rows: np.ndarray) -> Embedding:
        if not (isinstance(extractor, NetworkExtractor) and extractor.network.variables is self._trained):
            return super().extract(extractor, dataset, rows)  # visual words and earlier runs are the leader's work
        with interrupts.deferred():
            hosts.share({"job": "extract"}, {"rows": rows})
            return hosts.over_rows(extractor, dataset.samples.images, rows)


class _Follower:
    """The other end of `SeveralHosts`, with a method for each job."""

    dataset: Source
    extractor: NetworkExtractor  # of the network that was trained last

    def __init__(self, given: Given, scratch: Path) -> None:
        self._given, self._scratch = given, scratch
        self._trainers: dict[str, Trainer] = {}  # so that folds share a compilation

    def serve(self) -> Results:
        logger.info("Host %d of %d is helping host 0, which writes the results", hosts.index(), hosts.count())
        jobs: dict[str, Callable[..., None]] = {"read": self.read, "train": self.train, "extract": self.extract}
        while True:
            message, arrays = hosts.share()
            if "results" in message:
                return message["results"]
            if "error" in message:
                raise SHARED_ERRORS[message["error"]](message["message"])
            # The leader meets the same error, and says what follows from it.
            with contextlib.suppress(InputError, DivergedError, interrupts.Agreed):
                jobs[message.pop("job")](**message, **arrays)

    def read(self, settings: dict[str, Any], expected: str) -> None:
        def same_dataset() -> Source:
            if datasets.fingerprint(dataset := datasets.load(preset(settings), self._given.data)) != expected:
                raise InputError(f"{dataset.path} holds other images, labels or splits than on host 0")
            return dataset

        self._trainers.clear()
        self.dataset = _all_ready(same_dataset)

    def train(
        self,
        settings: dict[str, Any],
        train_size: int,
        given: list[bool],
        code: str,
        train: np.ndarray,
        validation: np.ndarray,
    ) -> None:
        def same_trainer() -> Trainer:
            model, loss = self._given.model if given[0] else None, self._given.loss if given[1] else None
            trainer = Trainer(
                preset(settings), self.dataset.samples, len(self.dataset.classes), train_size, model, loss
            )
            if _code(trainer) != code:
                raise InputError("the network or the loss has other code than on host 0")
            return trainer

        key = files.digest(settings, train_size, given)
        trainer = self._trainers[key] = _all_ready(lambda: self._trainers.get(key) or same_trainer())
        variables, _ = trainer.fit(train, validation, self._scratch)
        self.extractor = trained_network(trainer, variables, Seen())

    def extract(self, rows: np.ndarray) -> None:
        hosts.over_rows(self.extractor, self.dataset.samples.images, rows)


def _code(trainer: Trainer) -> str:
    return files.digest(code_of(trainer.config, trainer.given_model, trainer.given_loss, trainer.num_classes))


def _all_ready[T](prepare: Callable[[], T]) -> T:
    """What `prepare` gives on this host. If it refuses on any, all raise that."""
    try:
        prepared, problem = prepare(), None
    except InputError as error:
        problem = f"on host {hosts.index()}: {error}"
    if problems := [each for each in hosts.exchange(problem) if each]:
        raise InputError(problems[0])
    return prepared

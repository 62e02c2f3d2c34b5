"""The one interface to every head: fit, predict, take apart into arrays, and put together again."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from fer_jax.errors import InputError
from fer_jax.heads.blocks import Features, as_blocks
from fer_jax.heads.kernel import KernelSVM
from fer_jax.heads.linear import LinearSVM
from fer_jax.heads.local import LocalSVM
from fer_jax.heads.problem import Problem
from fer_jax.heads.validation import log_softmax

logger = logging.getLogger(__name__)

Machine = KernelSVM | LinearSVM | LocalSVM
HEADS: dict[str, type[Machine]] = {"svm": KernelSVM, "linear_svm": LinearSVM, "local_svm": LocalSVM}


@dataclass(frozen=True)
class Head:
    """A fitted and calibrated classifier of features."""

    name: str
    machine: Machine
    widths: list[int]  # of the blocks
    num_classes: int
    trained_classes: list[int]  # the class of each of the machine's decision values
    sharpness: float

    @property
    def settings(self) -> dict[str, Any]:
        """The chosen values, and whatever else `restore_head` needs besides the arrays. Ready for JSON."""
        return self.machine.settings | {name: getattr(self, name) for name in _STORED_FIELDS}

    def arrays(self) -> dict[str, np.ndarray]:
        return {name: np.ascontiguousarray(array) for name, array in self.machine.arrays().items()}

    def predict_proba(self, features: Features) -> np.ndarray:
        """(samples, classes) probabilities. A class that had no training sample gets zero."""
        blocks = as_blocks(features, "features", self.widths)
        probabilities = np.zeros((len(blocks[0]), self.num_classes), np.float32)
        if len(probabilities):
            logits = self.sharpness * self.machine.decide(blocks).astype(np.float64)
            probabilities[:, self.trained_classes] = np.exp(log_softmax(logits))
        return probabilities


_STORED_FIELDS = ("widths", "num_classes", "trained_classes", "sharpness")


def fit_head(
    name: str,
    train: Features,
    train_labels: ArrayLike,
    validation: Features,
    validation_labels: ArrayLike,
    *,
    num_classes: int,
    C: Sequence[float] | None = None,
    gamma: Sequence[float] | None = None,
    neighbors: Sequence[int] | None = None,
    sample_weight: ArrayLike | None = None,
    seed: int = 0,
) -> Head:
    """Fits the head `name` on the training data, with the settings that do best on the validation data.

    `C`, `gamma` (of "svm") and `neighbors` (of "local_svm") list candidates, and None is the head's own grid.
    `sample_weight` multiplies C for each training sample. Features are a dense array. "linear_svm" and
    "local_svm" also take a sparse matrix or a `Block`, or a list of any of these to fuse.
    """
    kind = _machine_named(name)
    problem = Problem.checked(train, train_labels, validation, validation_labels, num_classes, sample_weight)
    given = {"C": C, "gamma": gamma, "neighbors": neighbors}
    grid = {field: _candidates(field, values) for field, values in given.items() if values is not None}
    trial = kind.fit(problem, grid, seed)
    logger.info("%s chose %s", name, trial.model.settings)
    widths = [block.width for block in problem.train]
    return Head(name, trial.model, widths, int(num_classes), problem.classes.tolist(), trial.sharpness)


def restore_head(name: str, settings: Mapping[str, Any], arrays: Mapping[str, np.ndarray]) -> Head:
    """The head whose `settings` and `arrays()` these are."""
    try:
        machine = _machine_named(name).restore(settings, arrays)
        return Head(name, machine, **{field: settings[field] for field in _STORED_FIELDS})
    except KeyError as missing:
        raise InputError(f"the saved {name} head lacks {missing}") from None


def _machine_named(name: str) -> type[Machine]:
    if name not in HEADS:
        raise InputError(f"head: {name!r} is none of {', '.join(HEADS)}")
    return HEADS[name]


def _candidates(field: str, values: Sequence[float]) -> list[float]:
    array = np.asarray(values, float)
    whole = field == "neighbors"
    valid = np.isfinite(array) & (array > 0) & (array == array.round() if whole else True)
    if array.ndim != 1 or not array.size or not valid.all():
        raise InputError(f"{field}: expected a list of positive {'whole ' * whole}numbers, got {values!r}")
    return np.unique(array).tolist()

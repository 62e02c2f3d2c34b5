"""Late fusion: one prediction from the class probabilities of several blocks, each under its own head."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from fer_jax.errors import InputError
from fer_jax.heads.problem import checked_labels
from fer_jax.heads.validation import log_softmax, softened_targets

FLOOR = 1e-6  # a smaller probability counts as this, so that no block has a veto
PRIOR_SPREAD = 0.3  # the standard deviation of each weight's Gaussian prior, around 1 / blocks
FOLDS = 10


@dataclass(frozen=True)
class Combiner:
    """A logarithmic opinion pool: the softmax of the weighted sum of the blocks' log-probabilities."""

    weights: list[float]  # of the blocks, none negative. Their sum acts as an inverse temperature.

    @classmethod
    def restore(cls, settings: Mapping[str, Any]) -> Self:
        return cls(settings["weights"])

    @property
    def settings(self) -> dict[str, Any]:
        """All that `restore` needs, ready for JSON."""
        return {"weights": self.weights}

    def predict_proba(self, probabilities: Sequence[ArrayLike]) -> np.ndarray:
        """Combines a (samples, classes) array for each block. A class that all of them rule out gets zero."""
        stacked = _stacked(probabilities)
        if len(stacked) != len(self.weights):
            raise InputError(f"probabilities: got those of {len(stacked)} blocks, but {len(self.weights)} in training")
        logits = np.tensordot(self.weights, np.log(np.maximum(stacked, FLOOR)), 1)
        return np.exp(log_softmax(np.where(stacked.any(0), logits, -np.inf))).astype(np.float32)


def fit_combiner(probabilities: Sequence[ArrayLike], labels: ArrayLike) -> Combiner:
    """Fits the weights on each block's validation probabilities, by the log loss.

    A prior pulls them toward the plain geometric mean, which is what a handful of samples gets.
    """
    return _fit(*_checked(probabilities, labels))


def cross_validate_combiner(
    probabilities: Sequence[ArrayLike], labels: ArrayLike, groups: ArrayLike | None = None, seed: int = 0
) -> np.ndarray:
    """Each validation sample's probabilities under weights that were fitted without it, or its group.

    Score these, and not the fitted combiner's own, to compare it with other heads on validation data.
    """
    stacked, labels = _checked(probabilities, labels)
    groups = np.arange(len(labels)) if groups is None else np.asarray(groups)
    if groups.shape != labels.shape:
        raise InputError(f"groups: expected one for each of {len(labels)} samples, got the shape {groups.shape}")
    names, group = np.unique(groups, return_inverse=True)
    folds = np.random.default_rng(seed).permutation(len(names))[group] % FOLDS
    combined = np.empty(stacked.shape[1:], np.float32)
    for fold in np.unique(folds):
        held_out = folds == fold
        combined[held_out] = _fit(stacked[:, ~held_out], labels[~held_out]).predict_proba(list(stacked[:, held_out]))
    return combined


def _fit(stacked: np.ndarray, labels: np.ndarray) -> Combiner:
    from scipy.optimize import minimize

    equal = np.full(len(stacked), 1 / len(stacked))
    possible = np.asarray(stacked.any((0, 1)))
    known = possible[labels]  # the other rows are wrong whatever the weights
    if possible.sum() < 2 or not known.any():
        return Combiner(equal.tolist())
    logs = np.log(np.maximum(stacked[:, known][:, :, possible], FLOOR))
    targets = softened_targets((possible.cumsum() - 1)[labels[known]], int(possible.sum()))

    def loss_and_gradient(weights: np.ndarray) -> tuple[float, np.ndarray]:
        combined, deviation = log_softmax(np.tensordot(weights, logs, 1)), (weights - equal) / PRIOR_SPREAD
        loss = deviation @ deviation / 2 - np.sum(targets * combined)
        return loss, deviation / PRIOR_SPREAD + np.tensordot(logs, np.exp(combined) - targets, 2)

    # A weight stays just above zero, or blocks that all do badly would leave every class tied.
    return Combiner(minimize(loss_and_gradient, equal, jac=True, bounds=[(1e-3, None)] * len(equal)).x.tolist())


def _checked(probabilities: Sequence[ArrayLike], labels: ArrayLike) -> tuple[np.ndarray, np.ndarray]:
    stacked = _stacked(probabilities)
    return stacked, checked_labels("validation", labels, *stacked.shape[1:])


def _stacked(probabilities: Sequence[ArrayLike]) -> np.ndarray:
    """As (blocks, samples, classes)."""
    shapes = [np.shape(block) for block in probabilities]
    if len(set(shapes)) != 1 or len(shapes[0]) != 2:
        raise InputError(f"probabilities: expected one shape (samples, classes) for every block, got {shapes}")
    stacked = np.array(probabilities, np.float64)
    if not (np.all(stacked >= 0) and np.allclose(stacked.sum(2), 1, atol=1e-2)):
        raise InputError("probabilities: each row must sum to 1, and hold no negative value or NaN")
    return stacked

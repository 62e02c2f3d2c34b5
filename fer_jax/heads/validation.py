"""What validation labels decide: which candidate is best, and its temperature (Guo et al., ICML 2017)."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

# Probabilities are softmax(inverse temperature × decision values). This suits an SVM's margins when nothing is known.
USUAL_INVERSE_TEMPERATURE = 2.0
# Each block's weight is tried at these multiples of its present value.
WEIGHT_STEPS = (0.5, 2.0)


def log_softmax(logits: np.ndarray) -> np.ndarray:
    shifted = logits - logits.max(-1, keepdims=True)
    return shifted - np.log(np.exp(shifted).sum(-1, keepdims=True))


def softened_targets(labels: np.ndarray, num_classes: int) -> np.ndarray:
    """Platt's targets: one-hot, but for the share of errors that so few labels cannot rule out."""
    doubt = 1 / (len(labels) + 2)
    return np.where(labels[:, None] == np.arange(num_classes), 1 - doubt, doubt / (num_classes - 1))


@dataclass(frozen=True)
class Trial[Model]:
    """A candidate, and how it did on the validation data."""

    model: Model
    accuracy: float
    loss: float
    inverse_temperature: float

    def rank(self) -> tuple[float, float]:
        """Higher is better. The loss settles ties, which a small or easy validation set is full of."""
        return self.accuracy, -self.loss


def calibrate[Model](model: Model, decisions: np.ndarray, labels: np.ndarray) -> Trial[Model]:
    """Scores and calibrates (rows, classes) decision values.

    Calibration fits one positive factor, which changes no prediction and so cannot flatter the accuracy.
    Platt's softened targets and a prior on the factor keep a few lucky rows from making it certain.
    """
    from scipy.optimize import minimize_scalar

    known = labels >= 0  # the other rows are wrong whatever the candidate
    decisions, labels = decisions[known].astype(np.float64), labels[known]
    targets = softened_targets(labels, decisions.shape[1])

    def loss(log_factor: float) -> float:
        logits = USUAL_INVERSE_TEMPERATURE * np.exp(log_factor) * decisions
        return log_factor**2 / 2 - np.sum(targets * log_softmax(logits))

    best = minimize_scalar(loss, bounds=(-8, 8), options={"xatol": 1e-3})
    accuracy = np.sum(decisions.argmax(1) == labels) / len(known)
    return Trial(model, float(accuracy), float(best.fun), float(USUAL_INVERSE_TEMPERATURE * np.exp(best.x)))


def tune_weights[Model](
    best: Trial[Model], num_blocks: int, attempt: Callable[[list[float]], Trial[Model]]
) -> Trial[Model]:
    """Improves on a trial with equal weights, one block at a time. Weights always average 1."""
    weights = np.ones(num_blocks)
    # One block has no weight to choose, and raising one of two is lowering the other.
    for block in range(num_blocks if num_blocks > 2 else num_blocks - 1):
        for step in WEIGHT_STEPS:
            candidate = weights * np.where(np.arange(num_blocks) == block, step, 1)
            trial = attempt((candidate / candidate.mean()).tolist())
            if trial.rank() > best.rank():
                best, weights = trial, candidate
                break
    return best

"""The RBF-kernel SVM, one versus one, as a few arrays that predict with NumPy alone."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from fer_jax.errors import InputError
from fer_jax.heads.blocks import Block
from fer_jax.heads.problem import Grid, Problem
from fer_jax.heads.validation import Trial

TILE = 512  # a tile of the kernel is this many rows and columns, so that it stays in cache


@dataclass(frozen=True)
class KernelSVM:
    """A duel for each pair of classes. A class's decision value is minus the margin of its worst defeat.

    So a class that wins all its duels scores 0 and is the prediction, as it is by libsvm's vote.
    """

    C: float
    gamma: float
    mean: np.ndarray  # (width,)
    scale: np.ndarray  # (width,): the kernel sees (features - mean) * scale
    support: np.ndarray  # (vectors, width), scaled, in class order
    starts: np.ndarray  # (classes + 1,): where each class's support vectors begin
    alpha: np.ndarray  # (vectors, classes): a vector's weight in the duel of its own class with each other
    intercept: np.ndarray  # (classes, classes), antisymmetric

    @staticmethod
    def fit(problem: Problem, grid: Grid, seed: int) -> Trial["KernelSVM"]:
        from fer_jax.heads.kernel_fit import fit_kernel_svm

        return fit_kernel_svm(problem, grid, seed)

    @classmethod
    def restore(cls, settings: Mapping[str, Any], arrays: Mapping[str, np.ndarray]) -> Self:
        return cls(settings["C"], settings["gamma"], **{name: arrays[name] for name in _ARRAYS})

    @property
    def settings(self) -> dict[str, Any]:
        return {"C": self.C, "gamma": self.gamma}

    def arrays(self) -> dict[str, np.ndarray]:
        return {name: getattr(self, name) for name in _ARRAYS}

    def decide(self, blocks: list[Block]) -> np.ndarray:
        """(samples, classes) decision values."""
        features = only_dense(blocks)
        chunks = np.split(features, range(4 * TILE, len(features), 4 * TILE))
        return np.concatenate([self.margins(chunk).min(2) for chunk in chunks])

    def margins(self, features: np.ndarray) -> np.ndarray:
        """(samples, classes, classes): at [:, i, j], by how much class i beats class j."""
        points = (features - self.mean) * self.scale
        by_class = zip(*(np.split(array, self.starts[1:-1]) for array in (self.support, self.alpha)), strict=True)
        pulls = np.stack([rbf_dot(points, support, self.gamma, alpha) for support, alpha in by_class], axis=1)
        return pulls - pulls.swapaxes(1, 2) + self.intercept


_ARRAYS = ("mean", "scale", "support", "starts", "alpha", "intercept")


def only_dense(blocks: list[Block]) -> np.ndarray:
    if len(blocks) > 1 or blocks[0].sparse:
        raise InputError("the svm head takes one dense block: use linear_svm or local_svm for others")
    return blocks[0].rows


def rbf(left: np.ndarray, right: np.ndarray, gamma: float) -> np.ndarray:
    """exp(-gamma |l - r|²) for every pair of rows."""
    left, right = _lift(left, right, gamma)
    exponents = left @ right.T
    return np.exp(exponents, out=exponents)


def rbf_dot(left: np.ndarray, right: np.ndarray, gamma: float, weights: np.ndarray) -> np.ndarray:
    """`rbf(left, right, gamma) @ weights`, holding one tile of the kernel at a time."""
    left, right = _lift(left, right, gamma)
    sums = np.zeros((len(left), weights.shape[1]), np.float32)
    for row in range(0, len(left), TILE):
        for column in range(0, len(right), TILE):
            tile = left[row : row + TILE] @ right[column : column + TILE].T
            sums[row : row + TILE] += np.exp(tile, out=tile) @ weights[column : column + TILE]
    return sums


def _lift(left: np.ndarray, right: np.ndarray, gamma: float) -> tuple[np.ndarray, np.ndarray]:
    """Adds two columns to each side, with which one matrix product gives the whole exponent."""
    left_squares, right_squares = (np.einsum("ij,ij->i", side, side) for side in (left, right))
    return (
        np.column_stack([left, left_squares, np.ones_like(left_squares)]),
        gamma * np.column_stack([2 * right, -np.ones_like(right_squares), -right_squares]),
    )

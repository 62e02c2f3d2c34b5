"""Fits the linear SVM by dual coordinate descent (Hsieh et al., ICML 2008), reading the blocks in place.

The problem is `LinearSVC`'s: the squared hinge loss, with the intercept as one more regularised feature.
"""

import logging
from typing import NamedTuple

import numba
import numpy as np

from fer_jax.heads.linear_svm import LinearSVM
from fer_jax.heads.matrix import FeatureMatrix
from fer_jax.heads.problem import Grid, Problem
from fer_jax.heads.threads import map_threads
from fer_jax.heads.validation import Trial, calibrate, tune_weights

logger = logging.getLogger(__name__)

DEFAULT_C = (0.1, 0.3, 1.0, 3.0, 10.0)
TOLERANCE = 0.05  # of any row's projected gradient
MAX_SWEEPS = 2000


class Rows(NamedTuple):
    """Any block, as one type for Numba. A dense one has no `columns`, and a binary one no `values`."""

    values: np.ndarray
    columns: np.ndarray
    starts: np.ndarray
    scale: np.ndarray
    offset: int  # of the block's part of a class's vector


def fit_linear_svm(problem: Problem, grid: Grid, seed: int) -> Trial[LinearSVM]:
    solver = _Solver(problem, seed)

    def attempt(C: float, weights: list[float]) -> Trial[LinearSVM]:
        model = solver.solve(C, weights)
        return calibrate(model, model.decision_function(problem.validation), problem.validation_labels)

    equal = [1.0] * len(problem.train)
    smallest, *larger = grid.get("C", DEFAULT_C)
    best = attempt(smallest, equal)
    for C in larger:
        trial = attempt(C, equal)
        if trial.accuracy < best.accuracy and trial.loss > best.loss:
            break  # overfitting has begun, and each larger C takes longer than all before it
        best = max(best, trial, key=Trial.rank)
    return tune_weights(best, len(equal), lambda weights: attempt(best.model.C, weights))


class _Solver:
    """Each solution starts from the one before: the vectors leave out the weights, so they stay valid."""

    def __init__(self, problem: Problem, seed: int):
        self.problem = problem
        self.offsets = np.cumsum([0] + [block.width for block in problem.train])
        self.blocks = tuple(map(_as_rows, problem.train, self.offsets.tolist()))
        num_classes = len(problem.classes)
        self.alpha = np.zeros((num_classes, len(problem.labels)))
        self.vectors = np.zeros((num_classes, self.offsets[-1] + 1), np.float32)  # the intercept is last
        self.rngs = np.random.default_rng(seed).spawn(num_classes)

    def solve(self, C: float, weights: list[float]) -> LinearSVM:
        ridge = 1 / (2 * C * self.problem.sample_weight)
        descents = map_threads(lambda c: self._descend(c, np.array(weights), ridge), range(len(self.alpha)))
        if not all(descents):
            logger.warning("The linear SVM with C = %g stopped short of its optimum.", C)
        *parts, intercept = np.split(self.vectors.T, self.offsets[1:])
        coefficients = [np.multiply(part, w, order="C") for part, w in zip(parts, weights, strict=True)]
        return LinearSVM(C, weights, coefficients, intercept[0].copy())

    def _descend(self, label: int, weights: np.ndarray, ridge: np.ndarray) -> bool:
        signs, alpha = np.where(self.problem.labels == label, 1.0, -1.0), self.alpha[label]
        active = everyone = np.arange(len(signs))
        for _ in range(MAX_SWEEPS):
            order = self.rngs[label].permutation(active)
            gradient = _sweep(self.blocks, weights, order, signs, ridge, alpha, self.vectors[label])
            worst = abs(gradient).max(initial=0, where=(alpha[order] > 0) | (gradient < 0))
            if worst >= TOLERANCE:
                active = order[(alpha[order] > 0) | (gradient < TOLERANCE)]  # rest the rows that are settled
            elif len(active) < len(everyone):
                active = everyone
            else:
                return True
        return False


def _as_rows(block: FeatureMatrix, offset: int) -> Rows:
    if block.sparse:
        values, columns, starts = ([] if block.binary else block.rows.data, block.rows.indices, block.rows.indptr)
    else:
        values, columns, starts = block.rows.ravel(), [], np.arange(len(block) + 1) * block.width
    # Numba types a read-only array apart from a writeable one, and a tuple's items must be of one type.
    typed = zip((values, columns, starts, block.scale), (np.float32, np.int32, np.int64, np.float32), strict=True)
    arrays = [np.ascontiguousarray(array, dtype).view() for array, dtype in typed]
    for array in arrays:
        array.flags.writeable = False
    return Rows(arrays[0], arrays[1], arrays[2], arrays[3], int(offset))


@numba.njit(cache=True, nogil=True)
def _sweep(
    blocks: tuple[Rows, ...],
    weights: np.ndarray,
    order: np.ndarray,
    signs: np.ndarray,
    ridge: np.ndarray,
    alpha: np.ndarray,
    vector: np.ndarray,
) -> np.ndarray:
    """Optimises each row's dual weight in turn, and gives the gradient that each had."""
    gradient = np.empty(len(order))
    square = weights.sum() + 1  # of a fused row; for one with a zero block the step is merely cautious
    for index, row in enumerate(order):
        decision = np.float64(vector[-1])
        for b in range(len(blocks)):
            decision += weights[b] * _dot(blocks[b], row, vector)
        gradient[index] = signs[row] * decision - 1 + ridge[row] * alpha[row]
        change = max(-gradient[index] / (square + ridge[row]), -alpha[row])
        if change:
            alpha[row] += change
            vector[-1] += signs[row] * change
            for b in range(len(blocks)):
                _add(blocks[b], row, signs[row] * change, vector)
    return gradient


@numba.njit(cache=True, nogil=True, fastmath=True)
def _dot(block: Rows, row: int, vector: np.ndarray) -> float:
    start, stop = block.starts[row], block.starts[row + 1]
    values, columns, part = block.values[start:stop], block.columns[start:stop], vector[block.offset :]
    total = np.float32(0)
    if not len(columns):
        for t in range(len(values)):
            total += values[t] * part[t]
    elif not len(values):
        for t in range(len(columns)):
            total += part[np.uintp(columns[t])]
    else:
        for t in range(len(columns)):
            total += values[t] * part[np.uintp(columns[t])]
    return total * block.scale[row]


@numba.njit(cache=True, nogil=True, fastmath=True)
def _add(block: Rows, row: int, amount: float, vector: np.ndarray) -> None:
    start, stop = block.starts[row], block.starts[row + 1]
    values, columns, part = block.values[start:stop], block.columns[start:stop], vector[block.offset :]
    factor = np.float32(amount * block.scale[row])
    if not len(columns):
        for t in range(len(values)):
            part[t] += factor * values[t]
    elif not len(values):
        for t in range(len(columns)):
            part[np.uintp(columns[t])] += factor
    else:
        for t in range(len(columns)):
            part[np.uintp(columns[t])] += factor * values[t]

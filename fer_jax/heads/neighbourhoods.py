"""Local learning: for each query, find the nearest training rows, and fit SVMs on them alone."""

import logging
import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import reduce

import numba
import numpy as np

from fer_jax.heads import products
from fer_jax.heads.matrix import FeatureMatrix
from fer_jax.heads.smo import one_versus_all
from fer_jax.heads.threads import map_threads

logger = logging.getLogger(__name__)


MAX_QUERIES, MAX_COSINES = 256, 2**23  # that one job compares with the training rows
KERNEL_ENTRIES = 2**18  # of the neighbourhoods that are solved in one call, and should stay in cache


@dataclass(frozen=True)
class Neighbourhoods:
    """Queries, and the training rows around them by the weighted sum of the blocks' cosines."""

    queries: list[FeatureMatrix]
    train: list[FeatureMatrix]
    weights: Sequence[float]

    def nearest(self, k: int) -> tuple[np.ndarray, np.ndarray]:
        """Each query's similarity to its neighbours, and their rows, the nearest first."""

        def find(rows: np.ndarray, similarity: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
            neighbours = _largest(similarity, k)
            values = np.take_along_axis(similarity, neighbours, axis=1)
            order = (-values).argsort(kind="stable")
            return np.take_along_axis(values, order, axis=1), np.take_along_axis(neighbours, order, axis=1)

        values, neighbours = zip(*self._by_job(find), strict=True)
        return np.concatenate(values), np.concatenate(neighbours)

    def decision_function(
        self,
        labels: np.ndarray,
        sample_weight: np.ndarray,
        sizes: Sequence[int],
        costs: Sequence[float],
        normalise: bool = True,
    ) -> np.ndarray:
        """Decision values for each k in `sizes` and C in `costs`: (sizes, costs, queries, classes).

        Without `normalise`, the SVMs see the rows at their own lengths.
        """
        if 4 * len(self.queries[0]) * max(sizes) ** 2 > len(labels) ** 2:  # then a table is the less work
            for block in self.train:
                products.keep_own_products(block)
        num_classes = int(labels.max()) + 1
        decisions = np.empty((len(sizes), len(costs), len(self.queries[0]), num_classes), np.float32)

        def solve(rows: np.ndarray, similarity: np.ndarray) -> bool:
            converged = []
            for k, by_cost in zip(sizes, decisions, strict=True):
                neighbours = _largest(similarity, k)
                step = max(KERNEL_ENTRIES // k**2, 1)
                for start in range(0, len(rows), step):
                    batch, near = rows[start : start + step], neighbours[start : start + step]
                    kernels, query_products = self._kernels(batch, near, normalise)
                    for C, out in zip(costs, by_cost, strict=True):
                        bounds = C * sample_weight[near]
                        out[batch], done = one_versus_all(kernels, query_products, labels[near], bounds, num_classes)
                        converged.append(done)
            return all(converged)

        if not all(self._by_job(solve)):
            logger.warning("Some local SVMs stopped short of their optimum. Scale the features, or lower C.")
        return decisions

    def _by_job[Result](self, work: Callable[[np.ndarray, np.ndarray], Result]) -> list[Result]:
        """Calls `work` on every core, with some queries' rows and their similarity to each training row."""
        for queries, train in zip(self.queries, self.train, strict=True):
            products.keep_products(queries, train)

        def job(rows: np.ndarray) -> Result:
            blocks = zip(self.queries, self.train, self.weights, strict=True)
            cosines = (products.cosines(queries, rows, train, weight) for queries, train, weight in blocks)
            return work(rows, reduce(operator.iadd, cosines))

        count, step = len(self.queries[0]), int(np.clip(MAX_COSINES // len(self.train[0]), 1, MAX_QUERIES))
        return map_threads(job, np.split(np.arange(count), range(step, count, step)))

    def _kernels(self, rows: np.ndarray, near: np.ndarray, normalise: bool) -> tuple[np.ndarray, np.ndarray]:
        blocks = zip(self.queries, self.train, self.weights, strict=True)
        parts = (products.local_kernels(q, rows, train, weight, near, normalise) for q, train, weight in blocks)
        kernels, query_products = next(parts)
        for more_kernels, more_query_products in parts:
            kernels += more_kernels
            query_products += more_query_products
        return kernels, query_products


def _largest(similarity: np.ndarray, k: int) -> np.ndarray:
    """The columns of each row's k largest values, in rising order. Among equals the first ones count."""
    # Row by row, so that the copy that `partition` makes stays in cache.
    return np.stack([_collect(row, np.partition(row, -k)[-k:]) for row in similarity])


@numba.njit(cache=True, nogil=True)
def _collect(row: np.ndarray, largest: np.ndarray) -> np.ndarray:
    least = largest[0]
    ties_left = np.sum(largest == least)
    columns, found = np.empty(len(largest), np.intp), 0
    for column in range(len(row)):
        if row[column] >= least:
            ties_left -= row[column] == least
            if row[column] > least or ties_left >= 0:
                columns[found] = column
                found += 1
    return columns

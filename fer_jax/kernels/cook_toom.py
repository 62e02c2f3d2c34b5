"""The matrices of Winograd's algorithm, and how a kernel applies one to a square of vectors."""

import functools
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from fer_jax.kernels.vector import Value

# Interpolation points by patch side, besides infinity. In bfloat16, those for side 6 err by 0.9% where the
# textbook's 0, ±1, ±2 err by 2.2%.
POINTS = {
    1: [],
    2: [0],
    3: [1, -1],
    4: [1, -1, 0],
    5: [1 / 3, -1 / 3, 1.375, -1.375],
    6: [2 / 3, -2 / 3, 1.5, -1.5, 0],
    7: [1, -1, 1.75, -1.75, 0.25, -0.25],
    8: [1, -1, 2, -2, 0.5, -0.5, 0],
}

Transform = list[np.ndarray]  # sparse factors of a matrix, in the order in which they apply


class Transforms(NamedTuple):
    patch: Transform  # Bᵀ
    kernel: Transform  # G
    tile: Transform  # A


@functools.cache
def transforms(tile: int, kernel: int) -> Transforms:
    """The Cook-Toom matrices. Rows for opposite points share their even and odd terms."""
    side = tile + kernel - 1
    points = np.array(POINTS[side], float)
    others = [np.delete(points, i) for i in range(side - 1)]
    polynomials = [np.polynomial.polynomial.polyfromroots(roots) for roots in [*others, points]]
    patch = np.array([np.pad(polynomial, (0, side - len(polynomial))) for polynomial in polynomials])
    scale = np.array([*(np.prod(point - rest) for point, rest in zip(points, others, strict=True)), 1])

    def evaluation(terms: int) -> np.ndarray:
        return np.vstack([np.vander(points, terms, increasing=True), np.eye(terms)[-1]])

    butterfly = np.eye(side)
    for i in range(0, side - 2, 2):
        butterfly[i : i + 2, i : i + 2] = [[1, 1], [1, -1]]
    matrices = patch, evaluation(kernel) / scale[:, None], evaluation(tile)
    return Transforms(*([np.linalg.solve(butterfly, matrix).round(12), butterfly] for matrix in matrices))


def apply(transform: Transform, square: Callable[[int], Value]) -> Iterator[Value]:
    """`M square Mᵀ`, with the vectors of both numbered row by row.

    It asks for each vector just before its use and yields each at once, since they do not all fit in the registers.
    """

    def along(line: Sequence[Value]) -> Sequence[Value]:
        for factor in transform:
            line = [_combine(weights, line) for weights in factor]
        return line

    side = transform[0].shape[1]
    columns = [along([square(i * side + j) for i in range(side)]) for j in range(side)]
    for row in zip(*columns, strict=True):
        yield from along(row)


def _combine(weights: np.ndarray, values: Sequence[Value]) -> Value:
    """A weighted sum that skips zeros and starts with a weight of one, so that the rest are multiply-adds."""
    terms = [(float(weight), value) for weight, value in zip(weights, values, strict=True) if weight]
    if not terms:
        return values[0].code.constant(0.0)
    (weight, value), *rest = sorted(terms, key=lambda term: (term[0] != 1, term[0] < 0))
    total = value if weight == 1 else value * weight
    for weight, value in rest:  # without their signs, the weights take fewer registers
        term = value if abs(weight) == 1 else value * abs(weight)
        total = total + term if weight > 0 else total - term
    return total


def transposed(transform: Transform) -> Transform:
    return [factor.T for factor in reversed(transform)]

"""How many columns binary sparse rows share, counted for 64 pairs of rows at a time.

Each column gets a word whose bits say which of 64 left rows hold it. Adding up the words of a right row's
columns, bit by bit, gives that row's overlap with all 64. The sums are kept as bit planes (one word of ones,
one of twos, and so on), so that each logical instruction adds for 64 rows.
"""

from typing import Any

import numba
import numpy as np

LANES = 64
GROUP = 16  # columns added between two carries into the high planes
ZERO, ONE = np.uint64(0), np.uint64(1)


def overlaps(left: Any, left_rows: np.ndarray, right: Any, right_rows: np.ndarray, out: np.ndarray) -> None:
    """Fills `out` with the overlap of each of these rows of one CSR matrix with each of those of another."""
    for start in range(0, len(left_rows), LANES):
        words = _pack(left.indptr, left.indices, left_rows[start : start + LANES], left.shape[1])
        _count(words, right.indptr, right.indices, right_rows, out[start : start + LANES])


@numba.njit(cache=True, nogil=True)
def _pack(indptr: np.ndarray, indices: np.ndarray, rows: np.ndarray, width: int) -> np.ndarray:
    words = np.zeros(width, np.uint64)
    for lane, row in enumerate(rows):
        for column in indices[indptr[row] : indptr[row + 1]]:
            words[np.uintp(column)] |= ONE << np.uint64(lane)
    return words


@numba.njit(cache=True, nogil=True)
def _add(plane: np.uint64, first: np.uint64, second: np.uint64) -> tuple[np.uint64, np.uint64]:
    """A full adder on every bit: the plane's new value, and the carry."""
    odd = first ^ second
    return plane ^ odd, (first & second) | (plane & odd)


@numba.njit(cache=True, nogil=True)
def _add_four(ones: np.uint64, twos: np.uint64, words: np.ndarray, at: int) -> tuple[np.uint64, ...]:
    ones, first = _add(ones, words[np.uintp(at)], words[np.uintp(at + 1)])
    ones, second = _add(ones, words[np.uintp(at + 2)], words[np.uintp(at + 3)])
    twos, carry = _add(twos, first, second)
    return ones, twos, carry


@numba.njit(cache=True, nogil=True)
def _count(words: np.ndarray, indptr: np.ndarray, indices: np.ndarray, rows: np.ndarray, out: np.ndarray) -> None:
    gathered = np.empty(len(words) + GROUP, np.uint64)
    planes = np.empty(64, np.uint64)
    counts = np.empty(LANES, np.uint64)
    for position, row in enumerate(rows):
        columns = indices[indptr[row] : indptr[row + 1]]
        for index in range(len(columns)):
            gathered[index] = words[np.uintp(columns[index])]
        gathered[len(columns) : len(columns) + GROUP] = 0
        depth = 4
        while len(columns) >> depth:
            depth += 1

        planes[:depth] = 0
        ones = twos = fours = eights = ZERO
        for at in range(0, len(columns), GROUP):  # Harley and Seal's tree of adders
            ones, twos, first = _add_four(ones, twos, gathered, at)
            ones, twos, second = _add_four(ones, twos, gathered, at + 4)
            fours, early = _add(fours, first, second)
            ones, twos, first = _add_four(ones, twos, gathered, at + 8)
            ones, twos, second = _add_four(ones, twos, gathered, at + 12)
            fours, late = _add(fours, first, second)
            eights, carry = _add(eights, early, late)
            for plane in range(4, depth):
                planes[plane], carry = _add(planes[plane], carry, ZERO)
        planes[0], planes[1], planes[2], planes[3] = ones, twos, fours, eights

        counts[:] = 0
        for plane in range(depth):
            bits = planes[plane]
            for lane in range(LANES):
                counts[lane] |= (bits >> np.uint64(lane) & ONE) << np.uint64(plane)
        for lane in range(len(out)):
            out[lane, position] = counts[lane]

"""The innermost loop of every matrix product: a tile of the result that stays in the registers."""

import math
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from fer_jax.kernels.vector import BYTES, Code, Pointer, Processor, Value

LANES = 16  # the kernels of dense layers and attention are for AVX-512 alone
ROWS, VECTORS = 6, 4  # of a tile: 24 of AVX-512's 32 registers
_LINE_BYTES, _BURST = 64, 6  # lines that are asked for at once

AddProducts = Callable[[Value, Value, Value], Value]  # (total, left word, right words)


class Matrix(NamedTuple):
    """Words in memory. A word holds one value of the inner axis, or two bfloat16, or four int8."""

    start: Pointer
    row_stride: int
    column_stride: int = 1

    def at(self, row: Value | int, column: Value | int = 0) -> Pointer:
        return self.start + row * self.row_stride + column * self.column_stride

    def part(self, row: Value | int, column: Value | int = 0) -> "Matrix":
        """The matrix whose first word is this one."""
        return self._replace(start=self.at(row, column))

    def transposed(self) -> "Matrix":
        return Matrix(self.start, self.column_stride, self.row_stride)


class Span(NamedTuple):
    """Neighbouring bytes that will soon be needed."""

    start: Pointer
    size: int

    @staticmethod
    def of(array: Pointer, count: int) -> "Span":
        return Span(array.to("uint8"), count * BYTES[array.dtype])

    def share(self, which: Value | int, among: int) -> "Span":
        size = math.ceil(self.size / among)
        return Span(self.start + which * size, size)


class Tile:
    """Sums of (rows, columns) words in the registers. They start from `onto`, or from zero."""

    def __init__(self, code: Code, add: AddProducts, rows: int, columns: int, onto: Matrix | None = None) -> None:
        self.code, self.add, self.offsets = code, add, range(0, columns, code.cpu.lanes)
        self.totals = {
            (row, column): code.variable(onto.at(row, column).load() if onto else code.constant(0.0))
            for row in range(rows)
            for column in self.offsets
        }

    def add_outer_product(self, words: Sequence[Pointer], right: Pointer) -> None:
        """Adds one word for each row, times a row of the right operand."""
        vectors = {column: (right + column).load() for column in self.offsets}
        for row, place in enumerate(words):
            word = place.broadcast()
            for column, vector in vectors.items():
                self.totals[row, column].store(self.add(self.totals[row, column].load(), word, vector))

    def __iter__(self) -> Iterator[tuple[int, int, Value]]:
        """Each row, column and vector."""
        return ((row, column, total.load()) for (row, column), total in self.totals.items())


def multiply(
    code: Code, add: AddProducts, left: Matrix, right: Matrix, shape: tuple[int, int, int], onto: Matrix | None = None
) -> Tile:
    """Multiplies (rows, inner) by (inner, columns) words, and adds `onto`."""
    rows, inner, columns = shape
    tile = Tile(code, add, rows, columns, onto)
    for k in code.range(inner):
        tile.add_outer_product([left.at(row, k) for row in range(rows)], right.at(k))
    return tile


def tile_shape(cpu: Processor, columns: int) -> tuple[int, int]:
    """Rows and columns of a tile that takes up to three quarters of the registers, and divides `columns`."""
    vectors = max(n for n in range(1, cpu.registers // 8 + 1) if columns // cpu.lanes % n == 0)
    return min(12, cpu.registers * 3 // 4 // vectors), vectors * cpu.lanes


def multiply_panel(
    code: Code,
    add: AddProducts,
    left: Matrix,
    right: Matrix,
    into: Matrix,
    shape: tuple[int, int, int],
    *,
    accumulate: bool = False,
    ahead: Sequence[Span] = (),
) -> None:
    """Multiplies any number of rows by a right operand that is as wide as a tile.

    Meanwhile it asks for the memory in `ahead`, a little at a time, so that the wait hides behind the arithmetic.
    """
    count, inner, columns = shape
    most, _ = tile_shape(code.cpu, columns)
    for first, rows in pieces(code, count, most):
        gradual = []
        for span in ahead:
            share = span.share(first // most, math.ceil(count / most))
            if share.size <= min(inner, _BURST) * _LINE_BYTES:
                for offset in range(0, share.size, _LINE_BYTES):
                    (share.start + offset).prefetch()
            else:
                gradual.append(share)
        tile, part = Tile(code, add, rows, columns), left.part(first)
        for k in code.range(inner):
            for share in (each.share(k, inner) for each in gradual):
                for offset in range(0, share.size, _LINE_BYTES):
                    (share.start + offset).prefetch()
            tile.add_outer_product([part.at(row, k) for row in range(rows)], right.at(k))
        target = into.part(first)
        for row, column, total in tile:
            place = target.at(row, column)
            place.store(total + place.load() if accumulate else total)


def pieces(code: Code, total: int, size: int) -> Iterator[tuple[Value | int, int]]:
    """A loop over pieces of `size`, and then the smaller one that is left: where each starts, and its size."""
    whole = total // size * size
    for start in code.range(whole, size):
        yield start, size
    if whole < total:
        yield whole, total - whole

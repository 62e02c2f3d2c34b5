"""Where the pixels of a tile are in an NHWC array, in vector code that needs no branch at the edges."""

import functools
import itertools
import math
from collections.abc import Iterator
from typing import NamedTuple

from fer_jax.kernels.problem import Shape
from fer_jax.kernels.tiles import Span
from fer_jax.kernels.vector import BYTES, Pointer, Value


class Place(NamedTuple):
    """A tile's position."""

    sample: Value
    row: Value
    column: Value


class Grid(NamedTuple):
    """The tiles of a batch."""

    batch: int
    down: int
    across: int
    overrun: bool = False  # whether tiles past the last image are visited too, to fill a block

    def place(self, tile: Value) -> Place:
        return Place(tile // (self.down * self.across), tile // self.across % self.down, tile % self.across)


class Squares:
    """A square of an array for each tile. Pixels outside the array are in a spare buffer, which starts as zeros."""

    def __init__(
        self,
        array: Pointer,
        shape: Shape,
        grid: Grid,
        side: int,
        step: int | None = None,
        padding: tuple[int, int] = (0, 0),
    ) -> None:
        self.code, self.array, self.shape, self.grid = array.code, array, shape, grid
        self.side, self.step, self.padding = side, step or side, padding
        self._runs = [self._group(axis) for axis in (0, 1)]
        _, _, width, channels = shape
        rows, columns = (max(len(run) for run, _ in runs) for runs in self._runs)
        clipped = grid.overrun or any(clipped for runs in self._runs for _, clipped in runs)
        spare = ((rows - 1) * width + columns) * channels * BYTES[array.dtype] if clipped else 0
        self._outside = self.code.zeros(math.ceil(spare / 4)).to(array.dtype)

    def at(self, place: Place) -> "Square":
        batch, height, width, channels = self.shape
        top, left = (index * self.step - pad for index, pad in zip(place[1:], self.padding, strict=True))
        corner = self.array + ((place.sample * height + top) * width + left) * channels
        parts = []
        for (rows, row_inside), (columns, column_inside) in itertools.product(
            self._tests(0, top), self._tests(1, left)
        ):
            tests = [*([place.sample.within(batch)] if self.grid.overrun else []), *row_inside, *column_inside]
            inside = functools.reduce(Value.__and__, tests) if tests else None
            start = corner + (rows[0] * width + columns[0]) * channels
            start = self.code.where(inside, start, self._outside) if inside else start
            pixels = itertools.product(rows, columns)
            offsets = {i * self.side + j: ((i - rows[0]) * width + j - columns[0]) * channels for i, j in pixels}
            parts.append(_Part(start, offsets, inside and self.code.in_every_lane(inside)))
        return Square(parts)

    def span(self, tile: Value, count: int) -> Span:
        """About the rows that `count` tiles cover from this one on."""
        (_, height, width, channels), place = self.shape, self.grid.place(tile)
        rows = math.ceil(count / self.grid.across * height / self.grid.down) + self.side
        return Span.of(
            self.array + (place.sample * height + place.row * self.step) * (width * channels), rows * width * channels
        )

    def _group(self, axis: int) -> list[tuple[list[int], bool]]:
        """Runs of a square's rows or columns that are outside for just the same tiles, and whether they ever are."""

        def outside(line: int) -> list[int]:
            lines = (tile * self.step - self.padding[axis] + line for tile in range(self.grid[1 + axis]))
            return [tile for tile, each in enumerate(lines) if not 0 <= each < self.shape[1 + axis]]

        return [(list(run), bool(tiles)) for tiles, run in itertools.groupby(range(self.side), outside)]

    def _tests(self, axis: int, first: Value) -> Iterator[tuple[list[int], list[Value]]]:
        for run, clipped in self._runs[axis]:
            yield run, [(first + run[0]).within(self.shape[1 + axis])] if clipped else []


class _Part(NamedTuple):
    """A rectangle of pixels that are all inside the array or all outside. One register points to it."""

    start: Pointer
    offsets: dict[int, int]  # by the pixel's number in the square
    inside: Value | None  # or None if it always is


class Square(NamedTuple):
    parts: list[_Part]

    def pixels(self, channel: Value) -> list[Pointer]:
        """Row by row."""
        starts = [(part.start + channel, part.offsets) for part in self.parts]
        pixels = {pixel: start + offset for start, offsets in starts for pixel, offset in offsets.items()}
        return [pixels[pixel] for pixel in sorted(pixels)]

    def zero_outside(self, values: list[Value]) -> list[Value]:
        code = values[0].code
        masks = {pixel: part.inside for part in self.parts for pixel in part.offsets if part.inside}
        return [code.where(masks[i], each, code.constant(0.0)) if i in masks else each for i, each in enumerate(values)]

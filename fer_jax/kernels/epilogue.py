"""A convolution's bias, ReLU, pooling and moments in vector code, a tile at a time, and the way back through them.

Neither the convolution's own output nor its cotangent is ever in memory. The forward pass keeps a bit for each value
instead, its route: whether it passed the ReLU, or who won a comparison in the pooling.
"""

import math
from collections.abc import Callable

from fer_jax.kernels.problem import Backward, Forward, Problem
from fer_jax.kernels.squares import Grid, Place, Squares
from fer_jax.kernels.vector import Code, Pointer, Value, total


class Results:
    """Takes tiles of a convolution's output. Call `finish` after the last."""

    def __init__(self, code: Code, problem: Problem, arrays: Forward, grid: Grid, tile: int) -> None:
        self.code, self.problem, self.arrays, self.tile = code, problem, arrays, tile
        self.squares = _result_squares(problem, arrays.result, grid, tile)
        self.routes = _route_squares(problem, arrays.routes, grid, tile)
        self.sums = [code.zeros(problem.output[3]) for _ in range(2)] if problem.epilogue.moments else []

    def at(self, place: Place) -> Callable[[Value, list[Value]], None]:
        """A function that takes a channel, and the tile's vectors from that channel on."""
        square, routes = self.squares.at(place), self.routes.at(place) if self.routes else None

        def write(channel: Value, values: list[Value]) -> None:
            notes = routes.pixels(channel // self.code.cpu.lanes * self.tile**2)[0] if routes else None
            bias = (self.arrays.bias + channel).load() if self.problem.epilogue.bias else None
            results = []
            for pixel, window in zip(square.pixels(channel), _windows(self.problem, self.tile), strict=True):
                result, masks = self._forward([values[i] for i in window], bias)
                pixel.store(result)
                results.append(result)
                if notes:
                    for i, mask in zip(window, masks, strict=False):
                        (notes + i).store_mask(mask)
            if self.sums:
                results = square.zero_outside(results)
                for sums, terms in zip(self.sums, (results, [each * each for each in results]), strict=True):
                    _add_to(sums + channel, terms)

        return write

    def finish(self) -> None:
        for sums, mean in zip(self.sums, (self.arrays.mean, self.arrays.mean_square), strict=False):
            for channel in self.code.range(self.problem.output[3], self.code.cpu.lanes):
                (mean + channel).store((sums + channel).load() * (1 / math.prod(self.problem.result[:3])))

    def _forward(self, values: list[Value], bias: Value | None) -> tuple[Value, list[Value]]:
        """One pixel of the result from its window, and the routes. A maximum goes first, which saves work."""
        code, epilogue, zero = self.code, self.problem.epilogue, self.code.constant(0.0)
        masks = []
        if epilogue.pool == "max":
            above, below = code.maximum(*values[:2]), code.maximum(*values[2:])
            masks, values = [values[1] > values[0], values[3] > values[2], below > above], [code.maximum(above, below)]
        if bias:
            values = [value + bias for value in values]
        if epilogue.relu:
            masks, values = masks + [value > zero for value in values], [code.maximum(value, zero) for value in values]
        return total(values) * 0.25 if epilogue.pool == "average" else values[0], masks


class Cotangents:
    """Gives tiles of the cotangent of a convolution's output, and sums that of the bias. Read each tile once."""

    def __init__(self, code: Code, problem: Problem, arrays: Backward, grid: Grid, tile: int) -> None:
        self.code, self.problem, self.arrays, self.tile = code, problem, arrays, tile
        self.squares = _result_squares(problem, arrays.of_result, grid, tile)
        self.results = _result_squares(problem, arrays.result, grid, tile) if problem.epilogue.moments else None
        self.routes = _route_squares(problem, arrays.routes, grid, tile)
        self.sources = [each for each in (self.squares, self.results, self.routes) if each]
        for channel in code.range(problem.output[3], code.cpu.lanes):
            (arrays.of_bias + channel).store(code.constant(0.0))

    def at(self, place: Place) -> Callable[[Value], list[Value]]:
        """A function that takes a channel, and returns the tile's vectors from that channel on."""
        square = self.squares.at(place)
        results, routes = (each.at(place) if each else None for each in (self.results, self.routes))
        share = 1 / math.prod(self.problem.result[:3])

        def read(channel: Value) -> list[Value]:
            values = [pixel.load() for pixel in square.pixels(channel)]
            if results:
                offset = (self.arrays.of_mean + channel).load() * share
                slope = (self.arrays.of_mean_square + channel).load() * (2 * share)
                pairs = zip(values, results.pixels(channel), strict=True)
                values = square.zero_outside([value + (pixel.load() * slope + offset) for value, pixel in pairs])
            notes = routes.pixels(channel // self.code.cpu.lanes * self.tile**2)[0] if routes else None
            tile: dict[int, Value] = {}
            of_bias = []
            for value, window in zip(values, _windows(self.problem, self.tile), strict=True):
                biased, spread = self._backward(value, [(notes + i).load_mask() for i in window] if notes else [])
                of_bias += biased
                tile.update(zip(window, spread, strict=True))
            if self.problem.epilogue.bias:
                _add_to(self.arrays.of_bias + channel, of_bias)
            return [tile[i] for i in sorted(tile)]

        return read

    def _backward(self, value: Value, masks: list[Value]) -> tuple[list[Value], list[Value]]:
        """`Results._forward` in reverse: the cotangents where the bias is added, and those of the window."""
        code, epilogue, zero = self.code, self.problem.epilogue, self.code.constant(0.0)
        values = [value * 0.25] * 4 if epilogue.pool == "average" else [value]
        if epilogue.relu:
            values = [code.where(mask, each, zero) for mask, each in zip(masks[-len(values) :], values, strict=True)]
        if epilogue.pool != "max":
            return values, values

        def split(second_won: Value, value: Value) -> list[Value]:
            return [code.where(second_won, zero, value), code.where(second_won, value, zero)]

        above, below = split(masks[2], values[0])
        return values, split(masks[0], above) + split(masks[1], below)


def _windows(problem: Problem, tile: int) -> list[list[int]]:
    """For each pixel of a tile's result, the numbers of the tile's pixels that it comes from."""
    if not problem.epilogue.pool:
        return [[pixel] for pixel in range(tile**2)]
    corners = [row * tile + column for row in range(0, tile, 2) for column in range(0, tile, 2)]
    return [[corner, corner + 1, corner + tile, corner + tile + 1] for corner in corners]


def _result_squares(problem: Problem, array: Pointer, grid: Grid, tile: int) -> Squares:
    return Squares(array.to(problem.dtype), problem.result, grid, tile // 2 if problem.epilogue.pool else tile)


def _route_squares(problem: Problem, array: Pointer, grid: Grid, tile: int) -> Squares | None:
    shape = problem.routes(tile, array.code.cpu.lanes)
    return Squares(array.to("uint16"), shape, grid, 1) if problem.notes_routes else None


def _add_to(sums: Pointer, values: list[Value]) -> None:
    sums.store(sums.load() + total(values))

"""A network's first convolution and its kernel's gradient, as CPU kernels that multiply every tap.

With one or three input channels, Winograd's transforms would cost more than the products that they save. The taps
of a kernel's row are neighbours in an NHWC image, so the products read a padded copy of each image in place.
"""

import math

from fer_jax.kernels.epilogue import Cotangents, Results
from fer_jax.kernels.problem import Backward, Forward, Problem
from fer_jax.kernels.squares import Grid, Place
from fer_jax.kernels.tiles import Matrix, Span, Tile, pieces, tile_shape
from fer_jax.kernels.vector import LINE, Code, Pointer, Value, round_up

TILE = 4  # the side of a tile of outputs. A band is one row of tiles


def tile_side(_: Problem) -> int:
    return TILE


class _Plane:
    """One padded image. In bfloat16, each word pairs its value with the one that is `rows` below and `values` on."""

    def __init__(self, code: Code, problem: Problem, rows: int, values: int) -> None:
        self.code, self.problem = code, problem
        _, height, width, channels = problem.image
        down, across = ((count * TILE - 1) * problem.stride + problem.kernel for count in problem.grid(TILE)[1:])
        self.row = max(across, problem.padding[1] + width) * channels + code.cpu.lanes  # a vector may overhang
        self.size, self.distance = max(down, problem.padding[0] + height) * self.row, rows * self.row + values
        self.padded = code.zeros(self.size + self.distance + code.cpu.lanes)
        self.words = code.scratch(self.size + code.cpu.lanes) if problem.depth == 2 else self.padded

    def fill(self, images: Pointer, sample: Value) -> None:
        code, (_, height, width, channels), (top, left) = self.code, self.problem.image, self.problem.padding
        for row in code.range(height):
            source = images + (sample * height + row) * (width * channels)
            target = self.padded + (row + top) * self.row + left * channels
            for offset, count in pieces(code, width * channels, code.cpu.lanes):
                (target + offset).store((source + offset).load(count))
        if self.problem.depth == 2:
            for offset in code.range(self.size, code.cpu.lanes):
                place = self.padded + offset
                (self.words + offset).store(code.pair(place.load(), (place + self.distance).load()))

    def window(self, row: Value, column: Value | int) -> Pointer:
        """Where the window of this output pixel starts."""
        return self.words + (row * self.row + column * self.problem.image[3]) * self.problem.stride


def convolve_directly(code: Code, problem: Problem, *buffers: Pointer) -> None:
    arrays, grid, lanes, outputs = Forward(*buffers), Grid(*problem.grid(TILE)), code.cpu.lanes, problem.output[3]
    plane, results = _Plane(code, problem, 0, 1), Results(code, problem, arrays, grid, TILE)
    weights, words = _pack(code, problem, arrays.kernel)
    (most, panel), width, step = tile_shape(code.cpu, outputs), grid.across * TILE, problem.stride * problem.image[3]
    band = Matrix(code.scratch(TILE * width * panel), panel)

    for sample in code.range(grid.batch):
        plane.fill(arrays.image, sample)
        for row in code.range(grid.down):
            for left in code.range(outputs, panel):
                for line in code.range(TILE):
                    for first, count in pieces(code, width, most):
                        tile = Tile(code, problem.add_products(code), count, panel)
                        for tap_row in code.range(problem.kernel):
                            window = plane.window(row * TILE + line, first) + tap_row * plane.row
                            for k in range(words) if words <= 4 else code.range(words):
                                taps = [window + k * problem.depth + i * step for i in range(count)]
                                tile.add_outer_product(taps, weights.at(tap_row * words + k, left))
                        target = band.part(line * width + first)
                        for i, j, total in tile:
                            target.at(i, j).store(total)
                for column in code.range(grid.across):
                    place = Place(sample, row, column)
                    write = results.at(place)
                    _prefetch(results.squares.span(_number(grid, place) + grid.across, 0), grid, column)
                    for channel in code.range(panel, lanes):
                        corner = band.part(column * TILE, channel)
                        write(
                            left + channel, [corner.at(i * width + j).load() for i in range(TILE) for j in range(TILE)]
                        )
    results.finish()


def direct_gradients(code: Code, problem: Problem, *buffers: Pointer) -> None:
    """Those of the kernel and the bias. The products sum over a band, and a word of bfloat16 holds two of its rows."""
    arrays, grid, lanes, outputs = Backward(*buffers), Grid(*problem.grid(TILE)), code.cpu.lanes, problem.output[3]
    plane, cotangents = _Plane(code, problem, problem.stride, 0), Cotangents(code, problem, arrays, grid, TILE)
    (most, panel), width, depth = tile_shape(code.cpu, outputs), grid.across * TILE, problem.depth
    run, step = problem.kernel * problem.image[3], problem.stride * problem.image[3]
    taps = problem.kernel * run
    count = math.ceil(taps / math.ceil(taps / most))
    band = Matrix(code.scratch(TILE // depth * width * outputs), outputs)
    sums = Matrix(code.zeros(round_up(taps, count) * outputs), outputs)

    for sample in code.range(grid.batch):
        plane.fill(arrays.image, sample)
        for row in code.range(grid.down):
            for column in code.range(grid.across):
                place = Place(sample, row, column)
                read = cotangents.at(place)
                for source in cotangents.sources:
                    _prefetch(source.span(_number(grid, place) + grid.across, 0), grid, column)
                for channel in code.range(outputs, lanes):
                    values, corner = read(channel), band.part(column * TILE, channel)
                    for i in range(0, TILE, depth):
                        for j in range(TILE):
                            value = values[i * TILE + j]
                            value = code.pair(value, values[(i + 1) * TILE + j]) if depth == 2 else value
                            corner.at(i // depth * width + j).store(value)
            for left in code.range(outputs, panel):
                for first in code.range(taps, count):
                    tile = Tile(code, problem.add_products(code), count, panel)
                    numbers = [(first + i) % taps for i in range(count)]  # those past the last are thrown away
                    offsets = [tap // run * plane.row + tap % run for tap in numbers]
                    for line in code.range(TILE // depth):
                        starts = [plane.window(row * TILE + line * depth, 0) + offset for offset in offsets]
                        for k in code.range(width):
                            tile.add_outer_product(
                                [each + k * step for each in starts], band.at(line * width + k, left)
                            )
                    for i, j, total in tile:
                        target = sums.at(first + i, left + j)
                        target.store(target.load() + total)
    for word in code.range(taps * outputs, lanes):
        (arrays.of_kernel + word).store((sums.start + word).load())


def _pack(code: Code, problem: Problem, kernel: Pointer) -> tuple[Matrix, int]:
    """The kernel as words, and how many of them hold the taps of one of its rows."""
    run, outputs = problem.kernel * problem.image[3], problem.output[3]
    if problem.depth == 1:
        return Matrix(kernel, outputs), run
    words, zeros = math.ceil(run / 2), code.zeros(outputs)
    packed = Matrix(code.scratch(problem.kernel * words * outputs), outputs)
    for row in code.range(problem.kernel):
        for word in code.range(words):
            first = kernel + (row * run + word * 2) * outputs
            second = code.where((word * 2 + 1).within(run), first + outputs, zeros)
            for column in code.range(outputs, code.cpu.lanes):
                packed.at(row * words + word, column).store(
                    code.pair((first + column).load(), (second + column).load())
                )
    return packed, words


def _number(grid: Grid, place: Place) -> Value:
    return (place.sample * grid.down + place.row) * grid.across


def _prefetch(span: Span, grid: Grid, column: Value) -> None:
    share = span.share(column, grid.across)
    for offset in column.code.range(share.size, 4 * LINE):
        (share.start + offset).prefetch()

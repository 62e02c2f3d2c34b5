"""Winograd's convolution and its gradients, as CPU kernels (Lavin and Gray, arXiv:1509.09308).

A tile of outputs is `Aᵀ[(G g Gᵀ) ⊙ (Bᵀ d B)]A` for a kernel g and a patch d. Summed over channels, each point
of the ⊙ is one matrix product, and a 6×6 tile of a 3×3 convolution takes 64 multiplications instead of 324.
Tiles go through transform, product and inverse transform in blocks that stay in a core's cache. The backward pass
is the transpose of those steps, so both gradients share one transform of the cotangent.

The stride is 1, and the input channels fill whole vectors.
"""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence

from fer_jax.kernels.cook_toom import POINTS, apply, transforms, transposed
from fer_jax.kernels.epilogue import Cotangents, Results
from fer_jax.kernels.problem import Backward, Forward, Problem
from fer_jax.kernels.squares import Grid, Squares
from fer_jax.kernels.tiles import Matrix, Span, multiply_panel, tile_shape
from fer_jax.kernels.vector import Code, Pointer, Value, round_up, spread

# The largest side of a patch. A larger one saves multiplications, but rounds more and has more weights to transform.
# So only training in float32 takes one: bfloat16 has too few digits, and a prediction often has too few tiles.
PATCH, TRAINING_PATCH = 6, max(POINTS)
MAX_KERNEL = PATCH - 1

BLOCK_WORDS = 64 * 1024  # of transformed tiles at a time: well inside a second-level cache
# A block has at least this many tiles, so that reading the weights again for each costs little. It takes more if
# the weights are too large to stay in the cache. Then a few tiles make one block, and they are never stored whole.
LEAST_TILES, LEAST_TILES_IF_LARGE, TILES_OF_ONE_BLOCK = 24, 48, 150
# Operands of more words than this do not stay in the cache, so each point's product prefetches those of the next.
CACHED_WORDS, CACHED_GRADIENT_WORDS = 160 * 1024, 120 * 1024


def tile_side(problem: Problem) -> int:
    """The side of an output tile that needs the fewest multiplications."""
    sides = list(range(1, PATCH - problem.kernel + 2))
    if problem.dtype == "float32" and (problem.image_gradient or problem.kernel_gradient):
        larger = range(len(sides) + 1, TRAINING_PATCH - problem.kernel + 2)
        sides += [side for side in larger if side % 2 == 0 or not problem.epilogue.pool]
    return min(sides, key=lambda side: math.prod(problem.grid(side)) * (side + problem.kernel - 1) ** 2)


class _Plan:
    """The tiles of a problem, and their division into blocks."""

    def __init__(self, code: Code, problem: Problem, backward: bool) -> None:
        self.code, self.problem, self.tile = code, problem, tile_side(problem)
        code.strength_reduction = problem.kernel == 1  # with transforms it doubles LLVM's time, and gains nothing
        self.patch = self.tile + problem.kernel - 1
        self.points, self.matrices = self.patch**2, transforms(self.tile, problem.kernel)
        self.inputs, self.outputs = inputs, outputs = problem.image[3], problem.output[3]
        self.tiles = math.prod(problem.grid(self.tile))
        rows, panel = tile_shape(code.cpu, inputs if backward else outputs)
        words = self.points * ((inputs + outputs * backward) // problem.depth + panel)
        large = self.points * inputs * outputs > 2 * BLOCK_WORDS
        least = LEAST_TILES_IF_LARGE if large else LEAST_TILES
        count = math.ceil(self.tiles / max(least, BLOCK_WORDS // words))
        if large and self.tiles <= TILES_OF_ONE_BLOCK:
            count = 1
        self.block = round_up(math.ceil(self.tiles / count), 2 if count == 1 else math.lcm(2, rows))
        self.single = self.block >= self.tiles
        self.grid = Grid(*problem.grid(self.tile), overrun=self.tiles % self.block > 0)

    def patches(self, image: Pointer) -> Squares:
        problem = self.problem
        return Squares(image.to(problem.image_dtype), problem.image, self.grid, self.patch, self.tile, problem.padding)

    def spans(self, arrays: Iterable[Squares], first: Value) -> list[Span]:
        return [each.span(first, self.block) for each in arrays]


class _Stack:
    """A matrix of words for each point."""

    def __init__(self, plan: _Plan, rows: int, columns: int, copies: int = 1) -> None:
        self.code, self.depth, self.columns = plan.code, plan.problem.depth, columns
        self.size, self.stride = rows * columns, spread(rows * columns)
        self.points, self.words = plan.points, copies * plan.points * self.stride
        self.start = plan.code.scratch(self.words)

    def __getitem__(self, point: Value | int) -> Matrix:
        return Matrix(self.start + point * self.stride, self.columns)

    def span(self, point: Value) -> Span:
        return Span.of(self[point].start, self.size)

    def write(self, row: Value, column: Value, values: Iterable[Value], dtype: str) -> None:
        """A vector for each point. In bfloat16, a word holds two neighbouring columns."""
        start = self[0].at(row).to(dtype) + column
        for point, value in enumerate(values):
            (start + point * self.stride * self.depth).store(value)

    def write_paired(self, row: Value, column: Value, values: Iterable[Value], copy: Value | int = 0) -> None:
        """The same, but a word of bfloat16 holds two neighbouring rows. They must be written in their order."""
        start = self[copy * self.points].at(row // self.depth, column)
        for point, value in enumerate(values):
            place = start + point * self.stride
            place.push(value) if self.depth == 2 else place.store(value)

    def reader(self, row: Value, column: Value, copy: Value | int = 0) -> Callable[[int], Value]:
        start = self[copy * self.points].at(row, column)
        return lambda point: (start + point * self.stride).load()


def _reader(places: Sequence[Pointer]) -> Callable[[int], Value]:
    return lambda i: places[i].load()


class _Layer:
    """Multiplies blocks of transformed tiles by the transformed kernel or, `turned`, by its transpose."""

    def __init__(self, plan: _Plan, kernel: Pointer, turned: bool) -> None:
        code, self.plan, self.kernel = plan.code, plan, kernel
        inputs, self.outputs = (plan.outputs, plan.inputs) if turned else (plan.inputs, plan.outputs)
        self.inner, (_, self.panel) = inputs // plan.problem.depth, tile_shape(code.cpu, self.outputs)
        self.tiles, self.sums = _Stack(plan, plan.block, self.inner), _Stack(plan, plan.block, self.panel)
        # If one block holds all tiles, each panel of weights is needed once, and is made just before.
        self.weights = _Stack(plan, self.inner, self.panel, 1 if plan.single else self.outputs // self.panel)
        self.prepare = self._transform_turned if turned else self._transform
        if not plan.single:
            for panel in code.range(self.outputs // self.panel):
                self.prepare(panel * self.panel, panel)

    def panels(self, ahead: Sequence[Span]) -> Iterator[Value]:
        """Fills `sums` for one panel of channels after another, and yields where each starts."""
        plan, code, count = self.plan, self.plan.code, self.outputs // self.panel
        for panel in code.range(count):
            if plan.single:
                self.prepare(panel * self.panel, 0)
            for point in code.range(plan.points):
                turn = panel * plan.points + point
                own = point if plan.single else turn
                spans = [each.share(turn, count * plan.points) for each in ahead]
                stacks = {self.weights: own, self.tiles: point, self.sums: point}
                if sum(each.words for each in stacks) > CACHED_WORDS:
                    spans += [each.span(index + 1) for each, index in stacks.items()]
                operands = self.tiles[point], self.weights[own], self.sums[point]
                shape = plan.block, self.inner, self.panel
                multiply_panel(code, plan.problem.add_products(code), *operands, shape, ahead=spans)
            yield panel * self.panel

    def _transform(self, left: Value, copy: Value | int) -> None:
        plan, code = self.plan, self.plan.code
        for channel in code.range(plan.inputs):
            for column in code.range(self.panel, code.cpu.lanes):
                first = self.kernel + (channel * plan.outputs + left + column)
                taps = [first + tap * plan.inputs * plan.outputs for tap in range(plan.problem.kernel**2)]
                for tap in taps:
                    (tap + 4 * plan.outputs).prefetch()
                self.weights.write_paired(channel, column, apply(plan.matrices.kernel, _reader(taps)), copy)

    def _transform_turned(self, left: Value, copy: Value | int) -> None:
        plan, code, lanes, count = self.plan, self.plan.code, self.plan.code.cpu.lanes, self.plan.problem.kernel**2
        turned = code.scratch(count * lanes * lanes)  # [tap, output, input]
        for column in code.range(self.panel, lanes):
            for first in code.range(plan.outputs, lanes):
                for tap in code.range(count):
                    rows = self.kernel + (tap * plan.inputs + left + column) * plan.outputs
                    for i in range(lanes):
                        (rows + first * lanes + lanes * (plan.outputs + i)).prefetch()
                    square = [(rows + first + i * plan.outputs).load() for i in range(lanes)]
                    for i, vector in enumerate(code.transpose(square)):
                        (turned + tap * lanes**2 + i * lanes).store(vector)
                for output in code.range(lanes):
                    taps = [turned + output * lanes + tap * lanes**2 for tap in range(count)]
                    self.weights.write_paired(first + output, column, apply(plan.matrices.kernel, _reader(taps)), copy)


def convolve(code: Code, problem: Problem, *buffers: Pointer) -> None:
    arrays, plan, lanes = Forward(*buffers), _Plan(code, problem, backward=False), code.cpu.lanes
    patches, results = plan.patches(arrays.image), Results(code, problem, arrays, plan.grid, plan.tile)
    layer = _Layer(plan, arrays.kernel, turned=False)
    for first in code.range(plan.tiles, plan.block):
        for tile in code.range(plan.block):
            patch = patches.at(plan.grid.place(first + tile))
            for channel in code.range(plan.inputs, lanes):
                layer.tiles.write(
                    tile, channel, apply(plan.matrices.patch, _reader(patch.pixels(channel))), problem.dtype
                )

        ahead = plan.spans(filter(None, [results.squares, results.routes]), first)
        for left in layer.panels(ahead + plan.spans([] if plan.single else [patches], first + plan.block)):
            for tile in code.range(plan.block):
                write = results.at(plan.grid.place(first + tile))
                for column in code.range(layer.panel, lanes):
                    write(left + column, list(apply(transposed(plan.matrices.tile), layer.sums.reader(tile, column))))
    results.finish()


def gradients(code: Code, problem: Problem, *buffers: Pointer) -> None:
    arrays, plan, lanes = Backward(*buffers), _Plan(code, problem, backward=True), code.cpu.lanes
    cotangents = Cotangents(code, problem, arrays, plan.grid, plan.tile)
    of_image = _ImageGradient(plan, arrays) if problem.image_gradient else None
    of_kernel = _KernelGradient(plan, arrays) if problem.kernel_gradient else None
    tiles = of_image.layer.tiles if of_image else _Stack(plan, plan.block, plan.outputs // problem.depth)
    for first in code.range(plan.tiles, plan.block):
        for tile in code.range(plan.block):
            read = cotangents.at(plan.grid.place(first + tile))
            for channel in code.range(plan.outputs, lanes):
                tiles.write(tile, channel, apply(plan.matrices.tile, read(channel).__getitem__), problem.dtype)
        ahead = [] if plan.single else plan.spans(cotangents.sources, first + plan.block)
        if of_kernel:
            of_kernel.add(first, tiles, [] if of_image else ahead)
        if of_image:
            of_image.add(first, ahead)
    if of_kernel and not plan.single:
        for panel in code.range(plan.outputs // of_kernel.panel):
            of_kernel.finish(panel * of_kernel.panel, panel)


class _ImageGradient:
    """Each tile gives the gradient of its patch. Where patches overlap, a later one adds to the earlier."""

    def __init__(self, plan: _Plan, arrays: Backward) -> None:
        self.plan, self.patches = plan, plan.patches(arrays.of_image)
        self.layer, code = _Layer(plan, arrays.kernel, turned=True), plan.code
        # The first rows and columns are added to with no patch before them.
        batch, height, width, channels = plan.problem.image
        rows, columns = (plan.problem.kernel - 1 - pad for pad in plan.problem.padding)
        for sample in code.range(batch):
            for count, length in (min(rows, height), width), (height, min(columns, width)):
                for row in code.range(count):
                    start = self.patches.array + (sample * height + row) * (width * channels)
                    for offset in code.range(length * channels, code.cpu.lanes):
                        (start + offset).store(code.constant(0.0))

    def add(self, first: Value, ahead: list[Span]) -> None:
        plan, code, layer = self.plan, self.plan.code, self.layer
        for left in layer.panels(ahead + plan.spans([self.patches], first)):
            for tile in code.range(plan.block):
                patch = self.patches.at(plan.grid.place(first + tile))
                for column in code.range(layer.panel, code.cpu.lanes):
                    values = apply(transposed(plan.matrices.patch), layer.sums.reader(tile, column))
                    for i, (pixel, value) in enumerate(zip(patch.pixels(left + column), values, strict=True)):
                        overlaps = min(divmod(i, plan.patch)) < plan.problem.kernel - 1
                        pixel.store(value + pixel.load() if overlaps else value)


class _KernelGradient:
    """Its products sum over the tiles, and only the total is transformed back."""

    def __init__(self, plan: _Plan, arrays: Backward) -> None:
        code, self.plan, self.gradient = plan.code, plan, arrays.of_kernel
        self.patches, self.inner = plan.patches(arrays.image), plan.block // plan.problem.depth
        _, self.panel = tile_shape(code.cpu, plan.outputs)
        self.tiles = _Stack(plan, self.inner, spread(plan.inputs))
        self.sums = _Stack(plan, plan.inputs, self.panel, 1 if plan.single else plan.outputs // self.panel)
        if not plan.single:
            for word in code.range(self.sums.words, code.cpu.lanes):
                (self.sums.start + word).store(code.constant(0.0))

    def add(self, first: Value, cotangents: _Stack, ahead: list[Span]) -> None:
        plan, code, count = self.plan, self.plan.code, self.plan.outputs // self.panel
        for tile in code.range(plan.block):
            patch = self.patches.at(plan.grid.place(first + tile))
            for channel in code.range(plan.inputs, code.cpu.lanes):
                self.tiles.write_paired(tile, channel, apply(plan.matrices.patch, _reader(patch.pixels(channel))))

        ahead = ahead + plan.spans([] if plan.single else [self.patches], first + plan.block)
        large = self.sums.words + self.tiles.words + cotangents.words > CACHED_GRADIENT_WORDS
        for panel in code.range(count):
            for point in code.range(plan.points):
                turn = panel * plan.points + point
                own = point if plan.single else turn
                spans = [each.share(turn, count * plan.points) for each in ahead]
                spans += [self.sums.span(own + 1), self.tiles.span(point + 1)] if large else []
                right = self._pack(cotangents, point, panel * self.panel, large)
                operands = self.tiles[point].transposed(), right, self.sums[own]
                shape, add = (plan.inputs, self.inner, self.panel), plan.problem.add_products(code)
                multiply_panel(code, add, *operands, shape, accumulate=not plan.single, ahead=spans)
            if plan.single:
                self.finish(panel * self.panel, 0)

    def finish(self, left: Value, copy: Value | int) -> None:
        plan, code = self.plan, self.plan.code
        for channel in code.range(plan.inputs):
            for column in code.range(self.panel, code.cpu.lanes):
                first = self.gradient + (channel * plan.outputs + left + column)
                for tap, value in enumerate(
                    apply(transposed(plan.matrices.kernel), self.sums.reader(channel, column, copy))
                ):
                    place = first + tap * plan.inputs * plan.outputs
                    (place + 4 * plan.outputs).prefetch()
                    place.store(value)

    def _pack(self, cotangents: _Stack, point: Value, left: Value, prefetch: bool) -> Matrix:
        """A panel of one point's cotangents, in which a word of bfloat16 holds two tiles."""
        code, problem = self.plan.code, self.plan.problem
        packed = Matrix(code.scratch(self.inner * self.panel), self.panel)
        for word in code.range(self.inner):
            rows = [
                cotangents[point].at(word * problem.depth + i).to(problem.dtype) + left for i in range(problem.depth)
            ]
            for column in range(0, self.panel, code.cpu.lanes):
                places = [row + column for row in rows]
                for place in places if prefetch and column % (16 * problem.depth) == 0 else []:
                    (place + cotangents.stride * problem.depth).prefetch()
                vector = (
                    code.interleave(*(each.halves() for each in places)) if problem.depth == 2 else places[0].load()
                )
                packed.at(word, column).store(vector)
        return packed

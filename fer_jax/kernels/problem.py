"""What a convolution's CPU kernels are generated for, and the arrays that they take."""

import math
from dataclasses import dataclass
from typing import NamedTuple

from fer_jax.kernels.tiles import AddProducts
from fer_jax.kernels.vector import Code, Pointer

Shape = tuple[int, ...]


@dataclass(frozen=True)
class Epilogue:
    """What follows a convolution, in this order, and is done while its result is still in the registers."""

    bias: bool = False
    relu: bool = False
    pool: str | None = None  # "max" or "average", over squares of 2×2
    moments: bool = False  # whether each channel's mean and mean square are results too

    @property
    def routed(self) -> bool:
        """Whether the gradient reaches only some pixels, which the forward pass has to note."""
        return self.relu or self.pool == "max"


@dataclass(frozen=True)
class Problem:
    """A convolution with a square kernel, whose output channels fill whole vectors."""

    image: Shape  # batch, height, width, channels
    output: Shape  # before any pooling
    kernel: int
    stride: int
    padding: tuple[int, int]  # above and to the left
    image_dtype: str  # and that of its gradient
    dtype: str  # of the products' operands, the result and its cotangent
    epilogue: Epilogue
    image_gradient: bool = False
    kernel_gradient: bool = False  # and that of the bias

    @property
    def depth(self) -> int:
        """Values in a word of the products' operands."""
        return 2 if self.dtype == "bfloat16" else 1

    @property
    def result(self) -> Shape:
        batch, height, width, channels = self.output
        return (batch, height // 2, width // 2, channels) if self.epilogue.pool else self.output

    @property
    def notes_routes(self) -> bool:
        return self.epilogue.routed and (self.image_gradient or self.kernel_gradient)

    def grid(self, tile: int) -> tuple[int, int, int]:
        """The images, and the square tiles of output down and across each."""
        batch, height, width, _ = self.output
        return batch, math.ceil(height / tile), math.ceil(width / tile)

    def routes(self, tile: int, lanes: int) -> Shape:
        """The shape of the uint16 masks that lead the gradient back: one for each vector of each tile."""
        return (*self.grid(tile), self.output[3] // lanes * tile**2) if self.notes_routes else (0,)

    def add_products(self, code: Code) -> AddProducts:
        return code.add_pair_products if self.depth == 2 else lambda total, word, vector: total + word * vector


class Forward(NamedTuple):
    """The forward kernel's inputs, and its outputs from `result` on. It leaves alone those that it has no use for."""

    image: Pointer
    kernel: Pointer
    bias: Pointer
    result: Pointer
    mean: Pointer
    mean_square: Pointer
    routes: Pointer


class Backward(NamedTuple):
    """The same for the backward kernel, whose outputs start at `of_image`."""

    image: Pointer
    kernel: Pointer
    result: Pointer
    routes: Pointer
    of_result: Pointer
    of_mean: Pointer
    of_mean_square: Pointer
    of_image: Pointer
    of_kernel: Pointer
    of_bias: Pointer

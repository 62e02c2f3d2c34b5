"""Max pooling."""

import functools
import math
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from fer_jax import kernels
from fer_jax.errors import InputError
from fer_jax.kernels import choice, custom_call, storage, vector
from fer_jax.kernels.vector import Code, Pointer, Value

Shape = tuple[int, ...]

MAX_WINDOW = 7  # pixels a side: the CPU kernel's code grows with the window


def max_pool(x: Array, size: int = 2, stride: int = 2, padding: tuple[int, int] = (0, 0)) -> Array:
    """Pools NHWC images. Of equal values, the first takes the gradient."""
    if x.ndim != 4 or min(x.shape[1:3]) < size or not 0 <= min(padding) <= max(padding) < size:
        raise InputError(f"no {size}×{size} pooling with a padding of {padding} fits images of shape {x.shape} (NHWC)")
    if kernels.tuned() and size <= MAX_WINDOW and x.shape[3] % vector.processor().lanes == 0:
        return _pool(storage.held(x), (size, stride, padding))
    if (size, stride, padding) == (2, 2, (0, 0)) and not choice.turned_off():
        return _halve(x[:, : x.shape[1] // 2 * 2, : x.shape[2] // 2 * 2])
    pads = (0, 0), padding, padding, (0, 0)
    return jax.lax.reduce_window(x, -jnp.inf, jax.lax.max, (1, size, size, 1), (1, stride, stride, 1), pads)


def average_pool(x: Array, size: int) -> Array:
    """The mean of each square of NHWC images. Rows and columns that fill no square are left out."""
    batch, height, width, channels = x.shape
    down, across = height // size, width // size
    return x[:, : down * size, : across * size].reshape(batch, down, size, across, size, channels).mean((2, 4))


@jax.custom_vjp
def _halve(x: Array) -> Array:
    """Remembers each square's winner in a byte. XLA's own gradient reads the input again, and scatters."""
    return functools.reduce(jnp.maximum, _corners(x))


def _corners(x: Array) -> list[Array]:
    batch, height, width, channels = x.shape
    squares = x.reshape(batch, height // 2, 2, width // 2, 2, channels)
    return [squares[:, :, row, :, column] for row in (0, 1) for column in (0, 1)]


def _halve_forward(x: Array) -> tuple[Array, Array]:
    corners = _corners(x)
    top, winner = functools.reduce(jnp.maximum, corners), jnp.int8(3)
    for place in (2, 1, 0):
        winner = jnp.where(corners[place] == top, place, winner)
    return jax.lax.optimization_barrier((top, winner))


def _halve_backward(winner: Array, cotangent: Array) -> tuple[Array]:
    batch, height, width, channels = cotangent.shape
    places = jnp.arange(4, dtype=jnp.int8).reshape(2, 1, 2, 1)
    squares = jnp.where(winner[:, :, None, :, None] == places, cotangent[:, :, None, :, None], 0)
    return (squares.reshape(batch, 2 * height, 2 * width, channels),)


_halve.defvjp(_halve_forward, _halve_backward)


Window = tuple[int, int, tuple[int, int]]  # size, stride, and padding before and after


def _pooled(shape: Shape, window: Window) -> Shape:
    (batch, height, width, channels), (size, stride, padding) = shape, window
    return batch, *((side + sum(padding) - size) // stride + 1 for side in (height, width)), channels


@functools.partial(jax.custom_vjp, nondiff_argnums=(1,))
def _pool(x: Array, window: Window) -> Array:
    pooled = jax.ShapeDtypeStruct(_pooled(x.shape, window), x.dtype)
    return custom_call.call(pool, (x.shape, window, x.dtype.name), [x], [pooled])[0]


def _backward(window: Window, x: Array, cotangent: Array) -> Any:
    back = jax.ShapeDtypeStruct(x.shape, x.dtype)
    return tuple(custom_call.call(unpool, (x.shape, window, x.dtype.name), [x, cotangent], [back]))


_pool.defvjp(lambda x, window: (_pool(x, window), x), _backward)


def pool(code: Code, spec: tuple[Shape, Window, str], *arrays: Pointer) -> None:
    shape, window, dtype = spec
    x, out = (array.to(dtype) for array in arrays)
    for sample in code.range(shape[0]):
        for output, inputs in _windows(code, shape, window, sample):
            (out + output).store(functools.reduce(code.maximum, [(x + place).stream() for place in inputs]))


def unpool(code: Code, spec: tuple[Shape, Window, str], *arrays: Pointer) -> None:
    shape, window, dtype = spec
    (x, cotangent, back), size = (array.to(dtype) for array in arrays), math.prod(shape[1:])
    sums = code.zeros(size)  # of one image
    for sample in code.range(shape[0]):
        for output, inputs in _windows(code, shape, window, sample):
            values = [(x + place).stream() for place in inputs]
            top, unclaimed = functools.reduce(code.maximum, values), (cotangent + output).load()
            for place, value in zip(inputs, values, strict=True):
                share, total = code.where(top > value, code.constant(0.0), unclaimed), sums + (place - sample * size)
                total.store(total.load() + share)
                unclaimed = unclaimed - share
        for place in code.range(size, code.cpu.lanes):
            (back + sample * size + place).store((sums + place).load())
            (sums + place).store(code.constant(0.0))


def _windows(code: Code, shape: Shape, window: Window, sample: Value) -> Any:
    """Loops over one image's output vectors: where each goes, and where its window's vectors are."""
    (_, height, width, channels), (size, stride, (before, _)) = shape, window
    _, down, across, _ = _pooled(shape, window)

    def lines(index: Value, length: int) -> list[Value]:
        """A line outside the image is replaced by one inside the same window, which changes no maximum."""
        first = index * stride - before
        return [code.where((first + i).within(length), first + i, first + before) for i in range(size)]

    for row in code.range(down):
        for column in code.range(across):
            pixels = [(sample * height + i) * width + j for i in lines(row, height) for j in lines(column, width)]
            for channel in code.range(channels, code.cpu.lanes):
                output = ((sample * down + row) * across + column) * channels + channel
                yield output, [pixel * channels + channel for pixel in pixels]

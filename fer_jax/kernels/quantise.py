"""Quantisation to int8 that needs no calibration data, in plain JAX and in vector code.

Each token and each output channel has its own scale. That is not enough for transformers, in which a few channels
are far larger than the rest. So both operands are first rotated by one Hadamard matrix, as in QuaRot
(Ashkboos et al., arXiv:2404.00456). That leaves their product as it is, and spreads an outlier over many channels.
"""

import math
from collections.abc import Sequence

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from fer_jax.kernels.vector import Code, Pointer, Value

LEVELS = 127  # on each side of zero
OFFSET = 128  # added to the activations, since the instruction takes one operand without sign
_GROUP = 256  # channels that are rotated together, at most
_TINY = 1e-20  # the least peak, so that zeros can be divided by theirs


def group(channels: int) -> int:
    """How many neighbouring channels are rotated together."""
    return math.gcd(channels, _GROUP)


def signs(channels: int) -> list[float]:
    """The Rudin–Shapiro sequence. Without these, the rotation would gather the channels' mean into one outlier."""
    return [(-1.0) ** (i & i >> 1).bit_count() for i in range(group(channels))]


def product(x: Array, kernel: Array) -> Array:
    """`x @ kernel` in quantised arithmetic, in plain JAX."""
    (left, left_scale), (right, right_scale) = _quantise(x), _quantise(kernel.T)
    total = lax.dot_general(left, right.T, (((x.ndim - 1,), (0,)), ((), ())), preferred_element_type=jnp.int32)
    return total.astype(jnp.float32) * left_scale * (right_scale[:, 0] / group(len(kernel)))


def _quantise(x: Array) -> tuple[Array, Array]:
    """Rotates the last axis, and gives it as int8 and a scale."""
    size = group(x.shape[-1])
    hadamard = np.array([[(-1.0) ** (i & j).bit_count() for j in range(size)] for i in range(size)])
    rotation = (np.array(signs(size))[:, None] * hadamard).astype(np.float32)
    x = jnp.matmul(x.reshape(-1, size), rotation, precision="highest").reshape(x.shape)
    peak = jnp.maximum(jnp.abs(x).max(-1, keepdims=True), _TINY)
    # XLA's maximum may skip a NaN, which would then round to a number. One of each group tells, after the rotation.
    peak += 0 * x[..., ::size].sum(-1, keepdims=True)
    return jnp.round(x * (LEVELS / peak)).astype(jnp.int8), peak / LEVELS


def quantise_row(code: Code, channels: int, source: Pointer, rotated: Pointer, target: Pointer) -> Value:
    """Writes one token as bytes with `OFFSET`, and returns its scale. `rotated` is working memory for a token."""
    lanes, size = code.cpu.lanes, group(channels)
    offsets, flips = range(0, size, lanes), signs(channels)
    peak = Peak(code)
    for start in code.range(channels, size):
        values = butterflies([(source + start + i).stream() * code.constant(flips[i : i + lanes]) for i in offsets])
        for bit in range(lanes.bit_length() - 1):
            sign = code.constant([(-1.0) ** (lane >> bit & 1) for lane in range(lanes)])
            values = [value * sign + code.swap(value, 1 << bit) for value in values]
        for i, value in zip(offsets, values, strict=True):
            (rotated + start + i).store(value)
        peak.include(values)
    largest = peak.of_all_lanes()
    factor = code.constant(LEVELS) / largest
    for start in code.range(channels, size):
        for i in offsets:
            (target + start // 4 + i // 4).store(code.to_bytes((rotated + start + i).load() * factor + OFFSET))
    return largest * (1 / LEVELS)


def butterflies(values: Sequence[Value]) -> list[Value]:
    """The fast Walsh–Hadamard transform of a power of two of vectors, lane by lane."""
    if len(values) == 1:
        return list(values)
    half = len(values) // 2
    pairs = list(zip(butterflies(values[:half]), butterflies(values[half:]), strict=True))
    return [a + b for a, b in pairs] + [a - b for a, b in pairs]


class Peak:
    """The largest magnitude among rotated vectors, or NaN if any is not finite."""

    def __init__(self, code: Code) -> None:
        self.code = code
        self.largest, self.poison = code.variable(code.constant(_TINY)), code.variable(code.constant(0.0))

    def include(self, values: Sequence[Value]) -> None:
        """Takes the outputs of one transform. A NaN has reached them all, so one is enough to look at."""
        self.poison.store(self.poison.load() + values[0] * 0.0)
        sizes = [self.code.absolute(value) for value in values]
        while len(sizes) > 1:
            sizes = [self.code.maximum(a, b) for a, b in zip(sizes[::2], sizes[1::2], strict=True)]
        self.largest.store(self.code.maximum(sizes[0], self.largest.load()))

    def of_each_lane(self) -> Value:
        return self.largest.load() + self.poison.load()

    def of_all_lanes(self) -> Value:
        return self.code.reduce(self.largest.load(), self.code.maximum) + self.code.reduce(self.poison.load())

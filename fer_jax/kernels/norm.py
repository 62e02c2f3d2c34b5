"""The two passes of batch normalisation: each channel's moments, then scale, shift and activation in one."""

import functools
import math
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from fer_jax import kernels
from fer_jax.errors import InputError
from fer_jax.kernels import activations, custom_call, storage, vector
from fer_jax.kernels.vector import AHEAD, Code, Pointer, Value
from fer_jax.runtime import devices


def moments(x: Array) -> Array:
    """The mean and the mean square of each channel, stacked, in float32."""
    if _fits(x):
        return _moments(storage.held(x))
    return _plain_moments(x)


def scale_and_activate(
    x: Array,
    scale: Array,
    shift: Array,
    activation: str | None,
    before: Array | None = None,
    after: Array | None = None,
) -> Array:
    """`activation(x * scale + shift + before) + after`, with a scale and a shift for each channel.

    `before` and `after` are the shortcuts of residual blocks. Each has the shape of `x`, or is None.
    """
    if activation not in activations.FUNCTIONS:
        raise InputError(f"the activation must be one of {list(activations.FUNCTIONS)}, not {activation!r}")
    if not scale.shape == shift.shape == x.shape[-1:]:
        raise InputError(f"a scale of shape {scale.shape} and a shift of shape {shift.shape} do not fit {x.shape}")
    if any(each is not None and each.shape != x.shape for each in (before, after)):
        raise InputError(f"a shortcut does not have the shape of its block's output, {x.shape}")
    if not _fits(x):
        if before is None:
            y = _plain_activate(x, scale, shift, activation)
        else:
            y = activations.FUNCTIONS[activation](_plain_activate(x, scale, shift, None) + before)
        return y if after is None else y + after
    shortcuts = [each for each in (before, after) if each is not None]
    dtype = storage.held_as(jnp.result_type(x, *shortcuts))
    spec = _Activation(x.shape, dtype, activation, before is not None, after is not None)
    maps = [jnp.asarray(each, dtype) for each in (x, *shortcuts)]
    return _activate(spec, *storage.alike(jnp.asarray(scale, jnp.float32), jnp.asarray(shift, jnp.float32), *maps))


# The backward pass computes these two again from `x`. Otherwise XLA keeps float32 copies of it in memory.
@jax.checkpoint
def _plain_moments(x: Array) -> Array:
    x = x.astype(jnp.float32).reshape(-1, x.shape[-1])
    return jnp.stack([x.mean(0), (x * x).mean(0)])


@functools.partial(jax.checkpoint, static_argnums=3)
def _plain_activate(x: Array, scale: Array, shift: Array, activation: str | None) -> Array:
    return activations.FUNCTIONS[activation](x * scale + shift).astype(x.dtype)


def _fits(x: Array) -> bool:
    return kernels.tuned() and x.size > 0 and x.shape[-1] % vector.processor().lanes == 0


@jax.custom_vjp
def _moments(x: Array) -> Array:
    return custom_call.call(sum_powers, (x.shape, x.dtype.name), [x], [(2, x.shape[-1])])[0] * (x.shape[-1] / x.size)


def _moments_backward(x: Array, cotangent: Array) -> tuple[Array]:
    cotangent = cotangent * (x.shape[-1] / x.size)
    return ((cotangent[0] + 2 * cotangent[1] * x).astype(x.dtype),)


_moments.defvjp(lambda x: (_moments(x), x), _moments_backward)


class _Activation(NamedTuple):
    shape: tuple[int, ...]
    dtype: str
    name: str | None
    before: bool  # whether a shortcut is added before the activation
    after: bool

    def value_and_slope(self, code: Code, z: Value) -> tuple[Value, Value]:
        function = activations.rough_value_and_slope if self.dtype == "bfloat16" else activations.value_and_slope
        return function(code, self.name, z)


@functools.partial(jax.custom_vjp, nondiff_argnums=(0,))
def _activate(spec: _Activation, *arrays: Array) -> Array:
    """`arrays` are the scale, the shift, x and any shortcuts."""
    return custom_call.call(activate, spec, arrays, [jax.ShapeDtypeStruct(spec.shape, spec.dtype)])[0]


def _activate_backward(spec: _Activation, saved: tuple[Array, ...], cotangent: Array) -> tuple[Array, ...]:
    maps = [jax.ShapeDtypeStruct(spec.shape, spec.dtype)] * (1 + spec.before)
    gradients = custom_call.call(activate_gradients, spec, [*saved, cotangent], [spec.shape[-1:]] * 2 + maps)
    return *gradients, *[cotangent] * spec.after


_activate.defvjp(lambda spec, *arrays: (_activate(spec, *arrays), arrays[: 3 + spec.before]), _activate_backward)


def sum_powers(code: Code, spec: tuple[tuple[int, ...], str], x: Pointer, sums: Pointer) -> None:
    shape, dtype = spec
    for place, _, add in _summing(code, shape, [sums, sums + shape[-1]]):
        value = (x.to(dtype) + place).stream()
        add(value, value * value)


def activate(code: Code, spec: _Activation, scale: Pointer, shift: Pointer, *buffers: Pointer) -> None:
    x, *shortcuts, out = (buffer.to(spec.dtype) for buffer in buffers)
    channels, run = spec.shape[-1], _run(spec.shape)
    for start in code.range(math.prod(spec.shape), run):
        for channel in code.range(channels, code.cpu.lanes):
            factor, offset = (scale + channel).load(), (shift + channel).load()
            for pixel in code.range(run, channels):
                place = start + channel + pixel
                z = (x + place).stream() * factor + offset
                value, _ = spec.value_and_slope(code, z + (shortcuts[0] + place).stream() if spec.before else z)
                (out + place + AHEAD).prefetch()
                (out + place).store(value + (shortcuts[-1] + place).stream() if spec.after else value)


def activate_gradients(code: Code, spec: _Activation, scale: Pointer, shift: Pointer, *buffers: Pointer) -> None:
    """`buffers` are x, any shortcut before the activation and the cotangent, then the gradients of all but the last."""
    count = 2 + spec.before
    x, *shortcut, cotangent = (buffer.to(spec.dtype) for buffer in buffers[:count])
    maps = [buffer.to(spec.dtype) for buffer in buffers[count + 2 :]]
    for place, channel, add in _summing(code, spec.shape, buffers[count : count + 2]):
        value, factor = (x + place).stream(), (scale + channel).load()
        z = value * factor + (shift + channel).load()
        _, slope = spec.value_and_slope(code, z + (shortcut[0] + place).stream() if shortcut else z)
        inner = (cotangent + place).stream() * slope
        for array, gradient in zip(maps, (inner * factor, inner), strict=False):
            (array + place + AHEAD).prefetch()
            (array + place).store(gradient)
        add(inner * value, inner)


def _summing(code: Code, shape: tuple[int, ...], sums: Sequence[Pointer]) -> Iterator[tuple[Value, Value, Any]]:
    """Loops over an array's vectors: the place, the channel, and a function that adds to that channel's two sums.

    A run of pixels is summed in registers first, which is faster and rounds less.
    """
    channels, row = shape[-1], _run(shape)
    for channel in code.range(channels, code.cpu.lanes):
        for each in sums:
            (each + channel).store(code.constant(0.0))
    for start in code.range(math.prod(shape), row):
        for channel in code.range(channels, code.cpu.lanes):
            partial = [code.variable(code.constant(0.0)) for _ in range(2)]
            for pixel in code.range(row, channels):
                yield start + pixel + channel, channel, functools.partial(_add_to, partial)
            _add_to([each + channel for each in sums], *(part.load() for part in partial))


def _run(shape: tuple[int, ...]) -> int:
    """The length of a run of pixels that goes through one vector of channels after another."""
    return devices.largest_divisor(math.prod(shape[:-1]), max(8, AHEAD // shape[-1])) * shape[-1]


def _add_to(totals: list[Pointer], *values: Value) -> None:
    for total, value in zip(totals, values, strict=True):
        total.store(total.load() + value)

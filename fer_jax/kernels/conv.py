"""Convolution in each device's fastest form."""

import dataclasses
import functools
import math
from collections.abc import Mapping
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from fer_jax import kernels
from fer_jax.errors import InputError
from fer_jax.kernels import choice, conv_call, custom_call, depthwise, norm, patches, pool, storage, vector, winograd
from fer_jax.kernels.fence import fenced
from fer_jax.kernels.problem import Epilogue, Problem
from fer_jax.runtime import devices

Padding = tuple[tuple[int, int], tuple[int, int]]  # (above, below), (left, right)

NHWC = lax.ConvDimensionNumbers((0, 3, 1, 2), (3, 2, 0, 1), (0, 3, 1, 2))  # with an HWIO kernel
FEW_INPUTS = 4  # channels, as only a network's first layer has


def general(x: Array, kernel: Array, bias: Array, params: Mapping[str, Any], epilogue: Epilogue, dtype: Any) -> Any:
    """`lax.conv_general_dilated` with these `params`, and then the epilogue on the last axis.

    Products are computed in `dtype` where the device gains from it, and the result may then have that type.
    With moments it returns the result, its mean and its mean square.
    """
    strides, padding, groups = params["window_strides"], params["padding"], params["feature_group_count"]
    ours = kernels.tuned() and params["dimension_numbers"] == NHWC and params["lhs_dilation"] == (1, 1)
    if (
        ours
        and 1 < groups == x.shape[3] == kernel.shape[3]
        and depthwise.fits(kernel.shape, params["rhs_dilation"], padding)
    ):
        y = depthwise.conv(x, kernel, bias, strides, params["rhs_dilation"], padding)
        epilogue = dataclasses.replace(epilogue, bias=False)
    elif (
        ours
        and (groups, params["rhs_dilation"], strides[1]) == (1, (1, 1), strides[0])
        and _fits(kernel, strides[0], padding)
    ):
        outputs = _on_cpu(x, kernel, bias, strides[0], padding, epilogue, dtype)
        return outputs if epilogue.moments else outputs[0]
    elif replaces_xla():
        y = patches.convolve(x.astype(jnp.float32), kernel.astype(jnp.float32), params)
    else:
        y = lax.conv_general_dilated_p.bind(
            x.astype(dtype), kernel.astype(dtype), **{**params, "preferred_element_type": None}
        )
    outputs = _step_by_step(y, bias, epilogue)
    return outputs if epilogue.moments else outputs[0]


def _step_by_step(y: Array, bias: Array, epilogue: Epilogue) -> conv_call.Outputs:
    y = y + bias.astype(y.dtype) if epilogue.bias else y
    y = jax.nn.relu(y) if epilogue.relu else y
    if epilogue.pool:
        y = pool.max_pool(y) if epilogue.pool == "max" else pool.average_pool(y, 2)
    mean, mean_square = norm.moments(y) if epilogue.moments else jnp.zeros((2, 0))
    return y, mean, mean_square


def replaces_xla() -> bool:
    """Whether XLA's own convolution is avoided, as it is on a CPU with our kernels or without: see `patches`."""
    return kernels.tuned() or (devices.on_cpu() and choice.turned_off())


def _fits(kernel: Array, stride: int, padding: Padding) -> bool:
    """Whether Winograd's algorithm takes it."""
    size = kernel.shape[0]
    return size == kernel.shape[1] and math.ceil(size / stride) <= winograd.MAX_KERNEL and min(map(min, padding)) >= 0


def conv(
    x: Array,
    kernel: Array,
    bias: Array | None = None,
    *,
    stride: int = 1,
    padding: int | Padding | None = None,
    relu: bool = False,
    dtype: Any = jnp.float32,
) -> Array:
    """Convolves NHWC images with an HWIO kernel, by our own kernels if it can. It pads by half the kernel."""
    if x.ndim != 4 or kernel.ndim != 4 or kernel.shape[2] != x.shape[3]:
        raise InputError(f"a kernel of shape {kernel.shape} (HWIO) does not fit images of shape {x.shape} (NHWC)")
    if bias is not None and bias.shape != kernel.shape[3:]:
        raise InputError(f"a bias of shape {bias.shape} does not fit a kernel of shape {kernel.shape}")
    size = kernel.shape[0]
    padding = size // 2 if padding is None else padding
    pads = ((padding, padding), (padding, padding)) if isinstance(padding, int) else padding
    if any(x.shape[1 + i] + sum(pads[i]) < kernel.shape[i] for i in (0, 1)):
        raise InputError(
            f"the images are too small: a {size}×{size} convolution is left with {x.shape[1]} pixels a side"
        )
    epilogue, bias = Epilogue(bias is not None, relu), jnp.zeros(kernel.shape[3]) if bias is None else bias
    if kernels.tuned() and _fits(kernel, stride, pads):
        return _on_cpu(x, kernel, bias, stride, pads, epilogue, dtype)[0]
    y = lax.conv_general_dilated(x.astype(dtype), kernel.astype(dtype), (stride, stride), pads, None, None, NHWC)
    return _step_by_step(y, bias, epilogue)[0]


def _on_cpu(
    x: Array, kernel: Array, bias: Array, stride: int, pads: Padding, epilogue: Epilogue, dtype: Any
) -> conv_call.Outputs:
    """Chooses the algorithm, and fills up the output channels to whole vectors."""
    size, _, inputs, outputs = kernel.shape
    more, dtype = -outputs % vector.processor().lanes, storage.held_as(dtype)
    kernel, bias = _extend(kernel, more).astype(jnp.float32), _extend(bias, more).astype(jnp.float32)
    by_winograd = functools.partial(_by_winograd, stride, pads, epilogue, dtype)
    if inputs <= FEW_INPUTS and stride < size:
        x, kernel, bias = custom_call.alike(x, kernel, bias)
        problem = _problem(x, kernel, stride, pads, epilogue, dtype)
        results = conv_call.convolve(conv_call.DIRECT, problem, x, kernel, bias, otherwise=by_winograd)
    else:
        results = by_winograd(storage.held(x), kernel, bias)
    y, mean, mean_square = (each[..., :outputs] for each in results)
    return y, mean, mean_square


def _by_winograd(
    stride: int, pads: Padding, epilogue: Epilogue, dtype: str, x: Array, kernel: Array, bias: Array
) -> conv_call.Outputs:
    lanes = vector.processor().lanes
    if stride > 1:
        x = fenced(x) if x.shape[3] <= FEW_INPUTS else x
        x, kernel, pads = *_fold_stride(x, kernel, stride, pads), ((0, 0), (0, 0))
    more = -x.shape[3] % lanes
    arrays = storage.alike(_extend(x, more), _extend(kernel, more, 0), bias)
    problem = _problem(arrays[0], kernel, 1, pads, epilogue, dtype)
    if not epilogue.pool or winograd.tile_side(problem) % 2 == 0:
        return conv_call.convolve(conv_call.WINOGRAD, problem, *arrays)
    problem = dataclasses.replace(problem, epilogue=Epilogue(epilogue.bias, epilogue.relu))
    y = conv_call.convolve(conv_call.WINOGRAD, problem, *arrays)[0]
    outputs = _step_by_step(y, bias, Epilogue(pool=epilogue.pool, moments=epilogue.moments))
    y, mean, mean_square, _ = storage.alike(*outputs, y)
    return y, mean, mean_square


def _problem(x: Array, kernel: Array, stride: int, pads: Padding, epilogue: Epilogue, dtype: str) -> Problem:
    size = kernel.shape[0]
    height, width = ((side + sum(pad) - size) // stride + 1 for side, pad in zip(x.shape[1:3], pads, strict=True))
    output = (len(x), height, width, kernel.shape[3])
    return Problem(x.shape, output, size, stride, (pads[0][0], pads[1][0]), x.dtype.name, dtype, epilogue)


def _extend(x: Array, *zeros: int) -> Array:
    """Appends zeros to the last axes."""
    return jnp.pad(x, [(0, 0)] * (x.ndim - len(zeros)) + [(0, count) for count in zeros]) if any(zeros) else x


def _fold_stride(x: Array, kernel: Array, stride: int, pads: Padding) -> tuple[Array, Array]:
    """The same convolution at stride 1: each stride × stride square of pixels becomes one deep pixel."""
    size, _, inputs, outputs = kernel.shape
    taps, kept = math.ceil(size / stride), min(size, stride)  # a small kernel never sees the rest of a square
    sides = list(zip(x.shape[1:3], pads, strict=True))
    down, across = cells = [(side + sum(pad) - size) // stride + taps for side, pad in sides]
    edges = [(pad[0], count * stride - pad[0] - side, 0) for count, (side, pad) in zip(cells, sides, strict=True)]
    x = lax.pad(x, jnp.zeros((), x.dtype), [(0, 0, 0), *edges, (0, 0, 0)]).reshape(
        -1, down, stride, across, stride, inputs
    )
    x = x[:, :, :kept, :, :kept].swapaxes(2, 3).reshape(len(x), down, across, -1)
    kernel = _extend(kernel, taps * kept - size, taps * kept - size, 0, 0)
    kernel = kernel.reshape(taps, kept, taps, kept, inputs, outputs).swapaxes(1, 2)
    return x, kernel.reshape(taps, taps, -1, outputs)

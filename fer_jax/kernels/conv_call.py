"""A convolution's CPU kernels as one JAX function with a gradient."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, ShapeDtypeStruct
from jax.custom_derivatives import SymbolicZero
from jax.interpreters import ad

from fer_jax.kernels import custom_call, direct, vector, winograd
from fer_jax.kernels.problem import Problem

Outputs = tuple[Array, Array, Array]  # the result, and its mean and mean square if the epilogue has moments


class Algorithm(NamedTuple):
    forward: custom_call.Kernel
    backward: custom_call.Kernel
    tile_side: Callable[[Problem], int]


WINOGRAD = Algorithm(winograd.convolve, winograd.gradients, winograd.tile_side)
DIRECT = Algorithm(direct.convolve_directly, direct.direct_gradients, direct.tile_side)


def convolve(
    algorithm: Algorithm, problem: Problem, *arrays: Array, otherwise: Callable[..., Outputs] | None = None
) -> Outputs:
    """`arrays` are the images, the kernel and the bias. `otherwise` takes them if the images need a gradient too."""
    return _convolve(algorithm, problem, otherwise, *arrays)


@functools.partial(jax.custom_vjp, nondiff_argnums=(0, 1, 2))
def _convolve(algorithm: Algorithm, problem: Problem, _: Any, *arrays: Array) -> Outputs:
    return _call(algorithm, problem, *arrays)[0]


@functools.partial(jax.tree_util.register_dataclass, data_fields=["arrays"], meta_fields=["problem"])
@dataclasses.dataclass
class _Saved:
    problem: Problem  # which now says what gradients are wanted
    arrays: list[Array]


def _call(algorithm: Algorithm, problem: Problem, *arrays: Array) -> tuple[Outputs, Array]:
    moments = problem.output[3:] if problem.epilogue.moments else (0,)
    routes = ShapeDtypeStruct(problem.routes(algorithm.tile_side(problem), vector.processor().lanes), jnp.uint16)
    shapes: list[custom_call.Output] = [ShapeDtypeStruct(problem.result, problem.dtype), moments, moments, routes]
    result, mean, mean_square, noted = custom_call.call(algorithm.forward, problem, arrays, shapes)
    return (result, mean, mean_square), noted


def _forward(algorithm: Algorithm, problem: Problem, otherwise: Any, *primals: Any) -> tuple[Outputs, Any]:
    x, kernel, bias = (each.value for each in primals)
    of_image, of_kernel = primals[0].perturbed, primals[1].perturbed or primals[2].perturbed
    if of_image and otherwise:
        return jax.vjp(otherwise, x, kernel, bias)
    problem = dataclasses.replace(problem, image_gradient=of_image, kernel_gradient=of_kernel)
    outputs, routes = _call(algorithm, problem, x, kernel, bias)
    return outputs, _Saved(problem, [x, kernel, outputs[0] if problem.epilogue.moments else routes, routes])


def _backward(algorithm: Algorithm, _: Problem, __: Any, saved: Any, cotangents: Any) -> tuple[Array | None, ...]:
    cotangents = tuple(ad.zeros_like_aval(each.aval) if isinstance(each, SymbolicZero) else each for each in cotangents)
    if not isinstance(saved, _Saved):
        return saved(cotangents)
    problem, (x, kernel) = saved.problem, saved.arrays[:2]
    shapes: list[custom_call.Output] = [
        ShapeDtypeStruct(x.shape if problem.image_gradient else (0,), x.dtype),
        kernel.shape if problem.kernel_gradient else (0,),
        kernel.shape[3:],
    ]
    gradients = custom_call.call(algorithm.backward, problem, [*saved.arrays, *cotangents], shapes)
    wanted = problem.image_gradient, problem.kernel_gradient, problem.kernel_gradient and problem.epilogue.bias
    return tuple(gradient if wish else None for gradient, wish in zip(gradients, wanted, strict=True))


_convolve.defvjp(_forward, _backward, symbolic_zeros=True)

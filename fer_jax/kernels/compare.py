"""Compares the CPU kernels with XLA's operations, forward and backward. `selfcheck` runs this as a program.

A first start waits for it, so the cases are few and tiny.
"""

import os
import sys
from collections.abc import Callable
from typing import Any

import jax
import numpy as np
from jax import Array, lax

from fer_jax.kernels import conv, dense, norm, pool, quantise
from fer_jax.runtime import compiling, selfcheck

IMAGES = (1, 2, 2, 16)


def _convolve(x: Array, kernel: Array) -> Array:
    return lax.conv_general_dilated(x, kernel, (1, 1), "SAME", dimension_numbers=conv.NHWC)


# Ours, XLA's, the shapes of their arguments, and the relative error that is allowed.
CASES: dict[str, tuple[Callable[..., Array], Callable[..., Array], list[tuple[int, ...]], float]] = {
    "convolution": (lambda x, k: conv.conv(x, k, dtype="bfloat16"), _convolve, [IMAGES, (3, 3, 16, 16)], 0.03),
    "pooling": (pool.max_pool, lambda x: x.max((1, 2), keepdims=True), [IMAGES], 1e-6),
    "normalisation": (
        lambda x, scale, shift: norm.scale_and_activate(x, scale, shift, "gelu"),
        lambda x, scale, shift: jax.nn.gelu(x * scale + shift),
        [IMAGES, (16,), (16,)],
        1e-4,
    ),
    "dense layers": (
        lambda x, k: (
            dense.dense(x, k, precision="bfloat16") + dense.dense(*lax.stop_gradient((x, k)), precision="int8")
        ),
        lambda x, k: x @ k + quantise.product(*lax.stop_gradient((x, k))),
        [(2, 32), (32, 32)],
        0.02,
    ),
}


def disagreements() -> list[str]:
    """The names of the cases that fail."""
    rng = np.random.default_rng(0)
    arguments = {name: [rng.standard_normal(shape, np.float32) for shape in case[2]] for name, case in CASES.items()}

    def both_ways(function: Callable[..., Array], arguments: list[Array]) -> list[Array]:
        value, backward = jax.vjp(function, *arguments)
        return [value, *backward(value)]

    def run(arguments: Any) -> Any:
        return {name: [both_ways(each, arguments[name]) for each in case[:2]] for name, case in CASES.items()}

    program = compiling.lower(jax.jit(run), arguments).compile(compiling.UNOPTIMISED)
    results = jax.device_get(program(arguments))
    return [
        name
        for name, pair in results.items()
        if not all(np.linalg.norm(a - b) <= CASES[name][3] * np.linalg.norm(b) for a, b in zip(*pair, strict=True))
    ]


def main() -> None:
    selfcheck.passes = lambda: True  # type: ignore[assignment]  # this is the check
    if failed := disagreements():
        sys.exit(f"{' and '.join(failed)} disagreed with XLA")
    os._exit(0)  # an orderly end would take a third of a second more

"""Muon for convolution kernels (Jordan et al., 2024): momentum, made nearly orthogonal."""

import functools
from typing import Any

import jax
import jax.numpy as jnp
import optax
from jax import Array

ITERATIONS = 3
_A, _B, _C = 3.4445, -4.7750, 2.0315  # of the Newton-Schulz polynomial


def orthogonalise(matrix: Array) -> Array:
    """Pushes the singular values toward one.

    The result is that of `optax.contrib.muon`'s iteration. This one iterates on the small Gram matrix and
    touches the tall one only twice, which for a 3×3 kernel is under half the work.
    """
    if matrix.shape[0] < matrix.shape[1]:
        return orthogonalise(matrix.T).T
    with jax.default_matmul_precision("highest"):  # squaring the matrix leaves no precision to spare
        gram = matrix.T @ matrix
        norm_squared = jnp.trace(gram) + 1e-20
        gram /= norm_squared
        steps = []
        for _ in range(ITERATIONS):
            steps.append(_A * jnp.eye(len(gram)) + _B * gram + _C * gram @ gram)
            gram = steps[-1] @ gram @ steps[-1]
        return matrix @ (functools.reduce(jnp.matmul, steps) * jax.lax.rsqrt(norm_squared))


def muon(rate: Array | float, momentum: float) -> optax.GradientTransformation:
    """For kernels that feed a normalisation layer.

    Their size does not matter to the network, so each is held at a norm of one an output channel. The rate
    then alone decides how fast it turns, and no weight decay is needed.
    """

    def step(update: Array, kernel: Array) -> Array:
        moved = kernel + update
        return moved * jnp.sqrt(kernel.shape[-1] / (jnp.sum(moved * moved) + 1e-20)) - kernel

    def direction(update: Array, _: Any) -> Array:
        return orthogonalise(update.reshape(-1, update.shape[-1])).reshape(update.shape)

    return optax.chain(
        optax.trace(momentum, nesterov=True),
        optax.stateless_with_tree_map(direction),
        optax.scale(-rate),
        optax.stateless_with_tree_map(step),
    )

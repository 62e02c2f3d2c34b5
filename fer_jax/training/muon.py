"""Muon for convolution kernels (Jordan et al., 2024): momentum, made nearly orthogonal."""

import functools
from collections.abc import Collection
from typing import Any

import jax
import jax.numpy as jnp
import optax
from jax import Array

from fer_jax.runtime import devices
from fer_jax.training.parameters import map_by_path

ITERATIONS = 3
PRECISION = "high"  # TensorFloat-32 on a GPU. Squaring the matrix leaves too few of bfloat16's digits
_A, _B, _C = 3.4445, -4.7750, 2.0315  # of the Newton-Schulz polynomial


def orthogonalise(matrices: list[Array], axis_name: Any = None) -> list[Array]:
    """Pushes each matrix's singular values toward one. Devices along `axis_name` hold the same, and share the work.

    The result is that of `optax.contrib.muon`'s iteration. This one iterates on the small Gram matrix and
    touches the tall one only twice, which for a 3×3 kernel is under half the work.
    """
    tall = [matrix if len(matrix) >= matrix.shape[1] else matrix.T for matrix in matrices]
    with jax.default_matmul_precision(PRECISION):
        factors = _shared_out(tall, axis_name) if tall and axis_name and devices.on_cpu() else _in_batches(tall)
        return [
            matrix @ factor if matrix is upright else factor.T @ matrix
            for matrix, upright, factor in zip(matrices, tall, factors, strict=True)
        ]


def _in_batches(tall: list[Array]) -> list[Array]:
    """Gram matrices of one size iterate as a batch, since on a GPU each product is too small to be worth its launch."""
    factors: dict[int, Array] = {}
    for width in sorted({matrix.shape[1] for matrix in tall}):
        grams = {place: matrix.T @ matrix for place, matrix in enumerate(tall) if matrix.shape[1] == width}
        factors |= zip(grams, jax.vmap(_inverse_root)(jnp.stack(list(grams.values()))), strict=True)
    return [factors[place] for place in range(len(tall))]


def _shared_out(tall: list[Array], axis_name: Any) -> list[Array]:
    """Each device finds the factors of some matrices and gives zeros for the rest, so their sum has them all."""
    work = [width**2 * (height + 3 * ITERATIONS * width) for height, width in (matrix.shape for matrix in tall)]
    shares: list[list[int]] = [[] for _ in range(min(jax.lax.axis_size(axis_name), len(tall) + 1))]
    for place in sorted(range(len(tall)), key=work.__getitem__, reverse=True):
        min(shares, key=lambda share: sum(work[each] for each in share)).append(place)

    def factors(share: list[int]) -> list[Array]:
        found = [
            _inverse_root(matrix.T @ matrix) if place in share else jnp.zeros((matrix.shape[1],) * 2, matrix.dtype)
            for place, matrix in enumerate(tall)
        ]
        return devices.vary(found, *devices.varying_axes(device))

    device = jax.lax.axis_index(axis_name)  # any beyond the shares takes the last, which is then empty
    return jax.lax.psum(jax.lax.switch(device, [functools.partial(factors, share) for share in shares]), axis_name)


def _inverse_root(gram: Array) -> Array:
    norm_squared = jnp.trace(gram) + 1e-20
    gram /= norm_squared
    steps = []
    for _ in range(ITERATIONS):
        steps.append(_A * jnp.eye(len(gram)) + _B * gram + _C * (gram @ gram))
        gram = steps[-1] @ gram @ steps[-1]
    return functools.reduce(jnp.matmul, steps) * jax.lax.rsqrt(norm_squared)


def muon(
    rate: Array | float, momentum: float, normalised: Collection[str], decay: Array | float = 0.0, axis_name: Any = None
) -> optax.GradientTransformation:
    """`normalised` holds the paths of the kernels that feed a normalisation layer.

    Their size does not matter to the network, so each is held at a norm of one an output channel. The rate
    then alone decides how fast it turns, and no weight decay is needed. The others shrink by `decay` a step.
    """

    def step(path: str, update: Array, kernel: Array) -> Array:
        if path not in normalised:
            return update - decay * kernel
        moved = kernel + update
        return moved * jnp.sqrt(kernel.shape[-1] / (jnp.sum(moved * moved) + 1e-20)) - kernel

    def directions(updates: Any, _: Any) -> Any:
        leaves, structure = jax.tree.flatten(updates)
        matrices = orthogonalise([leaf.reshape(-1, leaf.shape[-1]) for leaf in leaves], axis_name)
        return jax.tree.map(lambda new, old: new.reshape(old.shape), jax.tree.unflatten(structure, matrices), updates)

    return optax.chain(
        optax.trace(momentum, nesterov=True),
        optax.stateless(directions),
        optax.scale(-rate),
        optax.stateless(functools.partial(map_by_path, step)),
    )

"""Gradient accumulation: the mean of a function over a batch's micro-batches, and over the devices."""

import math
from collections.abc import Callable
from typing import Any

import jax
import optax

from fer_jax.runtime import devices


def micro_batch_size(batch_size: int, wanted: int | None) -> int:
    """The divisor of the batch size that is nearest to the wanted size."""
    return min(devices.divisors(batch_size), key=lambda size: abs(math.log(size / wanted))) if wanted else batch_size


def vectorised_mean(function: Callable[[Any], Any], samples: Any, parts: int) -> Any:
    """The mean of `function` over equal parts of the samples, all computed at once."""
    if parts == 1:
        return function(samples)
    return jax.tree.map(lambda each: each.mean(0), jax.vmap(function)(_split(samples, parts)))


def accumulated_mean(function: Callable[[Any], Any], samples: Any, parts: int) -> Any:
    """The mean of `function` over equal parts of the samples, with one part's activations in memory at a time."""
    if parts == 1:
        return function(samples)
    split = _split(samples, parts)
    compiled = jax.jit(function)  # so that it is traced once, for its shapes and for the loop
    shapes = compiled.eval_shape(jax.tree.map(lambda array: array[0], split))
    zeros = devices.vary(optax.tree.zeros_like(shapes), *devices.varying_axes(samples["label"]))
    mean, _ = jax.lax.scan(lambda mean, part: (optax.tree.add_scale(mean, 1 / parts, compiled(part)), ()), zeros, split)
    return mean


def mean_over_devices(tree: Any, axis_name: Any) -> Any:
    return jax.lax.pmean(tree, axis_name) if axis_name else tree


def _split(samples: Any, parts: int) -> Any:
    return jax.tree.map(lambda array: array.reshape(parts, -1, *array.shape[1:]), samples)

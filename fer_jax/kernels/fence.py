"""A copy that XLA's CPU compiler cannot see through."""

import jax
import jax.numpy as jnp
from jax import Array

from fer_jax import kernels
from fer_jax.kernels import custom_call, vector


def fenced(x: Array) -> Array:
    """`x`, computed by itself.

    Otherwise XLA moves the augmentation into whatever reorders the images next, and runs it unvectorised, seven times
    as slowly. `lax.optimization_barrier` does not prevent that.
    """
    fits = kernels.tuned() and x.dtype == jnp.float32 and x.size % vector.processor().lanes == 0
    return _copied(x) if fits else x


@jax.custom_vjp
def _copied(x: Array) -> Array:
    return custom_call.call(copy, x.size, [x], [x.shape])[0]


_copied.defvjp(lambda x: (_copied(x), None), lambda _, cotangent: (cotangent,))


def copy(code: vector.Code, words: int, source: vector.Pointer, target: vector.Pointer) -> None:
    for word in code.range(words, code.cpu.lanes):
        (target + word).store((source + word).stream())

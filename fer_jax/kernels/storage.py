"""The types in which the CPU kernels take and leave feature maps."""

from typing import Any

import jax.numpy as jnp
from jax import Array

from fer_jax.kernels import vector
from fer_jax.runtime import devices


def held_as(dtype: Any) -> str:
    """bfloat16 if that is what it is and this CPU computes in it, and otherwise float32."""
    return "bfloat16" if jnp.dtype(dtype) == jnp.bfloat16 and vector.processor().bfloat16 else "float32"


def held(x: Array) -> Array:
    return jnp.asarray(x, held_as(x.dtype))


def alike(*arrays: Array) -> list[Array]:
    """Under shard_map, marks the arrays as differing between devices if any of them does. Their types stay."""
    return devices.vary(list(arrays), *frozenset().union(*map(devices.varying_axes, arrays)))

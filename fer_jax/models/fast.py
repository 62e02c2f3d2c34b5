"""The network of the `fast` recipe: a stem, and groups that pool first and then refine."""

from typing import Any

import flax.linen as nn
import jax.numpy as jnp
from jax import Array

from fer_jax.models.layers import BatchNorm, Conv, Dropout, GlobalAveragePool, MaxPool, Residual
from fer_jax.models.network import Network


def partial_identity(key: Array, shape: Any, dtype: Any = jnp.float32) -> Array:
    """A kernel whose first outputs copy its inputs, so that a deep network starts as a shallow one."""
    size, _, inputs, outputs = shape
    copy = jnp.zeros(shape, dtype).at[size // 2, size // 2].set(jnp.eye(inputs, outputs))
    noise = nn.initializers.variance_scaling(1 / 3, "fan_in", "uniform")(key, shape, dtype)
    return jnp.where(jnp.arange(outputs) < inputs, copy, noise)


class FastNet(Network):
    stem: int = 16
    widths: tuple[int, ...] = (48, 128, 256)
    depths: tuple[int, ...] = (1, 1, 1)  # residual blocks in each group
    dropout: float = 0.0

    def layers(self) -> list[nn.Module]:
        def unit(width: int, name: str, pool: bool = False) -> list[nn.Module]:
            convolution = Conv(width, relu=False, use_bias=False, kernel_init=partial_identity, name=f"conv{name}")
            return [convolution, *([MaxPool()] if pool else []), BatchNorm("gelu", name=f"norm{name}")]

        layers = unit(self.stem, "0")
        for group, (width, depth) in enumerate(zip(self.widths, self.depths, strict=True), 1):
            layers += unit(width, f"{group}", pool=True)
            for block in range(1, depth + 1):
                body = unit(width, f"{group}_{block}a") + unit(width, f"{group}_{block}b")
                layers += [Residual(body, name=f"block{group}_{block}")]
        return [*layers, GlobalAveragePool(name="gap"), Dropout(self.dropout), self.output()]

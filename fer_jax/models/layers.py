"""The few layers that every network is a list of."""

from collections.abc import Sequence
from typing import Any, ClassVar, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax import Array

from fer_jax.kernels.conv import conv
from fer_jax.kernels.norm import moments, scale_and_activate
from fer_jax.kernels.pool import max_pool

HE = nn.initializers.variance_scaling(2.0, "fan_in", "normal")


class Mode(NamedTuple):
    """What a layer needs to know of the pass that it is part of."""

    train: bool
    dtype: Any  # of the products
    axis_name: str | None  # the devices that share one batch's statistics
    keys: Array | None  # a random key for each sample
    frozen: tuple[str, ...]


class Conv(nn.Module):
    features: int
    size: int = 3
    stride: int = 1
    padding: int | None = None  # half the kernel, unless given
    relu: bool = True
    use_bias: bool = True
    kernel_init: nn.initializers.Initializer = HE

    @nn.compact
    def __call__(self, x: Array, mode: Mode) -> Array:
        kernel = self.param("kernel", self.kernel_init, (self.size, self.size, x.shape[-1], self.features))
        bias = self.param("bias", nn.initializers.zeros, (self.features,)) if self.use_bias else None
        return conv(x, kernel, bias, stride=self.stride, padding=self.padding, relu=self.relu, dtype=mode.dtype)


class Dense(nn.Module):
    features: int
    relu: bool = True
    kernel_init: nn.initializers.Initializer = HE

    @nn.compact
    def __call__(self, x: Array, mode: Mode) -> Array:
        kernel = self.param("kernel", self.kernel_init, (x.shape[-1], self.features))
        bias = self.param("bias", nn.initializers.zeros, (self.features,))
        y = jnp.dot(x.astype(mode.dtype), kernel.astype(mode.dtype), preferred_element_type=jnp.float32) + bias
        return nn.relu(y) if self.relu else y


class BatchNorm(nn.Module):
    """Batch normalisation, and the activation that follows it."""

    activation: str | None = None
    momentum: float = 0.9
    epsilon: float = 1e-5

    @nn.compact
    def __call__(self, x: Array, mode: Mode) -> Array:
        shape = x.shape[-1:]
        scale = self.param("scale", nn.initializers.ones, shape)
        bias = self.param("bias", nn.initializers.zeros, shape)
        running_mean = self.variable("batch_stats", "mean", jnp.zeros, shape)
        running_var = self.variable("batch_stats", "var", jnp.ones, shape)
        mean, var = running_mean.value, running_var.value
        if mode.train and not str(self.name).startswith(mode.frozen):
            mean, square = jax.lax.pmean(moments(x), mode.axis_name) if mode.axis_name else moments(x)
            var = jnp.maximum(square - mean * mean, 0)
            running_mean.value += (1 - self.momentum) * (mean - running_mean.value)
            running_var.value += (1 - self.momentum) * (var - running_var.value)
        scale *= jax.lax.rsqrt(var + self.epsilon)
        return scale_and_activate(x, scale, bias - mean * scale, self.activation)


class LocalResponseNorm(nn.Module):
    """Divides by `(kappa + alpha × the sum of squares over neighbouring channels) ** beta`, as MatConvNet does."""

    WINDOW: ClassVar[int] = 5

    @nn.compact
    def __call__(self, x: Array, mode: Mode) -> Array:
        # A variable, so that a weights file brings its own constants.
        kappa, alpha, beta = self.variable("batch_stats", "constants", jnp.array, [2.0, 1e-4, 0.75]).value
        # As a product with a band of ones. From shifted slices, XLA recomputes the power once for each of them.
        channels = jnp.arange(x.shape[-1])
        sums = jnp.square(x.astype(jnp.float32)) @ jnp.float32(abs(channels - channels[:, None]) <= self.WINDOW // 2)
        return (x * jnp.exp(-beta * jnp.log(kappa + alpha * sums))).astype(x.dtype)


class Dropout(nn.Module):
    rate: float

    def __call__(self, x: Array, mode: Mode) -> Array:
        if not mode.train or not self.rate:
            return x
        assert mode.keys is not None
        keep = jax.vmap(lambda key: jax.random.bernoulli(key, 1 - self.rate, x.shape[1:]))(mode.keys)
        return jnp.where(keep, x / (1 - self.rate), 0)


class MaxPool(nn.Module):
    size: int = 2
    stride: int = 2
    padding: tuple[int, int] = (0, 0)  # before and after, on both axes

    def __call__(self, x: Array, mode: Mode) -> Array:
        return max_pool(x, self.size, self.stride, self.padding)


class AveragePool(nn.Module):
    """Over 2×2 squares. An odd last row or column is left out."""

    def __call__(self, x: Array, mode: Mode) -> Array:
        batch, height, width, channels = x.shape
        squares = x[:, : height // 2 * 2, : width // 2 * 2].reshape(batch, height // 2, 2, width // 2, 2, channels)
        return squares.mean((2, 4))


class GlobalAveragePool(nn.Module):
    def __call__(self, x: Array, mode: Mode) -> Array:
        return x.mean((1, 2), dtype=jnp.float32)


class Flatten(nn.Module):
    def __call__(self, x: Array, mode: Mode) -> Array:
        return x.reshape(len(x), -1)


class Residual(nn.Module):
    """The sum of two lists of layers. An empty one passes its input through."""

    body: Sequence[nn.Module]
    shortcut: Sequence[nn.Module] = ()
    relu: bool = False

    def __call__(self, x: Array, mode: Mode) -> Array:
        def through(layers: Sequence[nn.Module], y: Array) -> Array:
            for layer in layers:
                y = layer(y, mode)
            return y

        y = through(self.body, x) + through(self.shortcut, x)
        return nn.relu(y) if self.relu else y

"""What all our networks share: a list of layers in, logits and named features out."""

import itertools
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax import Array

from fer_jax.errors import InputError
from fer_jax.models.layers import BatchNorm, Conv, Dense, Dropout, Mode, Residual

OUTPUT = "output"  # the name of every network's last layer


class Network(nn.Module):
    """A network that is a list of layers. A subclass gives `layers`, up to and including the output layer.

    Calling it returns the logits, and a dict of every layer's output by name, in which `features` is the input
    of the output layer.
    """

    num_classes: int
    dtype: Any = jnp.float32  # of the products; parameters are always float32
    axis_name: str | None = None
    frozen: tuple[str, ...] = ()  # how the names of frozen layers start

    def layers(self) -> list[nn.Module]:
        raise NotImplementedError

    @nn.nowrap
    def output(self, kernel_init: nn.initializers.Initializer | None = None) -> Dense:
        return Dense(self.num_classes, False, kernel_init or nn.initializers.lecun_normal(), name=OUTPUT)

    @nn.nowrap
    def torch_names(self) -> dict[str, str]:
        """Our names for PyTorch's layers, where they differ by more than underscores for dots."""
        return {}

    @nn.nowrap
    def outline(self) -> Any:
        """The layers as data, to be looked at and not called."""
        return self.apply({}, method="_outline")

    @nn.compact
    def _outline(self) -> list[nn.Module]:
        return self.layers()

    @nn.nowrap
    def count_fixed(self) -> int:
        """How many of the first layers give the same output in every step, being frozen and not random."""

        def fixed(layer: nn.Module) -> bool:
            if isinstance(layer, Residual):
                return all(map(fixed, [*layer.body, *layer.shortcut]))
            if isinstance(layer, Conv | Dense | BatchNorm):
                return str(layer.name).startswith(self.frozen)
            return not (isinstance(layer, Dropout) and layer.rate)

        return len(list(itertools.takewhile(fixed, self.outline())))

    @nn.compact
    def __call__(
        self, x: Array, train: bool = False, start: int = 0, stop: int | None = None
    ) -> tuple[Array, dict[str, Array]]:
        """`start` and `stop` run only that slice of the layers."""
        named: dict[str, Array] = {}
        for position, layer in list(enumerate(self.layers()))[start:stop]:
            if layer.name == OUTPUT:
                named["features"] = x
            keys = self._sample_keys(len(x), position) if train and isinstance(layer, Dropout) else None
            dtype = jnp.float32 if layer.name == OUTPUT else self.dtype
            x = named[str(layer.name)] = layer(x, Mode(train, dtype, self.axis_name, keys, self.frozen))
            if not x.size:
                raise InputError(f"the images are too small: nothing is left of them after {layer.name}")
        return x, named

    def _sample_keys(self, count: int, position: int) -> Array:
        """`train_step` gives each sample its own key, so that dropout does not depend on the device count."""
        if self.has_variable("samples", "keys"):
            return jax.vmap(jax.random.fold_in, (0, None))(self.get_variable("samples", "keys"), position)
        return jax.random.split(self.make_rng("dropout"), count)


def multiply_adds(network: nn.Module, shape: tuple[int, int, int]) -> int:
    """What one image of that shape costs in the convolutions and dense layers, by the textbook's count."""
    counts = []

    def count(call: Any, args: Any, kwargs: Any, context: Any) -> Any:
        output, layer = call(*args, **kwargs), context.module
        if isinstance(layer, Conv | Dense) and context.method_name == "__call__":
            counts.append(output.size // layer.features * layer.variables["params"]["kernel"].size)
        return output

    with nn.intercept_methods(count):
        jax.eval_shape(lambda key: network.init(key, jnp.zeros((1, *shape))), jax.random.key(0))
    return sum(counts)

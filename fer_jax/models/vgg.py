"""The VGG networks of Georgescu, Ionescu and Popescu (arXiv:1804.10892)."""

import functools
from collections.abc import Mapping
from typing import Any, ClassVar

import flax.linen as nn
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.nn.initializers import Initializer

from fer_jax.models.pretrained import torch_layers

HE = nn.initializers.variance_scaling(2.0, "fan_in", "normal")


class VGG(nn.Module):
    """Groups of 3×3 convolutions, each pooled, and then dense layers. The defaults are VGG-16, so VGG-Face."""

    num_classes: int
    widths: tuple[int, ...] = (64, 128, 256, 512, 512)
    depths: tuple[int, ...] = (2, 2, 3, 3, 3)
    hidden: tuple[int, ...] = (4096, 4096)
    dropout: float = 0.5
    conv_dropout: float = 0.0  # after each pool
    output_std: float | None = None  # of the output layer's first weights
    init_scale: float = 2.0  # the variance of the other layers' first weights, times their inputs. He's rule is 2

    @nn.compact
    def __call__(self, x: Array, train: bool = False) -> tuple[Array, dict[str, Array]]:
        init = nn.initializers.variance_scaling(self.init_scale, "fan_in", "normal")
        out = {}
        for group, (width, depth) in enumerate(zip(self.widths, self.depths, strict=True), 1):
            for number in range(1, depth + 1):
                x = nn.relu(nn.Conv(width, (3, 3), kernel_init=init, name=f"conv{group}_{number}")(x))
            x = out[f"pool{group}"] = out["feature_map"] = nn.max_pool(x, (2, 2), strides=(2, 2))
            x = nn.Dropout(self.conv_dropout, deterministic=not train)(x)
        x = out["features"] = _dense_layers(x, self.hidden, self.dropout, train, init, first=len(self.widths) + 1)
        out["multilayer"] = jnp.hstack([out["feature_map"].mean((1, 2)), x])
        start = nn.initializers.normal(self.output_std) if self.output_std else nn.initializers.lecun_normal()
        return nn.Dense(self.num_classes, kernel_init=start, name="output")(x), out

    @nn.nowrap
    def from_torch(self, tensors: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
        """Our variables by path, from a checkpoint of timm or torchvision. Dense layers past `hidden` are left out."""
        layers, place = dict[str, str](), 0
        for group, depth in enumerate(self.depths, 1):  # they number the convolutions among the ReLUs and pools
            layers |= {f"features.{place + 2 * number}": f"conv{group}_{number + 1}" for number in range(depth)}
            place += 2 * depth + 1
        for number in range(len(self.hidden)):
            ours = f"fc{len(self.widths) + 1 + number}"
            layers |= {f"pre_logits.fc{number + 1}": ours, f"classifier.{3 * number}": ours}
        arrays, first = torch_layers(tensors, layers), f"params/fc{len(self.widths) + 1}/kernel"
        if first in arrays and arrays[first].ndim == 2 and len(arrays[first]) % self.widths[-1] == 0:
            # torchvision flattens the last map with its channels first, and we with its pixels first.
            by_channel = arrays[first].reshape(self.widths[-1], -1, arrays[first].shape[-1])
            arrays[first] = by_channel.swapaxes(0, 1).reshape(arrays[first].shape)
        return arrays


class VGGF(nn.Module):
    """VGG-f, the fast network of Chatfield et al. (2014)."""

    num_classes: int
    hidden: tuple[int, ...] = (4096, 4096)
    dropout: float = 0.5
    conv_dropout: float = 0.35  # after the last two convolutions

    @nn.compact
    def __call__(self, x: Array, train: bool = False) -> tuple[Array, dict[str, Array]]:
        conv = functools.partial(nn.Conv, kernel_init=HE)
        pool = functools.partial(nn.max_pool, window_shape=(3, 3), strides=(2, 2))
        out = {}
        x = nn.relu(conv(64, (11, 11), strides=4, padding="VALID", name="conv1")(x))
        x = out["pool1"] = pool(LocalResponseNorm(name="norm1")(x), padding=((0, 1), (0, 1)))
        x = nn.relu(conv(256, (5, 5), name="conv2")(x))
        x = out["pool2"] = pool(LocalResponseNorm(name="norm2")(x))
        x = nn.relu(conv(256, (3, 3), name="conv3")(x))
        for name in "conv4", "conv5":
            x = nn.relu(conv(256, (3, 3), name=name)(x))
            x = nn.Dropout(self.conv_dropout, deterministic=not train)(x)
        x = out["feature_map"] = pool(x)
        x = out["features"] = _dense_layers(x, self.hidden, self.dropout, train, HE, first=6)
        return nn.Dense(self.num_classes, name="output")(x), out


class LocalResponseNorm(nn.Module):
    """Divides by `(kappa + alpha × the sum of squares over neighbouring channels) ** beta`, as MatConvNet does."""

    WINDOW: ClassVar[int] = 5

    @nn.compact
    def __call__(self, x: Array) -> Array:
        # A variable, so that a weights file brings its own constants.
        kappa, alpha, beta = self.variable("batch_stats", "constants", jnp.array, [2.0, 1e-4, 0.75]).value
        # As a product with a band of ones. From shifted slices, XLA recomputes the power once for each of them.
        channels = jnp.arange(x.shape[-1])
        band = jnp.float32(abs(channels - channels[:, None]) <= self.WINDOW // 2)
        return x * jnp.exp(-beta * jnp.log(kappa + alpha * jnp.matmul(jnp.square(x), band, precision="high")))


def _dense_layers(
    x: Array, widths: tuple[int, ...], dropout: float, train: bool, init: Initializer, first: int
) -> Array:
    x = x.reshape(len(x), -1)
    for number, width in enumerate(widths, first):
        x = nn.relu(nn.Dense(width, kernel_init=init, name=f"fc{number}")(x))
        x = nn.Dropout(dropout, deterministic=not train)(x)
    return x


DEPTHS = {"vgg11": (1, 1, 2, 2, 2), "vgg13": (2, 2, 2, 2, 2), "vgg16": (2, 2, 3, 3, 3), "vgg19": (2, 2, 4, 4, 4)}


def timm_options(config: Mapping[str, Any]) -> dict[str, Any] | None:
    """The fields of the VGG that timm's config.json describes, or None if it describes another network."""
    if config["architecture"] not in DEPTHS:
        return None
    return {"widths": (64, 128, 256, 512, 512), "depths": DEPTHS[config["architecture"]], "hidden": (4096, 4096)}

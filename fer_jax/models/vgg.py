"""The VGG networks of Georgescu, Ionescu and Popescu (arXiv:1804.10892)."""

import flax.linen as nn

from fer_jax.models.layers import Conv, Dense, Dropout, Flatten, LocalResponseNorm, MaxPool
from fer_jax.models.network import Network


class VGG(Network):
    """Groups of 3×3 convolutions, each pooled, and then dense layers. The defaults are VGG-16, so VGG-Face."""

    widths: tuple[int, ...] = (64, 128, 256, 512, 512)
    depths: tuple[int, ...] = (2, 2, 3, 3, 3)
    hidden: tuple[int, ...] = (4096, 4096)
    dropout: float = 0.5
    conv_dropout: float = 0.0  # after each pool
    output_std: float | None = None  # of the output layer's first weights

    def layers(self) -> list[nn.Module]:
        layers: list[nn.Module] = []
        for group, (width, depth) in enumerate(zip(self.widths, self.depths, strict=True), 1):
            layers += [Conv(width, name=f"conv{group}_{number}") for number in range(1, depth + 1)]
            layers += [MaxPool(name=f"pool{group}"), Dropout(self.conv_dropout)]
        layers += _dense_layers(self.hidden, self.dropout, first=len(self.widths) + 1)
        return [*layers, self.output(nn.initializers.normal(self.output_std) if self.output_std else None)]

    @nn.nowrap
    def torch_names(self) -> dict[str, str]:
        """timm and torchvision number the convolutions by their place among ReLUs and pools."""
        names, place = dict[str, str](), 0
        for group, depth in enumerate(self.depths, 1):
            names |= {f"features.{place + 2 * number}": f"conv{group}_{number + 1}" for number in range(depth)}
            place += 2 * depth + 1
        for number in range(len(self.hidden)):
            ours = f"fc{len(self.widths) + 1 + number}"
            names |= {f"pre_logits.fc{number + 1}": ours, f"classifier.{3 * number}": ours}
        return names


class VGGF(Network):
    """VGG-f, the fast network of Chatfield et al. (2014)."""

    hidden: tuple[int, ...] = (4096, 4096)
    dropout: float = 0.5
    conv_dropout: float = 0.35  # after the last two convolutions

    def layers(self) -> list[nn.Module]:
        return [
            Conv(64, size=11, stride=4, padding=0, name="conv1"),
            LocalResponseNorm(name="norm1"),
            MaxPool(3, padding=(0, 1), name="pool1"),
            Conv(256, size=5, name="conv2"),
            LocalResponseNorm(name="norm2"),
            MaxPool(3, name="pool2"),
            Conv(256, name="conv3"),
            Conv(256, name="conv4"),
            Dropout(self.conv_dropout),
            Conv(256, name="conv5"),
            Dropout(self.conv_dropout),
            MaxPool(3, name="pool5"),
            *_dense_layers(self.hidden, self.dropout, first=6),
            self.output(),
        ]


def _dense_layers(widths: tuple[int, ...], dropout: float, first: int) -> list[nn.Module]:
    layers: list[nn.Module] = [Flatten()]
    for number, width in enumerate(widths, first):
        layers += [Dense(width, name=f"fc{number}"), Dropout(dropout)]
    return layers

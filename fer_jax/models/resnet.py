"""ResNet-18 (He et al., 2016), with the layer names of timm and torchvision."""

import flax.linen as nn

from fer_jax.models.layers import BatchNorm, Conv, Dropout, GlobalAveragePool, MaxPool, Residual
from fer_jax.models.network import Network


class ResNet(Network):
    widths: tuple[int, ...] = (64, 128, 256, 512)
    depths: tuple[int, ...] = (2, 2, 2, 2)
    dropout: float = 0.0

    def layers(self) -> list[nn.Module]:
        def unit(width: int, size: int, stride: int, activation: str | None, conv: str, norm: str) -> list[nn.Module]:
            return [Conv(width, size, stride, relu=False, use_bias=False, name=conv), BatchNorm(activation, name=norm)]

        layers = [*unit(self.widths[0], 7, 2, "relu", "conv1", "bn1"), MaxPool(3, padding=(1, 1), name="pool1")]
        for group, (width, depth) in enumerate(zip(self.widths, self.depths, strict=True), 1):
            for block in range(depth):
                name, halves = f"layer{group}_{block}", group > 1 and block == 0
                body = unit(width, 3, 2 if halves else 1, "relu", f"{name}_conv1", f"{name}_bn1")
                body += unit(width, 3, 1, None, f"{name}_conv2", f"{name}_bn2")
                shortcut = unit(width, 1, 2, None, f"{name}_downsample_0", f"{name}_downsample_1") if halves else []
                layers += [Residual(body, shortcut, relu=True, name=name)]
        return [*layers, GlobalAveragePool(name="gap"), Dropout(self.dropout), self.output()]

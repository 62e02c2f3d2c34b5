"""The 13-layer CNN for crop diseases of Zhang, Tan and Fan (2020)."""

import flax.linen as nn

from fer_jax.models.layers import AveragePool, Conv, Dense, Flatten, MaxPool
from fer_jax.models.network import Network


class CropCNN(Network):
    widths: tuple[int, ...] = (32, 64, 128, 256, 512)
    hidden: tuple[int, ...] = (1024, 512)
    pooling: str = "average"

    def layers(self) -> list[nn.Module]:
        layers: list[nn.Module] = []
        pool = AveragePool if self.pooling == "average" else MaxPool
        for number, width in enumerate(self.widths, 1):
            layers += [Conv(width, size=5 if number <= 2 else 3, name=f"conv{number}"), pool(name=f"pool{number}")]
        hidden = [Dense(width, name=f"fc{number}") for number, width in enumerate(self.hidden, 1)]
        return [*layers, Flatten(), *hidden, self.output()]

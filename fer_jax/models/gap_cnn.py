"""The small CNN with global average pooling of Qiao, Hou and Liu (2022)."""

import flax.linen as nn

from fer_jax.models.layers import Conv, Dropout, GlobalAveragePool, MaxPool
from fer_jax.models.network import Network


class GapCNN(Network):
    widths: tuple[int, ...] = (32, 64, 128)
    dropout: float = 0.2

    def layers(self) -> list[nn.Module]:
        layers: list[nn.Module] = []
        for block, width in enumerate(self.widths, 1):
            layers += [Conv(width, name=f"conv{block}_1"), Conv(width, name=f"conv{block}_2")]
            layers += [MaxPool(name=f"pool{block}")]
        return [*layers, GlobalAveragePool(name="gap"), Dropout(self.dropout), self.output()]

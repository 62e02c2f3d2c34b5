"""LeNet-5 with ReLU, the baseline of Qiao, Hou and Liu (2022)."""

import flax.linen as nn

from fer_jax.models.layers import Conv, Dense, Dropout, Flatten, MaxPool
from fer_jax.models.network import Network


class LeNet(Network):
    dropout: float = 0.2

    def layers(self) -> list[nn.Module]:
        return [
            Conv(6, size=5, padding=0, name="conv1"),
            MaxPool(name="pool1"),
            Conv(16, size=5, padding=0, name="conv2"),
            MaxPool(name="pool2"),
            Flatten(),
            Dense(120, name="fc1"),
            Dense(84, name="fc2"),
            Dropout(self.dropout),
            self.output(),
        ]

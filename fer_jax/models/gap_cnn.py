"""The small CNN with global average pooling of Qiao, Hou and Liu (2022)."""

import flax.linen as nn
from jax import Array

HE = nn.initializers.variance_scaling(2.0, "fan_in", "normal")


class GapCNN(nn.Module):
    num_classes: int
    widths: tuple[int, ...] = (32, 64, 128)
    dropout: float = 0.2
    batch_norm: bool = False

    @nn.compact
    def __call__(self, x: Array, train: bool = False) -> tuple[Array, dict[str, Array]]:
        def unit(x: Array, width: int, name: str) -> Array:
            x = nn.Conv(width, (3, 3), kernel_init=HE, name=f"conv{name}")(x)
            if self.batch_norm:
                x = nn.BatchNorm(use_running_average=not train, momentum=0.99, name=f"norm{name}")(x)
            return nn.relu(x)

        out = {}
        for block, width in enumerate(self.widths, 1):
            x = unit(unit(x, width, f"{block}_1"), width, f"{block}_2")
            x = out[f"pool{block}"] = nn.max_pool(x, (2, 2), strides=(2, 2))
        out["feature_map"] = x
        x = out["features"] = x.mean((1, 2))
        x = nn.Dropout(self.dropout, deterministic=not train)(x)
        return nn.Dense(self.num_classes, name="output")(x), out

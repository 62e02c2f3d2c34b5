"""Random changes to the training images, made on the device from one key a sample."""

import dataclasses

import jax
import jax.numpy as jnp
from jax import Array

from fer_jax.models.inputs import Inputs, View


@dataclasses.dataclass(frozen=True)
class Augmentation:
    """Each amount is the largest change, in either direction."""

    flip: str = "none"
    rotation: float = 0.0  # radians
    zoom: float = 0.0
    shift: float = 0.0  # fraction of the side
    contrast: float = 0.0
    brightness: float = 0.0
    erase: float = 0.0  # the chance of a grey rectangle, with sides of 20 to 50% of the image's

    @property
    def only_flips(self) -> bool:
        return self == Augmentation(self.flip)

    def mirrors(self, key: Array, turn: Array | None) -> Array:
        """Whether a sample is mirrored. Alternating flips mirror it when `turn` is odd."""
        if self.flip == "alternate" and turn is not None:
            return turn % 2 == 1
        return (_draw(key)[0] > 0) & (self.flip != "none")

    def __call__(self, inputs: Inputs, image: Array, key: Array, turn: Array | None = None) -> Array:
        """One stored image as a network input."""
        draws = _draw(key)
        angle, zoom, right, down, contrast, brightness, erase = draws[1:8]
        view = View(
            mirror=self.mirrors(key, turn),
            zoom=1 + self.zoom * zoom,
            right=self.shift * right,
            down=self.shift * down,
            angle=self.rotation * angle,
        )
        pixels = inputs.resample(image, view)
        pixels += (pixels - 0.5) * (self.contrast * contrast) + self.brightness * brightness
        if self.erase:
            centre, half_side = draws[8:10] / 2, 0.175 + 0.075 * draws[10:12]
            inside = jnp.abs(jnp.linspace(-0.5, 0.5, len(pixels))[:, None] - centre) < half_side
            hit = inside[:, None, :1] & inside[None, :, 1:] & (jnp.abs(erase) < self.erase)
            pixels = jnp.where(hit, 0.5, pixels)
        return inputs.normalise(pixels)


def _draw(key: Array) -> Array:
    return jax.random.uniform(key, (12,), minval=-1)

"""Random changes to the training images, made on the device from one key a sample."""

import dataclasses
import functools

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from fer_jax.models.inputs import Inputs, View

BACKDROP_TOLERANCE = 40  # of 255: how far from a corner's colour a pixel still counts as backdrop


@dataclasses.dataclass(frozen=True)
class Augmentation:
    """Each amount is the largest change, in either direction. docs/configs.md describes them."""

    flip: str = "none"
    rotation: float = 0.0
    zoom: float = 0.0
    shift: float = 0.0
    crop: float = 0.0
    contrast: float = 0.0
    brightness: float = 0.0
    colour: float = 0.0
    erase: float = 0.0
    backdrop: float = 0.0
    mixup: float = 0.0
    fade: float = 0.0  # the last fraction of the run, over which all the amounts fall to zero

    @property
    def only_flips(self) -> bool:
        return self == Augmentation(self.flip, fade=self.fade)

    def strength(self, progress: ArrayLike) -> ArrayLike:
        """The factor on all the amounts, once that fraction of the run is done. Flips do not fade."""
        return jnp.clip((1 - progress) / self.fade, 0, 1) if self.fade else 1.0

    def mirrors(self, key: Array, visit: Array | None) -> Array:
        """Whether a sample is mirrored. Alternating flips mirror it on every odd visit."""
        if self.flip == "alternate" and visit is not None:
            return visit % 2 == 1
        return (_draw(key)[0] > 0) & (self.flip != "none")

    def mix(self, x: Array, keys: Array, strength: ArrayLike = 1.0) -> tuple[Array, np.ndarray, Array]:
        """Mixup: blends each image with a partner. Returns the blends, the partners, and the partners' shares.

        Partners are neighbours in the batch, so that devices with even parts of it pair the same images.
        """
        partners = np.minimum(np.arange(len(x)) ^ 1, len(x) - 1)
        shares = jax.vmap(_draw)(keys)[:, 20] ** 2 * (strength * self.mixup)
        return x + shares[:, None, None, None] * (x[partners] - x), partners, shares

    def __call__(
        self,
        inputs: Inputs,
        image: Array,
        key: Array,
        visit: Array | None = None,
        quarter_turns: ArrayLike = 0,
        strength: ArrayLike = 1.0,
    ) -> Array:
        """One stored image as a network input."""
        draws, channels = _draw(key), image.shape[-1]
        angle, zoom, _, _, contrast, brightness, crop = strength * draws[1:8]
        right, down = draws[3:5]
        if self.backdrop:
            repainted = _repaint(image, 255 * abs(draws[9 : 9 + channels]))
            image = jnp.where(abs(draws[8]) < strength * self.backdrop, repainted, image)
        side = 1 - self.crop * abs(crop)  # of the square that is kept, which may lie anywhere in the image
        reach = strength * self.shift + (1 - side) / 2
        view = View(
            mirror=self.mirrors(key, visit),
            zoom=(1 + self.zoom * zoom) / side,
            right=reach * right,
            down=reach * down,
            angle=self.rotation * angle + np.pi / 2 * quarter_turns,
        )
        aligned = not (self.rotation or self.zoom or self.shift or self.crop)
        pixels = inputs.resample(image, view, aligned) * (1 + strength * self.colour * draws[12 : 12 + channels])
        pixels += (pixels - 0.5) * (self.contrast * contrast) + self.brightness * brightness
        if self.erase:
            erased = (abs(draws[15]) < strength * self.erase) & _rectangle(len(pixels), draws[16:20])
            pixels = jnp.where(erased, 0.5, pixels)
        return inputs.normalise(pixels)


def _draw(key: Array) -> Array:
    return jax.random.uniform(key, (21,), minval=-1)


def _repaint(image: Array, colour: Array) -> Array:
    """Paints over whatever has a corner's colour, so that the backdrop no longer tells the class."""
    pixels = image.astype(jnp.float32)
    corners = [pixels[row, column] for row in (0, -1) for column in (0, -1)]
    # Written out, since on a CPU XLA is many times slower at reducing so short an axis.
    distances = [functools.reduce(jnp.add, jnp.unstack(jnp.square(pixels - each), axis=-1)) for each in corners]
    return jnp.where(functools.reduce(jnp.minimum, distances)[..., None] < BACKDROP_TOLERANCE**2, colour, pixels)


def _rectangle(size: int, draws: Array) -> Array:
    """A mask centred anywhere, with sides of 20 to 50% of the image's."""
    centre, half_side = draws[:2] / 2, 0.175 + 0.075 * draws[2:]
    inside = abs(jnp.linspace(-0.5, 0.5, size)[:, None] - centre) < half_side
    return inside[:, None, :1] & inside[None, :, 1:]

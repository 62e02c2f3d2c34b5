"""From stored pixels to a network's input: the one definition that training and prediction share."""

import dataclasses
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike


class View(NamedTuple):
    """A way of looking at an image. Augmentation draws one for each sample; prediction averages a few."""

    mirror: ArrayLike = False
    zoom: ArrayLike = 1.0
    right: ArrayLike = 0.0  # as a fraction of the side
    down: ArrayLike = 0.0
    angle: ArrayLike = 0.0  # in radians

    def matrix(self) -> Array:
        """Takes (x, y, 1) in the view to (x, y) in the image. Both run from -1 to 1, edge to edge."""
        cos, sin = jnp.cos(self.angle) / self.zoom, jnp.sin(self.angle) / self.zoom
        sign = jnp.where(self.mirror, -1, 1)
        return jnp.array([[cos * sign, -sin, 2 * self.right], [sin * sign, cos, 2 * self.down]])


_CORNERS = [(0.0, 0.0), (-0.04, -0.04), (0.04, -0.04), (-0.04, 0.04), (0.04, 0.04)]
VIEWS = {
    "single": [View()],
    "mirror": [View(), View(mirror=True)],
    "ten": [View(mirror, 1.05, right, down) for mirror in (False, True) for right, down in _CORNERS],
}


@dataclasses.dataclass(frozen=True)
class Inputs:
    """Images are stored as uint8 of `size` and `channels`, and resampled on the device to `network_size`."""

    size: int
    channels: int
    network_size: int
    mean: tuple[float, ...] = (0.5,)  # on a scale of 0 to 1; three values make a grey image RGB
    std: tuple[float, ...] = (0.25,)
    interpolation: str = "linear"  # or "cubic"

    @property
    def network_shape(self) -> tuple[int, int, int]:
        return self.network_size, self.network_size, max(self.channels, len(self.mean))

    def resample(self, image: Array, view: View, aligned: bool = False) -> Array:
        """One stored image, seen through `view`, from 0 to 1. Bilinear, with the edges repeated outward.

        `aligned` promises a view that only mirrors and turns by quarters, so that pixels may just be copied.
        """
        if self.interpolation == "cubic":  # to the network's size, where a bilinear warp then loses little
            image = _multiply(image[None], *self.resampling(View(), image.shape[:2]))[0]
        steps = (2 * np.arange(self.network_size, dtype=np.float32) + 1) / self.network_size - 1
        x, y = (by_x * steps + by_y * steps[:, None] + offset for by_x, by_y, offset in view.matrix())
        rows, columns = ((y + 1) * image.shape[0] - 1) / 2, ((x + 1) * image.shape[1] - 1) / 2
        nearest = aligned and image.shape[:2] == self.network_shape[:2]
        return jax.vmap(lambda plane: _sample(plane, rows, columns, nearest), -1, -1)(image) / 255

    def resampling(self, view: View, shape: tuple[int, ...] | None = None) -> tuple[np.ndarray, np.ndarray]:
        """A view without rotation as two matrices: `down @ image @ across.T` is a stored image, seen through it."""
        height, width = shape or (self.size, self.size)
        mirror, zoom, right, down, _ = np.array(view, float)
        steps = ((2 * np.arange(self.network_size) + 1) / self.network_size - 1) / zoom
        return (
            _interpolation_matrix(steps + 2 * down, height, self.interpolation),
            _interpolation_matrix((-steps if mirror else steps) + 2 * right, width, self.interpolation),
        )

    def through(self, images: Array, down: ArrayLike, across: ArrayLike) -> Array:
        """Stored images as network inputs, by the matrices of `resampling`."""
        return self.normalise(_multiply(images, down, across) / 255)

    def normalise(self, pixels: Array | np.ndarray) -> Array:
        return (jnp.asarray(pixels) - jnp.array(self.mean)) / jnp.array(self.std)

    def __call__(self, images: Array, view: View = VIEWS["single"][0]) -> Array:
        """Stored images as network inputs, through a test-time view."""
        return self.through(images, *self.resampling(view, images.shape[1:3]))


def _sample(plane: Array, rows: Array, columns: Array, nearest: bool) -> Array:
    """As SciPy's `map_coordinates` of order 0 or 1. Four neighbours share one index, which halves the time."""
    height, width = plane.shape
    rows, columns = rows.clip(0, height - 1), columns.clip(0, width - 1)
    top, left = ((each + (0.5 if nearest else 0)).astype(jnp.int32) for each in (rows, columns))
    index, padded = top * width + left, jnp.pad(plane.ravel(), (0, width + 1))  # the padding gets no weight

    def pixel(offset: int) -> Array:
        shifted = padded[offset : offset + plane.size]
        return shifted.at[index].get(mode="promise_in_bounds", wrap_negative_indices=False).astype(jnp.float32)

    def blend(first: Array, second: Array, share: Array) -> Array:
        return first + share * (second - first)

    if nearest:
        return pixel(0)
    above, below = (blend(pixel(start), pixel(start + 1), columns - left) for start in (0, width))
    return blend(above, below, rows - top)


def _multiply(images: Array, down: ArrayLike, across: ArrayLike) -> Array:
    return jnp.einsum("ih,nhwc,jw->nijc", down, images.astype(jnp.float32), across, precision="highest")


def _interpolation_matrix(places: np.ndarray, length: int, kind: str) -> np.ndarray:
    """Row i samples a line of `length` pixels at `places[i]`, from -1 to 1. The end pixels are repeated outward."""
    centres = ((places + 1) * length - 1) / 2
    stretch = max(1.0, abs(centres[1] - centres[0])) if kind == "cubic" else 1.0  # when shrinking, against aliasing
    reach = int(2 * stretch) + 1
    pixels = np.floor(centres)[:, None] + np.arange(-reach, reach + 1)
    d = abs(pixels - centres[:, None]) / stretch
    if kind == "cubic":  # Keys's kernel with a = -0.5, as in Pillow
        weights = np.where(d < 1, (1.5 * d - 2.5) * d * d + 1, np.where(d < 2, ((2.5 - 0.5 * d) * d - 4) * d + 2, 0))
    else:
        weights = np.maximum(1 - d, 0)
    matrix = np.zeros((len(places), length), np.float32)
    columns = pixels.clip(0, length - 1).astype(int)
    np.add.at(matrix, (np.arange(len(places))[:, None], columns), weights / weights.sum(1, keepdims=True))
    return matrix

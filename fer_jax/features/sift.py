"""Dense SIFT: a histogram of gradient orientations around every point of a regular grid.

The definition is that of VLFeat's `vl_dsift` with its flat window, which weights a whole spatial bin by the
Gaussian's mean over it. Overlapping descriptors then share their bins, so each bin is pooled once.
"""

import math

import numba
import numpy as np

from fer_jax.errors import InputError

BINS = 4  # along each side of a descriptor
ORIENTATIONS = 8
LENGTH = BINS * BINS * ORIENTATIONS
_STRIP = BINS * ORIENTATIONS  # one row of a descriptor's bins
_LUMA = np.array([0.299, 0.587, 0.114], np.float32)


def dense_sift(images: np.ndarray, step: int = 1, bin_size: int = 3) -> np.ndarray:
    """Describes uint8 images (n, height, width, 1 or 3) as uint8 (n, rows, columns, 128).

    The last axis runs over bin row, bin column and orientation. As usual for SIFT, it holds 512 times a unit
    vector, capped at 255. A patch without any gradient gives zeros.
    """
    images = check_images(images)
    if step < 1 or bin_size < 1:
        raise InputError(f"dense SIFT: step and bin_size must be at least 1, not {step} and {bin_size}")
    grey = images[..., 0].astype(np.float32) if images.shape[3] == 1 else (images * _LUMA).sum(axis=3)
    rows, columns = (len(centres(side, step, bin_size)) for side in grey.shape[1:])
    descriptors = np.empty((len(images), rows, columns, LENGTH), np.uint8)
    if descriptors.size:
        _describe(np.ascontiguousarray(grey), step, bin_size, _window(bin_size), descriptors)
    return descriptors


def centres(side: int, step: int, bin_size: int) -> np.ndarray:
    """The pixel coordinates of the descriptors' centres along a side of an image."""
    span = (BINS - 1) * bin_size
    return np.arange(0, side - span, step) + span / 2


def check_images(images: np.ndarray) -> np.ndarray:
    """The images as an array, without copying a memory map."""
    images = np.asarray(images)
    if images.dtype != np.uint8 or images.ndim != 4 or images.shape[3] not in (1, 3):
        raise InputError(
            f"images: expected uint8 of shape (n, height, width, 1 or 3), not {images.dtype} {images.shape}"
        )
    return images


def _window(bin_size: int) -> np.ndarray:
    """The mean, over each bin along a side, of a Gaussian whose deviation is two bins."""
    offsets = (np.arange(BINS) - (BINS - 1) / 2)[:, None] + np.arange(1 - bin_size, bin_size) / bin_size
    return np.exp(-0.5 * (offsets / 2) ** 2).mean(axis=1).astype(np.float32)


@numba.njit(cache=True, nogil=True)
def _describe(grey: np.ndarray, step: int, bin_size: int, window: np.ndarray, out: np.ndarray) -> None:
    count, rows, columns, _ = out.shape
    for i in range(count):
        strips = _pool_across(_pool_down(_orient(grey[i]), bin_size), step, bin_size, window, columns)
        for row in range(rows):
            _normalise(strips, row * step, bin_size, window, out[i, row])


@numba.njit(cache=True, error_model="numpy")
def _orient(image: np.ndarray) -> np.ndarray:
    """Splits each pixel's gradient between its two nearest orientations: (height, width × 8)."""
    height, width = image.shape
    energy = np.zeros((height, width * ORIENTATIONS), np.float32)
    for y in range(height):
        above, below = max(y - 1, 0), min(y + 1, height - 1)
        for x in range(width):
            left, right = max(x - 1, 0), min(x + 1, width - 1)
            dy = np.float32((image[below, x] - image[above, x]) / (below - above))
            dx = np.float32((image[y, right] - image[y, left]) / (right - left))
            magnitude = math.sqrt(dx * dx + dy * dy)
            angle = (math.atan2(dy, dx) / math.tau + 1) * ORIENTATIONS  # a turn ahead, to be positive
            lower = int(angle)
            energy[y, x * ORIENTATIONS + lower % ORIENTATIONS] = magnitude * (lower + 1 - angle)
            energy[y, x * ORIENTATIONS + (lower + 1) % ORIENTATIONS] = magnitude * (angle - lower)
    return energy


@numba.njit(cache=True)
def _pool_down(energy: np.ndarray, bin_size: int) -> np.ndarray:
    """Filters columns with a triangle, repeating the image's edge."""
    height, width = energy.shape
    pooled = np.zeros((height, width), np.float32)
    for y in range(height):
        for offset in range(1 - bin_size, bin_size):
            source, weight = min(max(y + offset, 0), height - 1), np.float32(bin_size - abs(offset))
            for x in range(width):
                pooled[y, x] += weight * energy[source, x]
    return pooled


@numba.njit(cache=True)
def _pool_across(energy: np.ndarray, step: int, bin_size: int, window: np.ndarray, columns: int) -> np.ndarray:
    """Filters rows likewise, and puts each descriptor's four bins side by side: (height, columns, 32)."""
    height, width = len(energy), energy.shape[1] // ORIENTATIONS
    bins = np.empty((width, ORIENTATIONS), np.float32)
    strips = np.empty((height, columns, _STRIP), np.float32)
    for y in range(height):
        bins[:] = 0
        for x in range(width):
            for offset in range(1 - bin_size, bin_size):
                source, weight = min(max(x + offset, 0), width - 1), np.float32(bin_size - abs(offset))
                for t in range(ORIENTATIONS):
                    bins[x, t] += weight * energy[y, source * ORIENTATIONS + t]
        for column in range(columns):
            for b in range(BINS):
                for t in range(ORIENTATIONS):
                    strips[y, column, b * ORIENTATIONS + t] = window[b] * bins[column * step + b * bin_size, t]
    return strips


@numba.njit(cache=True, fastmath=True, error_model="numpy")
def _normalise(strips: np.ndarray, top: int, bin_size: int, window: np.ndarray, out: np.ndarray) -> None:
    """Writes one row of descriptors: unit length, capped at 0.2 against strong edges, unit length again."""
    values = np.empty(LENGTH, np.float32)
    for column in range(len(out)):
        for b in range(BINS):
            for k in range(_STRIP):
                values[b * _STRIP + k] = window[b] * strips[top + b * bin_size, column, k]
        cap = np.float32(0.2) * _length(values)
        for k in range(LENGTH):
            values[k] = min(values[k], cap)
        scale = np.float32(512) / _length(values)
        for k in range(LENGTH):
            out[column, k] = np.int32(min(values[k] * scale + np.float32(0.5), np.float32(255)))


@numba.njit(cache=True, fastmath=True, inline="always")
def _length(values: np.ndarray) -> float:
    squares = np.float32(1e-12)  # keeps a flat patch at zero
    for k in range(LENGTH):
        squares += values[k] * values[k]
    return math.sqrt(squares)
